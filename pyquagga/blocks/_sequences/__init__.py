"""Running blocks over the steps of a sequence, and pooling those steps."""

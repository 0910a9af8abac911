"""`Network.fit`: from its arguments to a run of the training loop."""

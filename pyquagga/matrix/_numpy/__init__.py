"""A Matrix as a numpy-like array: operators, axes and DLPack export."""

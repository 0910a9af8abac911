"""Blocks that transform each example."""

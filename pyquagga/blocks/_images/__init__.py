"""Blocks that slide windows over images."""

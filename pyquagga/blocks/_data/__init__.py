"""Feeding a graph from a data set."""

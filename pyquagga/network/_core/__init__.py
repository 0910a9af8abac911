"""From a class body to blocks."""

"""The built-in fields."""

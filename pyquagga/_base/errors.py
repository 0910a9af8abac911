"""Errors that each backend detects for itself, worded once."""


def bad_index(index: int, bound: int) -> IndexError:
    valid = f"the range 0..{bound - 1}" if bound else "an empty range"
    return IndexError(f"index {index} is outside {valid}: check the ids and labels against the table's size")

"""Errors that several places raise, worded once."""


def bad_index(index: int, bound: int) -> IndexError:
    valid = f"the range 0..{bound - 1}" if bound else "an empty range"
    return IndexError(f"index {index} is outside {valid}: check the ids and labels against the table's size")


def missing_extra(purpose: str, package: str, extra: str) -> ImportError:
    """pyquagga is installed from its source, so the advice does not ask an index for it by name."""
    return ImportError(
        f"{purpose} needs {package}; run `pip install {package}`, "
        f"or `pip install '.[{extra}]'` in pyquagga's source folder"
    )

"""The failures that a user can mend. Each message is one line with the cause and the remedy."""


class InputError(Exception):
    """A file or a setting cannot be used."""


class DivergenceError(Exception):
    """The loss has left the range from which training recovers."""

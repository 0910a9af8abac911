"""The failure that a user can fix."""


class InputError(Exception):
    """A file or a setting cannot be used. The message is one line, with the cause and the remedy."""

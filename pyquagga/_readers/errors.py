"""The failure that a user can fix."""


class InputError(Exception):
    """A file or a setting cannot be used. The message is one line, with the cause and the remedy."""


def check_format(format: str | None, formats: tuple[str, ...], job: str) -> None:
    if format not in (None, *formats):
        raise InputError(f"--format {format} does not suit a {job} here; use one of {', '.join(formats)}")

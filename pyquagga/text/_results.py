"""What a job hands to the commands to print."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

NAME_WIDTH = 10


class Result(Protocol):
    """What `predict` or `score` finds for one sentence, text or line."""

    def as_text(self) -> str:
        """Any number of lines, each with its end."""

    def as_json(self) -> dict[str, Any]: ...


class TabularResult(Result, Protocol):
    """One that `--csv` can print too."""

    @property
    def header(self) -> Sequence[str]: ...

    def as_rows(self) -> Sequence[Sequence[Any]]: ...


class Report(NamedTuple):
    """What `eval` finds: the `scores` for --json and for Python, and the `lines` for people."""

    scores: dict[str, Any]
    lines: list[str]


def score_line(name: str, value: str, unit: str = "", *, width: int = NAME_WIDTH) -> str:
    return f"{name:{width}}  {value} {unit}".rstrip()

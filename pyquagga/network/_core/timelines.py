"""Which sequences are equally long, and how the lengths of some follow from those of others.

A timeline is a string that says how many steps a sequence has in each example:

    words        as many as the input of that name
    words / 2    half of that, rounded up, as after a convolution with a stride
    words + 1    one more, as under teacher forcing
    #28          28 in every example, as an image has columns
    letters[]    as many as each inner sequence of that input

What comes before any ``/`` or ``+`` is its root.
"""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Iterable
from typing import Any

_OPERATION = re.compile(r" ([/+]) (\d+)")


class RealignedError(Exception):
    """An input has turned out to have another number of steps than the graph in the making gave it."""


@functools.cache  # Every batch asks.
def root_of(timeline: str) -> str:
    return _OPERATION.sub("", timeline)


def fixed(steps: int) -> str:
    return f"#{steps}"


def fixed_steps(timeline: str) -> int | None:
    return int(timeline[1:]) if timeline.startswith("#") else None


def inner(name: str) -> str:
    return f"{name}[]"


def is_inner(timeline: str | None) -> bool:
    return timeline is not None and root_of(timeline).endswith("[]")


def outer_of(timeline: str) -> str:
    return root_of(timeline).removesuffix("[]")


def is_derived(timeline: str) -> bool:
    """Whether its lengths are computed, and not those of the data."""
    return root_of(timeline) != timeline or fixed_steps(timeline) is not None


def derive(timeline: str, sign: str, number: int) -> str:
    """``timeline / number`` or ``timeline + number``, in a form that equal timelines share."""
    if (steps := fixed_steps(timeline)) is not None:
        return fixed(follow(steps, f" {sign} {number}"))
    stem, last_sign, last = _split_last(timeline)
    if sign == last_sign == "/":  # ⌈⌈n / a⌉ / b⌉ = ⌈n / ab⌉
        return f"{stem} / {last * number}"
    return timeline if (sign, number) == ("/", 1) else f"{timeline} {sign} {number}"


def follow(
    lengths: Any,
    timeline: str,
    add: Callable[[Any, int], Any] = operator.add,
    divide: Callable[[Any, int], Any] = operator.floordiv,
) -> Any:
    """The timeline's lengths, from those of its root."""
    for sign, digits in _OPERATION.findall(timeline):
        number = int(digits)
        lengths = add(lengths, number) if sign == "+" else divide(add(lengths, number - 1), number)
    return lengths


class Timelines:
    """What the fields of a network have required of its inputs' lengths."""

    def __init__(self) -> None:
        self._aliases: dict[str, str] = {}  # by the name of an input

    def canonical(self, timeline: str) -> str:
        """One name for all the sequences that must be as long as this one."""
        if not self._aliases or (root := root_of(timeline)) not in self._aliases:
            return timeline
        found = self.canonical(self._aliases[root])
        for sign, digits in _OPERATION.findall(timeline):
            found = derive(found, sign, int(digits))
        return found

    def align(self, timelines: Iterable[str]) -> None:
        """Raises ValueError if they cannot be equal, and RealignedError if the graph must be built anew."""
        first, *others = [*timelines] or [""]
        for other in others:
            self._align(self.canonical(first), self.canonical(other))

    def _align(self, first: str, second: str) -> None:
        if first == second:
            return
        (first_stem, *first_end), (second_stem, *second_end) = _split_last(first), _split_last(second)
        if first_end == second_end and first_stem != first:
            self._align(first_stem, second_stem)
            return
        if not is_inner(first) and not is_inner(second):
            for name, timeline in ((second, first), (first, second)):
                if not is_derived(name) and root_of(timeline) != name:
                    self._aliases[name] = timeline
                    if is_derived(timeline):
                        raise RealignedError
                    return
        raise ValueError(
            f"it needs equally long sequences, but their steps number {in_words(first)} and "
            f"{in_words(second)}{_remedy(first, second)}"
        )


def _split_last(timeline: str) -> tuple[str, str, int]:
    *_, last = None, *_OPERATION.finditer(timeline)
    return (timeline, "", 0) if last is None else (timeline[: last.start()], last[1], int(last[2]))


def in_words(timeline: str) -> str:
    if (steps := fixed_steps(timeline)) is not None:
        return str(steps)
    root = root_of(timeline)
    words = f"len({root.replace('[]', '[t]')})"
    for sign, digits in _OPERATION.findall(timeline):
        words = f"({words}) / {digits}" if sign == "/" and "+" in words else f"{words} {sign} {digits}"
    return words


def _remedy(*timelines: str) -> str:
    if any(each.endswith(" + 1") for each in timelines):
        return "; the targets that go with a TeacherForcing are its .next"
    return ""

"""Noticing the blocks that are made while another is being built."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _ThreadState(threading.local):
    made: list[Any] | None = None


_thread = _ThreadState()


def announce(block: object) -> None:
    if _thread.made is not None:
        _thread.made.append(block)


@contextmanager
def collecting() -> Iterator[list[Any]]:
    """Lists the blocks announced meanwhile, and keeps them from whoever was collecting before."""
    made: list[Any] = []
    outer, _thread.made = _thread.made, made
    try:
        yield made
    finally:
        _thread.made = outer

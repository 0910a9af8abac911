"""Checks of arguments that would otherwise first be used, and fail, hours into training."""

from __future__ import annotations

import inspect
import math
import numbers
from typing import Any, Protocol

from pyquagga._system import ranks


class Logger(Protocol):
    def info(self, message: str, /) -> object: ...


class _Silent:
    def info(self, message: str, /) -> None:
        """Drop the message."""


class _OnFirstRank:
    def __init__(self, logger: Logger) -> None:
        self._logger = logger

    def info(self, message: str, /) -> None:
        if ranks.current().is_main_rank:
            self._logger.info(message)


def checked_logger(owner: object, logger: Logger | None) -> Logger:
    if logger is None:
        return _Silent()
    require_method(owner, "logger", logger, "info", "message")
    return logger if ranks.launch() is None else _OnFirstRank(logger)


def checked_count(owner: object, name: str, count: float) -> float:
    """A whole number from 1, which may be written as 1e4, or infinity for never."""
    if not (isinstance(count, numbers.Real) and count >= 1 and (count == math.inf or count % 1 == 0)):
        raise ValueError(f"{type(owner).__name__}: {name} must be a whole number from 1, not {count!r}")
    return count


def require_method(owner: object, role: str, given: Any, name: str, *arguments: str) -> None:
    """Refuse an object on which ``given.name(*arguments)`` cannot be called."""
    try:
        inspect.signature(getattr(given, name)).bind(*arguments)
    except (AttributeError, TypeError):
        raise TypeError(
            f"{type(owner).__name__}: the {role} needs a method {name}({', '.join(arguments)}), "
            f"which {type(given).__name__} lacks"
        ) from None
    except ValueError:
        pass  # Some built-in functions do not tell their signature.

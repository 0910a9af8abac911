"""Refusing an assignment that would be accepted and then ignored."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, ClassVar

from pyquagga._base import tracing


class FixedArguments:
    """For classes that use their constructor's arguments once, so that assigning one later raises.

    An instance of a built-in class fixes the names of those arguments and of the public attributes that
    the constructor has set. Exempt are a property, a TrackedAttribute and the names in `_assignable`. Every
    other name is the user's.

    A user's subclass may have any use for the attributes that it has, so it fixes only the arguments of its
    built-in base under whose names it keeps nothing.
    """

    _assignable: ClassVar[Collection[str]] = ()  # These are read anew each time that they matter.
    _outdating_recordings: ClassVar[Collection[str]] = ()  # Assigning one of these drops what was recorded.
    _fixed_names: Collection[str] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls):
            cls.__init__ = _fixing_afterwards(cls, cls.__init__)  # type: ignore[method-assign]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._fixed_names:
            raise AttributeError(self._refusal(name))
        super().__setattr__(name, value)
        if name in self._outdating_recordings:
            tracing.rewire()

    def _argument_names(self) -> set[str]:
        """Those of the nearest built-in class."""
        return set(_built_in_arguments(next(filter(is_built_in, type(self).__mro__))))

    def _refusal(self, name: str) -> str:
        kind = type(self).__name__
        return f"{kind}.{name} is fixed once it is made, so assigning it would change nothing; make another"

    def _fix_names(self) -> None:
        """Called when the outermost constructor has returned."""
        kind, names = type(self), self._argument_names()
        attributes = {name for name in vars(self) if not name.startswith("_")}
        if is_built_in(kind):
            names = (names | attributes).difference(self._assignable)
        else:
            names -= attributes
        self._fixed_names = {name for name in names if not hasattr(kind, name)}


def is_built_in(kind: Callable[..., Any]) -> bool:
    """Whether a class or a function is the library's own."""
    return kind.__module__.startswith("pyquagga.")


def named_arguments(function: Callable[..., Any]) -> list[str]:
    """The parameters of a function or a class, without ``*args`` and ``**kwargs``."""
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]


_built_in_arguments = functools.cache(named_arguments)  # It would keep the classes of users alive.


def _fixing_afterwards(owner: type, initialize: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(initialize)
    def initialize_and_fix(self: FixedArguments, /, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)
        if next(kind for kind in type(self).__mro__ if "__init__" in vars(kind)) is owner:
            self._fix_names()

    return initialize_and_fix

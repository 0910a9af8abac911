"""Reading a class body, with those of its bases, as a schema."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from pyquagga.network._core.field import REQUIRED, Declaration, Field, FieldError, Option


class Schema:
    _members: ClassVar[dict[str, Any]] = {}  # by name, in order of declaration, overrides applied
    _origins: ClassVar[dict[Declaration, tuple[type, str]]] = {}  # where each was declared, if overridden too
    _reserved: ClassVar[Collection[str]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._members, cls._origins = {}, {}
        for base in reversed(cls.__mro__):
            for name, value in vars(base).items():
                if isinstance(value, Declaration):
                    cls._origins.setdefault(value, (base, name))
                if isinstance(value, Declaration) or name in cls._members:
                    cls._members[name] = value
        # A subclass changes a default by assigning a plain value, and the name stays an option.
        for name in [name for each, (_, name) in cls._origins.items() if isinstance(each, Option)]:
            if not isinstance(cls._members[name], Declaration):
                cls._members[name] = option = Option(cls._members[name])
                cls._origins[option] = cls, name
                setattr(cls, name, option)
        for base in cls.__mro__:
            if base is cls or not issubclass(base, Schema):  # A mixin has not been checked by itself.
                for name, value in vars(base).items():
                    cls._check_member(name, value)

    @classmethod
    def _require_unchanged(cls) -> None:
        """A class body is read when it is defined, so a later assignment to the class would be ignored."""
        now = {name: value for base in reversed(cls.__mro__) for name, value in vars(base).items()}
        for name, value in now.items():
            if (isinstance(value, Declaration) or name in cls._members) and cls._members.get(
                name
            ) is not value:
                raise FieldError(
                    f"{cls.__name__}.{name} was assigned after the class was defined; "
                    "give options at instantiation, or override it in a subclass"
                )

    @classmethod
    def _fields(cls, kind: type[Field] = Field) -> dict[str, Any]:
        """A second name for a field is only an alias."""
        names: dict[Field, str] = {}
        for name, each in cls._members.items():
            if isinstance(each, kind):
                names.setdefault(each, name)
        return {name: each for each, name in names.items()}

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        return {
            name: each.default
            for name, each in cls._members.items()
            if isinstance(each, Option) and cls._origins[each][1] == name
        }

    @classmethod
    def _option_values(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """`given`, with the defaults of the rest."""
        values = cls._defaults()
        if unknown := given.keys() - values.keys():
            name = min(unknown)
            raise TypeError(f"{cls.__name__} has no option {name!r}{suggestion(name, values)}")
        values |= given
        if missing := [name for name, value in values.items() if value is REQUIRED]:
            raise TypeError(
                f"{cls.__name__} needs a value for {', '.join(missing)}, such as {missing[0]}=..."
            )
        return values

    @classmethod
    def _check_member(cls, name: str, value: Any) -> None:
        def error(message: str) -> FieldError:
            return FieldError(f"{cls.__name__}.{name}: {message}")

        if isinstance(value, tuple) and len(value) == 1 and isinstance(value[0], Declaration):
            raise error("a comma at the end of its line makes it a tuple")
        if isinstance(value, type) and issubclass(value, Declaration) and not issubclass(value, Schema):
            raise error(f"{value.__name__} must be called with its arguments")
        if isinstance(value, Declaration) and (name in cls._reserved or name.startswith("_")):
            raise error("this name is taken or private; choose another")
        unvisited, seen = [value] if isinstance(value, Field) else [], set()
        while unvisited:
            for reference in unvisited.pop()._references():
                if not isinstance(reference, Field):
                    raise error(f"it takes fields, such as those declared above it, not {reference!r}")
                if reference not in cls._origins and reference not in seen:
                    if isinstance(reference, Source):
                        raise error(
                            f"its {type(reference).__name__} must have a name of its own in {cls.__name__}"
                        )
                    seen.add(reference)
                    unvisited.append(reference)


class Source(Field):
    """A field whose value comes from outside, so that it must have a name."""


def suggestion(name: str, names: Collection[str]) -> str:
    """The end of a message about an unknown name."""
    close = difflib.get_close_matches(name, names, 1)
    return f"; did you mean {close[0]!r}?" if close else f"; there are: {', '.join(names) or 'none'}"

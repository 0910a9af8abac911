"""Quagga kept each class in a module of the same name, and its programs import from those modules."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any


def register(*packages: ModuleType) -> None:
    """Make ``from package.Name import Name`` work for each public class of the packages."""
    for package in packages:
        for name in package.__all__:
            if isinstance(cls := getattr(package, name), type):
                add(package.__name__, cls)


def add(package: str, cls: type) -> None:
    class ClassModule:
        """It has the class as an attribute, and otherwise forwards to it.

        `unittest.mock.patch` resolves a dotted name by importing it, and so gets this in place of the class.
        """

        def __getattribute__(self, name: str) -> Any:
            if name == "__class__":
                return ClassModule
            return cls if name == cls.__name__ else getattr(cls, name)

        def __setattr__(self, name: str, value: Any) -> None:
            setattr(cls, name, value)

        def __delattr__(self, name: str) -> None:
            delattr(cls, name)

    sys.modules[f"{package}.{cls.__name__}"] = ClassModule()  # type: ignore[assignment]

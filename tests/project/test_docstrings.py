"""Every public class, function, method and property can be understood from `help()`."""

import inspect
import re

from tests.support.public_api import is_ours, parameters, public_objects


def gaps(thing):
    """What its docstring lacks. A method may inherit one, but a class needs its own."""
    text = thing.__doc__ if inspect.isclass(thing) else inspect.getdoc(thing)
    if not text:
        return ["a docstring"]
    words = set(re.findall(r"\w+", text))
    return [each.name for each in parameters(thing) or () if each.name not in words]


def needs_docstring(path, thing):
    if path.endswith("__"):
        return False
    return isinstance(thing, property) or (callable(thing) and is_ours(thing))


def test_what_is_missing_is_found():
    def function(x, scale=1):
        """Return x."""

    function.__module__ = "pyquagga"
    assert gaps(function) == ["scale"]
    function.__doc__ = None
    assert gaps(function) == ["a docstring"]


def test_docstrings_name_every_argument():
    found = {
        path: missing
        for path, thing in public_objects().items()
        if needs_docstring(path, thing) and (missing := gaps(thing))
    }
    assert found == {}

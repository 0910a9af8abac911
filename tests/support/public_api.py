"""The package's public names and the command line's flags, as data.

Run as a script, with a release's package on the path, it prints that release's record for `tests/release`.
"""

import argparse
import contextlib
import importlib.util
import inspect
import json
from unittest import mock

import pyquagga
import pyquagga.cli

MODULES = [
    "pyquagga",
    "pyquagga.blocks",
    "pyquagga.cells",
    "pyquagga.connector",
    "pyquagga.context",
    "pyquagga.cublas",
    "pyquagga.cuda",
    "pyquagga.cudart",
    "pyquagga.learning",
    "pyquagga.learning.callbacks",
    "pyquagga.learning.metrics",
    "pyquagga.learning.observers",
    "pyquagga.learning.policies",
    "pyquagga.learning.steps",
    "pyquagga.learning.stopping_criteria",
    "pyquagga.matrix",
    "pyquagga.network",
    "pyquagga.parallel",
    "pyquagga.random",
    "pyquagga.testing",
    "pyquagga.text",
    "pyquagga.utils",
    "pyquagga.utils.initializers",
    *(["pyquagga.torch"] if importlib.util.find_spec("torch") else []),
]
MACHINERY = {
    f"__{name}__"
    for name in ("init", "new", "init_subclass", "getattr", "setattr", "get", "set", "repr", "reduce")
}
# Users get these from functions, and never call the class.
NOT_CONSTRUCTED = {
    "Matrix",
    "CpuMatrix",
    "GpuMatrix",
    "Classifier",
    "LanguageModel",
    "MultiLabelClassifier",
    "Seq2Seq",
    "Stream",
    "Tagger",
}


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").partition(".")[0] == "pyquagga"


def members(cls):
    """The public attributes, and special methods such as `__add__`, that the package gives a class."""
    names = {
        name
        for base in filter(is_ours, cls.__mro__)
        for name, value in vars(base).items()
        if not name.startswith("_") or (name.endswith("__") and inspect.isfunction(value) and is_ours(value))
    }
    return sorted(names - MACHINERY)


def member(cls, name):
    """A method as its callers see it, and a descriptor as itself."""
    value = inspect.getattr_static(cls, name)
    return getattr(cls, name) if isinstance(value, (classmethod, staticmethod)) else value


def public_objects():
    """Everything public by its dotted name. An object with several names has its members under the last."""
    found, classes = {}, {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            found[f"{module.__name__}.{name}"] = thing = getattr(module, name)
            if inspect.isclass(thing):
                classes[thing] = f"{module.__name__}.{name}"
    for cls, path in classes.items():
        inherited = {name for base in cls.__mro__[1:] if base in classes for name in members(base)}
        for name in members(cls):
            if name not in inherited or name in vars(cls):
                found[f"{path}.{name}"] = member(cls, name)
    return found


def parameters(thing):
    """Those that a caller gives, or None if `thing` is not for calling."""
    if inspect.isclass(thing):
        constructors = [each for each in (thing.__init__, thing.__new__) if is_ours(each)]
        is_tuple = issubclass(thing, tuple)
        if thing.__name__ in NOT_CONSTRUCTED or not (constructors or is_tuple):
            return None
        return list(
            inspect.signature(constructors[0] if constructors else thing.__new__).parameters.values()
        )[1:]
    if not (callable(thing) and is_ours(thing)):
        return None
    return [each for each in inspect.signature(thing).parameters.values() if each.name != "self"]


def signature(thing):
    """As it is written in a `def`, without annotations. A default that is no literal shows as `Ellipsis`."""
    given = parameters(thing)
    if given is None:
        return None

    def plain(each):
        is_literal = each.default is each.empty or isinstance(
            each.default, (type(None), int, float, str, tuple)
        )
        return each.replace(annotation=each.empty, default=each.default if is_literal else ...)

    return str(inspect.Signature(map(plain, given)))


def flags():
    """For each command, such as 'pyquagga train lm', its flags and its numbered positional arguments."""
    parsers = []

    def intercept(parser, *arguments, **options):
        parsers.append(parser)
        raise SystemExit

    with (
        mock.patch.object(argparse.ArgumentParser, "parse_known_args", intercept),
        contextlib.suppress(SystemExit),
    ):
        pyquagga.cli.main([])
    return dict(_flags_of(parsers[0], "pyquagga"))


def _flags_of(parser, command):
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from _flags_of(subparser, f"{command} {name}")
            continue
        for name in action.option_strings or [f"argument {positionals.index(action) + 1}"]:
            default = None if action.nargs == 0 else action.default
            choices = action.choices and sorted(action.choices)
            facts = {
                "takes": action.nargs != 0,
                "required": action.required,
                "default": default,
                "choices": choices,
            }
            yield f"{command} {name}", facts


if __name__ == "__main__":
    names = {
        path: None if path.endswith("__") else signature(thing) for path, thing in public_objects().items()
    }
    sections = [
        f'"{title}": {{\n'
        + ",\n".join(f"{json.dumps(key)}: {json.dumps(each[key])}" for key in sorted(each))
        + "\n}"
        for title, each in {"names": names, "flags": flags()}.items()
    ]
    print("{" + ",\n".join(sections) + "}")

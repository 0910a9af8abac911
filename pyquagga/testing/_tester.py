"""Test classes made from tables of cases."""

from __future__ import annotations

import inspect
import unittest
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga._array.comparing import tolerances
from pyquagga._base import dtypes
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix
from pyquagga.testing._comparing import worst_place

Cases = Mapping[str, Sequence[Any]]
Check = Callable[[list[Any], list[NDArray[Any]]], object]


def make_tester(
    name: str,
    op: Callable[..., Any],
    expected: Callable[..., Any] | Mapping[str, Any],
    *,
    good: Cases | None = None,
    bad_build: Cases | None = None,
    bad_runtime: Cases | None = None,
    checks: Mapping[str, Check] | None = None,
    skip: bool | str = False,
) -> type[unittest.TestCase]:
    """A TestCase with a method for each case, which is a name and a tuple of inputs.

    `op` gets a copy of each array as a Connector, and any other input as it is. It returns a block, with an
    `output` or `outputs`, or else its results at once.

    Args:
        expected: Gives the result, or a tuple of them, for the inputs or for the name of a good case.
        good: Cases whose results must have that dtype and shape, and those values as `allclose` sees it,
            except that NaN matches NaN.
        bad_build: Cases for which `op` must raise.
        bad_runtime: Cases for which it must not, but the block's fprop must.
        checks: Further tests of each good case. ``check(inputs, outputs)`` gets arrays, and must be true.
        skip: True, or a reason, to skip all cases.
    """

    def test_good(case: str, inputs: Sequence[Any]) -> None:
        outputs = _run(op(*_connectors(inputs)))
        wanted = expected[case] if isinstance(expected, Mapping) else expected(*_copies(inputs))
        wanted = wanted if isinstance(wanted, (tuple, list)) else [wanted]
        if len(outputs) != len(wanted):
            raise AssertionError(f"there are {len(outputs)} outputs, not {len(wanted)}")
        for position, (output, array) in enumerate(zip(outputs, wanted, strict=True)):
            _compare(f"output {position}", output, np.asarray(array))
        for description, check in (checks or {}).items():
            if not check(_copies(inputs), outputs):
                raise AssertionError(f"the check {description!r} failed")

    def test_bad_build(case: str, inputs: Sequence[Any]) -> None:
        connectors = _connectors(inputs)
        _must_raise("building", lambda: op(*connectors))

    def test_bad_runtime(case: str, inputs: Sequence[Any]) -> None:
        built = op(*_connectors(inputs))
        _must_raise("running", lambda: _run(built))

    methods = {
        f"{test.__name__}_{case}": _method(name, test, case, inputs)
        for test, cases in ((test_good, good), (test_bad_build, bad_build), (test_bad_runtime, bad_runtime))
        for case, inputs in (cases or {}).items()
    }
    if not methods:
        raise ValueError(f"make_tester: {name} has no cases; give good, bad_build or bad_runtime")
    caller = inspect.stack(0)[1].frame.f_globals.get("__name__")  # Reports then name the test's own module.
    tester = type(name, (unittest.TestCase,), {**methods, "__module__": caller})
    return unittest.skipIf(skip, skip if isinstance(skip, str) else f"{name} is skipped")(tester)


def _method(
    name: str, test: Callable[[str, Sequence[Any]], None], case: str, inputs: Sequence[Any]
) -> Callable[[unittest.TestCase], None]:
    if not isinstance(inputs, (tuple, list)):
        raise TypeError(
            f"make_tester: the case {case!r} must be a tuple of inputs, not {type(inputs).__name__}"
        )

    def method(_: unittest.TestCase) -> None:
        try:
            test(case, inputs)
        except AssertionError as failure:
            raise AssertionError(f"{name}, case {case!r}: {failure}") from None
        except unittest.SkipTest:
            raise
        except Exception as error:
            raise AssertionError(f"{name}, case {case!r}: {error!r} was raised") from error

    return method


def _copies(inputs: Sequence[Any]) -> list[Any]:
    return [each.copy() if isinstance(each, np.ndarray) else each for each in inputs]


def _connectors(inputs: Sequence[Any]) -> list[Any]:
    return [Connector(Matrix.from_npa(each)) if isinstance(each, np.ndarray) else each for each in inputs]


def _run(built: Any) -> list[NDArray[Any]]:
    """The results on the host. Only fetching them shows what a kernel has refused."""
    if not isinstance(built, (Connector, Matrix)) and hasattr(built, "fprop"):
        built.fprop()
        built = built.outputs if hasattr(built, "outputs") else built.output
    return [np.asarray(each.to_host()) for each in (built if isinstance(built, (tuple, list)) else [built])]


def _must_raise(stage: str, action: Callable[[], object]) -> None:
    try:
        action()
    except Exception:
        return
    raise AssertionError(f"{stage} raised nothing")


def _compare(name: str, actual: NDArray[Any], wanted: NDArray[Any]) -> None:
    for aspect in ("dtype", "shape"):
        if getattr(actual, aspect) != getattr(wanted, aspect):
            raise AssertionError(
                f"{name} has {aspect} {getattr(actual, aspect)}, not {getattr(wanted, aspect)}"
            )
    if actual.dtype.kind == "f":
        differs = ~np.isclose(actual, wanted, *tolerances(dtypes.name_of(actual.dtype)), equal_nan=True)
    else:
        differs = actual != wanted
    if (place := worst_place(differs)) is not None:
        raise AssertionError(f"{name} at {place} is {actual[place]!s}, not {wanted[place]!s}")

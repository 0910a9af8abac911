"""Whatever the first release offered is still there, and is called in the same ways.

`api.json` is what `tests/support/public_api.py` printed for that release. It is never written again.
"""

import importlib
import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import public_api

HERE = Path(__file__).parent
RELEASE = json.loads((HERE / "api.json").read_text(encoding="utf-8"))
P = inspect.Parameter


def find(path):
    """The object with that dotted name. A name that has left its module's `__all__` counts as missing."""
    owner, _, name = path.rpartition(".")
    if owner in public_api.MODULES:
        module = importlib.import_module(owner)
        if name not in module.__all__:
            raise AttributeError(path)
        return getattr(module, name)
    return public_api.member(find(owner), name)


def parsed(signature):
    return list(inspect.signature(eval(f"lambda {signature[1:-1]}: None")).parameters.values())


def breaks(released, present):
    """How a call that suits the released signature could fail, or change its meaning, under the present."""
    old, new = parsed(released), parsed(present)
    unmatched = {each.name: each for each in new}
    for place, before in enumerate(old):
        if before.kind in (P.VAR_POSITIONAL, P.POSITIONAL_ONLY):
            matches = new[place : place + 1]
        elif before.kind is P.VAR_KEYWORD:
            matches = [each for each in new if each.kind is P.VAR_KEYWORD]
        else:
            matches = [each for each in new if each.name == before.name]
        if not matches:
            yield f"{before} is gone"
            continue
        after = unmatched.pop(matches[0].name, matches[0])
        is_wider = after.kind is P.POSITIONAL_OR_KEYWORD and before.kind in (
            P.POSITIONAL_ONLY,
            P.KEYWORD_ONLY,
        )
        if after.kind is not before.kind and not is_wider:
            yield f"{before.name} was {before.kind.description}"
        elif before.kind is P.POSITIONAL_OR_KEYWORD and new.index(after) != place:
            yield f"{before.name} has moved"
        if before.default is not P.empty and repr(after.default) != repr(before.default):
            yield f"{before} has another default"
    for each in unmatched.values():
        if each.default is P.empty and each.kind not in (P.VAR_POSITIONAL, P.VAR_KEYWORD):
            yield f"{each.name} is new, and has no default"


@pytest.mark.parametrize(
    ("present", "faults"),
    [
        ("(a, b=1, *, c=2, **more)", []),
        ("(a=0, b=1, c=2, *rest, d=None, **options)", []),
        ("(b, a=1, *, c=2, **more)", ["a has moved", "b has moved", "b=1 has another default"]),
        ("(a, *, b=1, c=2, **more)", ["b was positional or keyword"]),
        ("(a, b=1, *, c=3)", ["c=2 has another default", "**more is gone"]),
        ("(x, b=1, *, c=2, **more)", ["a is gone", "x is new, and has no default"]),
    ],
)
def test_the_comparison_of_signatures(present, faults):
    assert list(breaks("(a, b=1, *, c=2, **more)", present)) == faults


def test_names_and_arguments():
    faults = []
    for path, released in RELEASE["names"].items():
        try:
            present = public_api.signature(find(path))
        except AttributeError:
            faults.append(f"{path} is gone")
            continue
        if released is not None:
            faults += [f"{path}: {fault}" for fault in breaks(released, present or "()")]
    assert faults == []


def test_flags():
    present = public_api.flags()
    assert RELEASE["flags"].keys() - present.keys() == set()
    for flag, now in present.items():
        before = RELEASE["flags"].get(flag)
        if before is None:
            command = flag.partition(" -")[0].partition(" argument")[0]
            assert not now["required"] or f"{command} --help" not in RELEASE["flags"], (
                f"{flag} is new and required"
            )
            continue
        assert now["takes"] == before["takes"], flag
        assert before["required"] or not now["required"], flag
        assert before["default"] in (None, now["default"]), flag
        if now["choices"] is not None:
            assert before["choices"] is not None, flag
            assert set(before["choices"]) <= set(now["choices"]), flag


def test_a_program_written_for_it_prints_what_it_did(backend, tmp_path):
    environment = os.environ | {"PYTHONPATH": str(HERE.parents[1])}
    command = [sys.executable, HERE / "program.py", backend]
    result = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    printed, released = (
        json.loads(result.stdout),
        json.loads((HERE / "printed.json").read_text(encoding="utf-8")),
    )
    assert printed["numbers"].keys() == released["numbers"].keys()
    for name, numbers in released["numbers"].items():
        assert printed["numbers"][name] == pytest.approx(numbers, rel=1e-3), name
    assert printed["answers"] == released["answers"]

"""A graph fuses elementwise calls and runs a second branch, yet gives the bits of the calls in order."""

import numpy as np
import pytest

from pyquagga._base import tracing
from pyquagga._base.tracing import Call
from pyquagga._replay import Replayer
from pyquagga.backends import gpu
from pyquagga.backends.gpu import graph
from pyquagga.backends.gpu.memory import DeviceArray
from pyquagga.context import Context
from tests.support.helpers import assert_close, assert_same, matrix

# Pairs of views that coincide, lie side by side, overlap with a shift, or broadcast.
VIEWS = [np.s_[:8, :8], np.s_[:8, 8:16], np.s_[:8, 3:11], np.s_[1:9, :8], np.s_[:8, :16:2], np.s_[8:0:-1, :8]]
BROADCAST = [np.s_[2:3, :8], np.s_[:8, 5:6]]


def call(reads, writes, on_side_stream=False, fusable=False):
    """A call on memories that are named by letters."""
    arrays = [DeviceArray(0, "float", (), (), name, name in reads) for name in reads + writes]
    return Call(gpu.elementwise if fusable else gpu.gemm, (arrays,), on_side_stream)


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_on_overlapping_views(backend, seed):
    rng = np.random.default_rng(seed)
    start = rng.uniform(-1, 1, (3, 9, 16)).astype(np.float32)

    def pick(views):
        fusable = seed % 2 and rng.random() < 0.8
        return rng.integers(3), views[rng.integers(2 if fusable else len(views))]

    program = [
        (rng.integers(3), pick(VIEWS), pick(VIEWS + BROADCAST), pick(VIEWS + BROADCAST), rng.random() < 0.2)
        for _ in range(20)
    ]
    expected = start.astype(np.float64)
    for kind, *places, _ in program:
        out, a, b = (expected[index][view] for index, view in places)
        out[...] = [np.tanh(a), a * b + 0.5 * out, a - b][kind]

    matrices, context = [matrix(each) for each in start], Context.default()
    steps = [
        (kind, [matrices[index][view] for index, view in places], on_side_stream)
        for kind, *places, on_side_stream in program
    ]

    def work():
        for kind, (out, a, b), on_side_stream in steps:
            with tracing.side_stream(on_side_stream):
                if kind == 0:
                    a.tanh(context, out)
                elif kind == 1:
                    out.add_hprod(context, a, b, alpha=0.5)
                else:
                    out.assign_sub(context, a, b)

    replayer, results = Replayer(work), []
    for _ in range(3):
        for each, values in zip(matrices, start, strict=True):
            each.assign_npa(context, values)
        replayer()
        results.append(np.stack([each.to_host() for each in matrices]))
    assert_close(results[0], expected)
    assert_same(results[1], results[0])
    assert_same(results[2], results[0])


def test_a_run_is_fused_across_side_stream_calls_that_do_not_need_it():
    calls = [
        call("", "a", fusable=True),
        call("", "w", on_side_stream=True, fusable=True),
        call("a", "b", fusable=True),
        call("bw", "c"),
        call("c", "d", fusable=True),
        call("d", "e", on_side_stream=True),
        call("d", "f", fusable=True),
    ]
    fused = graph._fuse(None, calls)
    members = [each.arguments[0] if each.primitive is graph._run_as_one else [each] for each in fused]
    assert [list(map(calls.index, run)) for run in members] == [[1], [0, 2], [3], [4], [5], [6]]


def test_a_branch_waits_only_for_what_it_shares_and_only_once():
    calls_and_waits = [
        (call("", "a"), None),
        (call("a", "b"), None),
        (call("a", "c", on_side_stream=True), 0),  # after the write of a, but beside the other read
        (call("a", "d", on_side_stream=True), None),
        (call("c", "e"), 2),
        (call("", "a"), 3),  # after the last read
        (call("", "e", on_side_stream=True), 4),  # after the earlier write
    ]
    calls, waits = zip(*calls_and_waits, strict=True)
    assert graph._waits(None, calls) == list(waits)

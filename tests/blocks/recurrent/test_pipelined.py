"""The pipelined kernels against the float64 reference, on a GPU and in the emulator."""

import numpy as np
import pytest

import pyquagga
from pyquagga._base import tracing
from pyquagga.backends.gpu import recurrence
from pyquagga.backends.gpu.persistent import pipelined, planner
from pyquagga.blocks import RnnBlock
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix
from tests.emulator.running import prefer_pipelined
from tests.support import block_cases as cases
from tests.support.helpers import Rig, assert_close, host


@pytest.fixture
def limit_to(backend, monkeypatch):
    """A function that limits the planner's GPU, and gives a list of whether each pass was pipelined."""
    pyquagga.precision, taken, run = "mixed", [], pipelined._launch
    gpu = prefer_pipelined(monkeypatch, backend)
    monkeypatch.setattr(pipelined, "_launch", lambda *given: taken.append(run(*given)) or taken[-1])

    def limit(**limits):
        monkeypatch.setattr(planner, "describe", lambda _: gpu._replace(**limits))
        return taken

    return limit


def check(taken, cell, T, B, H, **options):
    rig = cases.recurrent(Rig(T=T, B=B), cell, D=5, H=H, **options)
    assert rig.block.blocks[0].path.name == "pipelined"
    rig.check(cases.spoil_masked_rows if "mask" in options else None)
    assert taken == [True, True]
    return rig


@pytest.mark.parametrize("options", cases.RECURRENT_VARIANTS.values(), ids=cases.RECURRENT_VARIANTS)
@pytest.mark.parametrize("cell", cases.CELLS)
def test_two_groups_with_a_partial_tile_and_idle_blocks(limit_to, cell, options):
    check(limit_to(processors=16), cell, 4, 131, 84, **options)


@pytest.mark.parametrize("tiles", [1, 3, 4, 5, 9])
def test_any_number_of_tiles_in_one_launch_or_several(limit_to, tiles):
    check(limit_to(processors=16 if tiles == 9 else 8), "lstm", 3, 64 * tiles - 3, 20)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_weights_that_do_not_fit_pass_through_the_ring(limit_to, cell):
    check(limit_to(processors=24, shared_bytes=113 << 10), cell, 3, 70, 380)


@pytest.mark.parametrize("cell", cases.CELLS)
def test_a_view_that_is_not_aligned_runs_step_by_step(limit_to, monkeypatch, cell):
    taken, describe = limit_to(processors=8), recurrence._layer_as_c

    def with_a_strided_view(layer):
        described = describe(layer)
        described.initial_h.strides[0] += 1  # There is one row, so it still describes the same memory.
        return described

    monkeypatch.setattr(recurrence, "_layer_as_c", with_a_strided_view)
    cases.recurrent(Rig(T=4, B=1), cell, D=5, H=20).check()
    assert taken == [False, False]


def test_a_layer_without_gradients_keeps_nothing(limit_to, rng):
    taken = limit_to(processors=8)
    x, W, R = (rng.uniform(-0.3, 0.3, shape).astype(np.float32) for shape in [(4, 9, 5), (5, 20), (20, 20)])
    x_given, W_given, R_given = (Connector(Matrix.from_npa(each)) for each in (x, W, R))
    block = RnnBlock(W_given, R_given, None, None, x_given, None, None)
    with tracing.tracing() as trace:
        block.fprop()
    assert (taken, trace.calls[-1].arguments[0].kept) == ([True], None)
    h = np.zeros((9, 20))
    assert_close(host(block.h), np.array([h := np.tanh(step @ W + h @ R) for step in x]), bound="mixed")


@pytest.mark.parametrize("backend", [pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize("cell", cases.CELLS)
@pytest.mark.parametrize(("B", "H"), [(1, 4), (2100, 256), (333, 700), (600, 1024), (100, 2048), (70, 1500)])
def test_real_sizes_as_they_shrink_and_repeat(limit_to, cell, B, H):
    rig = check(limit_to(), cell, 6, B, H, mask="binary", reverse=B % 2 == 1, clip=1.5)
    cases.check_shrinking_and_repeating(rig)

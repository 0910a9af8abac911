"""Cells against the float64 reference: values and every gradient, on every path."""

import numpy as np
import pytest

import pyquagga
from pyquagga._compiler.units import units_of
from pyquagga.backends.gpu import compiled
from pyquagga.backends.gpu.persistent import planner
from pyquagga.backends.gpu.persistent.tilings import Tiling
from pyquagga.cuda import _jit
from tests.cells.checking import Rig
from tests.cells.emulation import H100, T4, emulate
from tests.cells.examples import FAMILIES, NAMED, Offset, random_cell
from tests.support.helpers import add_gradient, assert_close, assert_same, gradient_of, host

# Inputs and units. A cell of one unit is all broadcasting, and 35 is more than a warp.
WIDTHS = [(5, 6), (1, 4), (3, 1), (7, 35), (4, 4)]
GPU_WIDTHS = [(5, 6), (33, 70), (16, 150), (9, 300)]


def random_rig(seed, widths=WIDTHS, rows=3, smooth=False, **settings):
    family, (inputs, width) = list(FAMILIES)[seed % 3], widths[seed % len(widths)]
    cell = random_cell(seed, family, inputs, width, smooth)
    forms = {"masked": seed % 4 < 2, "reverse": seed % 2 == 1, "initial": seed % 7 > 1}
    return Rig(cell, (4, rows, inputs, width), **forms, **settings)


def check_a_well_conditioned_cell(seed, chosen, widths):
    """Rounding would move a value across a kink, so only float32 gets cells that have them.

    No arithmetic meets the bounds on a cell that magnifies rounding, so the reference rejects those first.
    """
    for alike in range(seed, seed + 840, 84):  # the same family, sizes and forms
        rig = random_rig(alike, widths, 19, chosen != "fp32", dtype="float")
        rig.feed()
        actual = rig.run()
        if rig.condition_number() < (20 if chosen == "fp32" else 7):
            break
    rig.compare(actual, chosen)


def paths_of(rig):
    runner = rig.block._runner
    return [runner.path(loop, rig.steps.value, rig.rows.value).name for loop in runner.plan.loops]


@pytest.mark.parametrize("name", NAMED)
@pytest.mark.parametrize("fully", [False, True], ids=["plain", "masked, reversed, from a state"])
def test_named_cells_in_float64(backend, name, fully):
    cell, options = NAMED[name]
    Rig(cell, (5, 3, 7, 6), options, masked=fully, reverse=fully, initial=fully).check()


@pytest.mark.parametrize("name", ["layer-norm", "slstm"])
def test_enough_steps_for_the_cpu_to_transpose_the_weights(name):
    cell, options = NAMED[name]
    Rig(cell, (50, 2, 3, 6), options).check()


@pytest.mark.parametrize("name", NAMED)
def test_named_cells_in_each_precision_as_sizes_change(precision, backend, name):
    if (name, precision, backend) == ("leaky", "mixed", "cpu"):
        pytest.skip("float16, which stands in for bfloat16 on the CPU, lacks its range")
    cell, options = NAMED[name]
    T = 4 if name == "layer-norm" else 6  # Over six steps it magnifies rounding five times as much as others.
    rig = Rig(cell, (T, 11, 9, 38), options, "float", reverse=len(name) % 2 == 0)
    for steps, rows in [(T, 11), (3, 5), (1, 11), (T, 11), (3, 5), (T, 11)]:  # The later ones are replayed.
        rig.check(precision, steps, rows)


@pytest.mark.parametrize(("steps", "rows"), [(0, 3), (4, 0)])
@pytest.mark.parametrize("name", ["peephole", "slstm with heads", "min-gru"])
def test_an_empty_batch_gives_zero_gradients(backend, name, steps, rows):
    cell, options = NAMED[name]
    rig = Rig(cell, (4, 3, 5, 6), options)
    rig.check()
    rig.feed(steps, rows)
    found = rig.run()
    assert not any(found[f"d {name}"].any() for name in rig.parameters)
    assert_same(found["h"], rig.initial["h"])
    assert_same(found["d h"], rig.seeds["h"])


@pytest.mark.parametrize("seed", range(45))
def test_random_cells_in_float64(backend, seed):
    random_rig(seed).check()


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(100, 124))
@pytest.mark.parametrize("chosen", ["fp32", "tf32", "mixed"])
def test_random_cells_on_the_gpu(seed, chosen):
    pyquagga.processor_type, pyquagga.precision = "gpu", chosen
    check_a_well_conditioned_cell(seed, chosen, GPU_WIDTHS)


@pytest.mark.parametrize("name", ["layer-norm", "mgu", "min-gru"])
def test_bits_repeat_with_and_without_replay(precision, name):
    rig = Rig(NAMED[name][0], (7, 9, 5, 70), dtype="float")
    rig.feed()
    pyquagga.replay = False
    first = rig.run()
    pyquagga.replay = True
    for _ in range(4):
        for key, values in rig.run().items():
            assert_same(values, first[key], key)


@pytest.mark.parametrize("kernels", ["own", "per-step", "persistent"])
def test_gradients_that_overwrite_a_normalised_product_survive_a_second_pass(backend, monkeypatch, kernels):
    if backend == "cpu" and kernels != "own":
        emulate(monkeypatch, H100 if kernels == "persistent" else T4)
    pyquagga.precision, rig = "fp32", Rig(NAMED["layer-norm"][0], (3, 3, 5, 70), dtype="float", reverse=False)
    assert sum(each.in_place_of is not None for each in rig.block._plan.gradients.values()) == 2
    for _ in range(3):
        rig.feed()
        once = rig.run()
        rig.model.bprop()
        for name, each in rig.variables.items():
            assert_close(gradient_of(each), 2 * once[f"d {name}"], name)
    rig.compare(once, "fp32")


@pytest.mark.parametrize("precision", ["mixed"], indirect=True)
@pytest.mark.parametrize("name", ["peephole", "min-gru"])
def test_a_dense_layer_passes_its_gradient_back_in_16_bits(precision, name):
    rig = Rig(NAMED[name][0], (5, 6, 7, 16), dtype="float")
    W = rig._variable(rig._normal((16, 9)))
    dense = pyquagga.blocks.DotBlock(W, None, rig.block.output)
    rig.feed()
    rig.seeds = {key: 0 * seed for key, seed in rig.seeds.items()}
    rig.seeds["output"] = (upstream := rig._normal((5, 6, 9))) @ host(W).T
    model = pyquagga.Model([rig.block, dense])
    model.fprop()
    add_gradient(dense.output, upstream)
    model.bprop()
    assert rig.block.output.backward_matrix._in_16_bits().dtype == "bfloat16"
    for key, each in rig.variables.items():
        assert_close(gradient_of(each), rig.expected()[f"d {key}"], key, "mixed")


def test_dropout_draws_afresh_and_rests_outside_training(backend):
    rig = Rig(NAMED["regularised"][0], (6, 40, 30, 30), masked=False)
    rig.feed()
    outputs = [rig.run()["output"] for _ in range(4)]
    assert len({each.tobytes() for each in outputs}) == 4
    by_sequence, of_weights, by_step = (
        rig.block._runner.matrices[n].to_host() for n in rig.block._plan.trace.noises
    )
    assert (by_sequence.shape, of_weights.shape, by_step.shape) == ((1, 40, 30), (30, 30), (6, 40, 30))
    for noise in (by_sequence, of_weights, by_step):
        assert np.allclose(np.unique(noise), [0, 1 / 0.7])
        assert abs(np.mean(noise == 0) - 0.3) < 0.06
    rig.model.set_testing_mode()
    assert_same(rig.run()["output"], rig.run()["output"])


@pytest.mark.parametrize("name", ["peephole", "layer-norm", "slstm with heads", "regularised", "min-gru"])
def test_the_generated_kernels_of_named_cells_as_host_code(monkeypatch, name):
    emulate(monkeypatch)
    cell, options = NAMED[name]
    rig = Rig(cell, (19, 2, 5, 6), options, reverse=True)
    rig.check()
    assert paths_of(rig) == ["scan" if name == "min-gru" else "per-step"] * 2


@pytest.mark.parametrize(("name", "steps"), [("rotating", 257), ("min-gru", 288)])
def test_a_long_affine_scan_runs_in_chunks(backend, monkeypatch, name, steps):
    if backend == "cpu":
        emulate(monkeypatch)
    rig = Rig(NAMED[name][0], (steps, 3, 2, 7), reverse=steps % 2)
    assert all("chunks" in rig.block._runner.path(loop, steps, 3).reason for loop in rig.block._plan.loops)
    rig.check()


@pytest.mark.parametrize("seed", range(12))
def test_the_generated_kernels_of_random_cells_as_host_code(monkeypatch, seed):
    emulate(monkeypatch)
    random_rig(seed).check()


@pytest.mark.parametrize(
    ("name", "chosen", "width"),
    [
        ("peephole", "mixed", 20),
        ("layer-norm", "fp32", 70),
        ("mgu", "fp32", 70),
        ("projected", "tf32", 33),
        ("slstm with heads", "fp32", 18),
        ("leaky", "mixed", 9),
    ],
)
def test_persistent_programs_in_the_emulator(monkeypatch, name, chosen, width):
    emulate(monkeypatch, H100)
    pyquagga.precision, (cell, options) = chosen, NAMED[name]
    rig = Rig(cell, (3, 3, 5, width), options, "float", reverse=width % 2)
    assert paths_of(rig) == ["persistent"] * 2
    rig.check(chosen)


@pytest.mark.parametrize(
    ("tiling", "width"),
    [
        (Tiling(64, 1, 1), 50),
        (Tiling(16, 1), 70),
        (Tiling(32, 2), 270),
        (Tiling(32, 2, 12, cluster=True), 140),
    ],
    ids=str,
)
def test_a_variance_takes_one_exchange_and_keeps_its_digits_under_a_large_mean(
    backend, monkeypatch, tiling, width
):
    if backend == "cpu":
        emulate(monkeypatch, H100)
    monkeypatch.setattr(planner, "choose", planner.choose.__wrapped__)
    monkeypatch.setattr(planner, "repays", lambda *_: True)
    monkeypatch.setattr(planner, "TILINGS", dict.fromkeys(planner.TILINGS, (tiling,)))
    if tiling.cluster and not planner.describe(0).clusters:
        pytest.skip("this GPU has no clusters")
    pyquagga.precision = "fp32"
    rig = Rig(Offset, (3, 11, 5, width), dtype="float")
    assert paths_of(rig) == ["persistent"] * 2
    assert [len(units_of(loop).collectives) for loop in rig.block._plan.loops] == [2, 2]
    # Adding 300 alone costs 2^-16 of a deviation. The mean of squares less the squared mean would cost 2^-8.
    rig.check("tf32")


@pytest.mark.gpu
@pytest.mark.parametrize("chosen", ["fp32", "tf32", "mixed"])
@pytest.mark.parametrize("sizes", [(9, 21, 40, 100), (5, 70, 17, 262), (4, 33, 8, 650)], ids=str)
@pytest.mark.parametrize("name", ["peephole", "layer-norm", "mgu", "projected", "slstm with heads"])
def test_named_cells_at_larger_sizes(name, sizes, chosen):
    pyquagga.processor_type, pyquagga.precision = "gpu", chosen
    cell, options = NAMED[name]
    rig = Rig(cell, sizes, options, "float", reverse=sizes[0] % 2)
    if sizes[-1] == 100 and planner.describe(0).architecture >= 80:
        assert paths_of(rig) == ["persistent"] * 2
    rig.check(chosen)


@pytest.mark.parametrize("seed", range(6))
def test_without_nvrtc_a_cell_runs_and_warns_once(backend, monkeypatch, seed):
    if backend == "cpu":
        emulate(monkeypatch)
    monkeypatch.setattr(_jit, "problem", lambda: "libnvrtc was not found")
    monkeypatch.delattr(_jit, "kernel")
    compiled._warn_of_slowness.cache_clear()
    rig = random_rig(seed)
    with pytest.warns(RuntimeWarning, match="slowly.*libnvrtc was not found") as caught:  # noqa: PT031
        for _ in range(3):
            rig.check()
    assert len(caught) == 1
    assert "NVRTC is missing" in rig.block.path.reason

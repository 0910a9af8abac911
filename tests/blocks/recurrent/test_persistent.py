"""Every persistent kernel against the float64 reference, on a GPU and in the emulator."""

import numpy as np
import pytest

import pyquagga
from pyquagga.backends._arguments import LSTM
from pyquagga.backends.gpu.persistent import planner
from pyquagga.backends.gpu.persistent.planner import Gpu
from pyquagga.backends.gpu.persistent.tilings import TILINGS, Tiling
from pyquagga.backends.gpu.recurrence import programs
from pyquagga.cuda._kernels import Format
from pyquagga.matrix import Matrix
from tests.emulator.running import H100, emulate
from tests.support import block_cases as cases
from tests.support.helpers import Rig, add_gradient, assert_close, gradient_of

T4 = Gpu(40, 64 << 10, 75)
PRECISIONS = ["mixed", "tf32", "fp32"]
KERNELS = [
    pytest.param(precision, tiling, id="-".join(map(str, (precision, *map(int, tiling)))))
    for precision in PRECISIONS
    for tiling in TILINGS[programs(LSTM, precision)[0].format]
]


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def limit_to(request, monkeypatch, _settings):
    """A function that leaves the planner at most so many SMs, and perhaps one tiling."""
    gpu = H100
    if request.param == "gpu":
        pyquagga.processor_type, gpu = "gpu", planner.describe(0)
    else:
        emulate(monkeypatch, gpu)

    def limit(processors, tiling=None, like=gpu):
        if like.architecture < 80:
            monkeypatch.setattr(Matrix._kind()._backend, "operand_format", lambda _, dtype, __: (dtype, 1))
        limited = like._replace(processors=min(processors, gpu.processors))
        monkeypatch.setattr(planner, "describe", lambda _: limited)
        monkeypatch.setattr(planner, "choose", planner.choose.__wrapped__)
        monkeypatch.setattr(planner, "repays", lambda *_: True)
        if tiling is not None and tiling.cluster and not any(gpu.clusters[tiling.fixed_blocks - 1 :]):
            pytest.skip("this GPU has no clusters of that size")
        if tiling is not None:
            monkeypatch.setattr(planner, "TILINGS", dict.fromkeys(TILINGS, (tiling,)))

    return limit


def layer(precision, cell, T, B, H, path="persistent", **options):
    pyquagga.precision = precision
    rig = cases.recurrent(Rig(T=T, B=B), cell, D=5, H=H, **options)
    assert rig.block.blocks[0].path.name == path, rig.block.blocks[0].path.reason
    return rig


@pytest.mark.parametrize("cell", cases.CELLS)
@pytest.mark.parametrize(("precision", "tiling"), KERNELS)
def test_every_kernel(limit_to, precision, tiling, cell):
    """Two groups, of which one takes a second batch tile, and that a partial one."""
    blocks = tiling.fixed_blocks or -(-96 // tiling.units)
    H = tiling.fixed_blocks * tiling.units - 3 if tiling.fixed_blocks else 91
    limit_to(2 * blocks, tiling)
    options = {"mask": "binary", "reverse": True, "clip": 1.5} if cell != "rnn" else {}
    B = 2 * tiling.rows + 3
    if H > 500 and pyquagga.processor_type == "cpu":
        if tiling.rows > 16 and cell != "rnn":
            pytest.skip("it takes the emulator minutes")
        B = 3 if tiling.rows <= 16 else 19
    layer(precision, cell, 3, B, H, **options).check(cases.spoil_masked_rows if options else None)


@pytest.mark.parametrize(
    ("precision", "tiling"),
    [("mixed", Tiling(32, 1, 8)), ("mixed", Tiling(32, 1, 8, cluster=True)), ("tf32", Tiling(16, 2, 64))],
    ids=str,
)
def test_a_narrower_layer_leaves_blocks_idle(limit_to, precision, tiling):
    limit_to(tiling.fixed_blocks, tiling)
    layer(precision, "rnn", 3, 5, 70, mask="binary").check(cases.spoil_masked_rows)


@pytest.mark.parametrize("cell", cases.CELLS)
@pytest.mark.parametrize("tiling", TILINGS[Format.FORMAT_SCALED_FLOAT16], ids=str)
def test_every_kernel_without_bfloat16(limit_to, tiling, cell):
    roomy = T4._replace(shared_bytes=99 << 10)  # On a T4, one of them fits only an LSTM's backward pass.
    limit_to(2 if tiling.single_block else 192 // tiling.units, tiling, roomy)
    H, options = 29 if tiling.single_block else 91, {"mask": "binary", "reverse": True, "clip": 1.5}
    layer("mixed", cell, 3, 2 * tiling.rows + 3, H, **options).check(cases.spoil_masked_rows)


@pytest.mark.parametrize("H", [20, 70])
def test_without_bfloat16_gradients_keep_their_range_row_by_row(limit_to, H):
    limit_to(40, like=T4)
    rig = layer("mixed", "lstm", 4, 5, H, consumed="h")
    expected, sizes = rig.check(seed=0)["dx"], 2.0 ** np.array([[-90], [-30], [0], [30], [90]])
    rig._rng = np.random.default_rng(0)
    rig.forward()
    add_gradient(rig.outputs["h"], (rig.upstream["h"] * sizes).astype(np.float32))
    rig.model.bprop()
    assert_close(gradient_of(rig.inputs["x"]) / sizes, expected, bound="fp32")


@pytest.mark.parametrize("precision", PRECISIONS)
def test_weights_beyond_the_registers(limit_to, precision):
    H = 770 if precision == "mixed" else 390
    limit_to(132, Tiling(32, 1))
    layer(precision, "lstm", 3, 2, H, mask="fractional").check()


# With few SMs, groups take several batch tiles; with little shared memory, other tilings fit.
SMALLER_GPUS = {"A100": (108, 163 << 10), "RTX 3090": (82, 99 << 10), "RTX 4060": (24, 99 << 10)}


@pytest.mark.gpu
@pytest.mark.parametrize("cell", cases.CELLS)
@pytest.mark.parametrize(
    ("precision", "B", "H", "like"),
    [
        *(
            ("mixed", B, H, None)
            for B, H in [(1, 96), (7, 200), (150, 257), (20, 650), (75, 1000), (9, 1024)]
        ),
        *(("mixed", B, H, None) for B, H in [(40, 1150), (20, 1500), (3, 2048), (700, 100)]),
        *(("tf32", B, H, None) for B, H in [(1, 96), (7, 200), (100, 333), (9, 512), (3, 780), (27, 1024)]),
        *(("fp32", B, H, None) for B, H in [(1, 96), (100, 333), (20, 650), (27, 1024)]),
        ("mixed", 20, 1280, "A100"),
        ("fp32", 20, 768, "A100"),
        ("mixed", 20, 1024, "RTX 3090"),
        ("fp32", 20, 512, "RTX 3090"),
        ("mixed", 20, 700, "RTX 4060"),
        ("fp32", 20, 384, "RTX 4060"),
    ],
)
def test_planned_sizes(monkeypatch, precision, cell, B, H, like):
    pyquagga.processor_type, gpu = "gpu", planner.describe(0)
    if like:
        gpu = Gpu(*map(min, gpu, SMALLER_GPUS[like]), gpu.architecture)
    monkeypatch.setattr(planner, "describe", lambda _: gpu)
    monkeypatch.setattr(planner, "repays", lambda *_: True)
    cases.check_shrinking_and_repeating(
        layer(precision, cell, 6, B, H, mask="binary", reverse=B % 2 == 1, clip=1.5)
    )


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("precision", "T", "B", "H", "reason"),
    [
        ("mixed", 1, 2, 32, "so little work"),
        ("mixed", 4, 2, 4300, "do not fit on chip"),
        ("tf32", 4, 2, 3000, "do not fit on chip"),
        ("mixed", 4, 2000, 1023, "batch is large"),
    ],
)
def test_other_layers_run_step_by_step_and_say_why(precision, T, B, H, reason):
    pyquagga.processor_type = "gpu"
    rig = layer(precision, "rnn", T, B, H, path="per-step")
    assert reason in rig.block.blocks[0].path.reason
    rig.check()


@pytest.mark.parametrize("H", [20, 40])
def test_shrinking_and_repeating(limit_to, H):
    limit_to(4, Tiling(32, 1, 1) if H <= 32 else Tiling(16, 1))
    cases.check_shrinking_and_repeating(layer("mixed", "lstm", 6, 5, H, mask="binary"))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_error_does_not_build_up_over_a_long_sequence(limit_to, precision):
    limit_to(1)
    layer(precision, "lstm", 300, 3, 20, consumed="h").check()


def test_an_initial_state_beyond_float16_stays_finite(limit_to):
    def enlarge(arrays):
        arrays["h0"][0, 0] = 7e4

    layer("mixed", "rnn", 3, 2, 20, consumed="").check(enlarge)


def test_a_layer_without_gradients_keeps_nothing(limit_to):
    pyquagga.precision = "fp32"
    rig = cases.recurrent(Rig(T=4, B=3, trainable={"nothing"}), "lstm", D=5, H=20)
    rig.check()
    assert rig.block._form.members[0]._kept is None

"""Which path each size takes on each GPU. Planning needs no GPU, so nothing here is ever skipped."""

import pytest

from benchmarks.workloads import RECURRENT, WORKLOADS
from pyquagga.backends._arguments import GRU, LSTM, RNN
from pyquagga.backends.gpu.persistent import planner
from pyquagga.backends.gpu.persistent.planner import Gpu
from pyquagga.backends.gpu.persistent.tilings import TILINGS
from pyquagga.backends.gpu.recurrence import path_on, programs
from tests.emulator.running import H100, ROOT

GPUS = {
    "H100": H100,
    "A100": Gpu(108, 163 << 10, 80),
    "RTX 3090": Gpu(82, 99 << 10, 80),
    "L4": Gpu(58, 99 << 10, 80),
    "RTX 4060": Gpu(24, 99 << 10, 80),
}
T4 = Gpu(40, 64 << 10, 75)
PRECISIONS = ["mixed", "tf32", "fp32"]


def fits(gpu, precision, hidden):
    return not any(
        isinstance(planner.choose(gpu, each, 50, 8, hidden), str)
        for each in programs(LSTM, precision, gpu.architecture)
    )


def documented_limits(name):
    lines = (ROOT / "docs" / "recurrence.md").read_text(encoding="utf-8").splitlines()
    (row,) = (line for line in lines if line.startswith(f"| {name} |"))
    return [int(cell.replace(",", "")) for cell in row.split("|")[-4:-1]]


@pytest.mark.parametrize(("name", "gpu"), [*GPUS.items(), ("T4", T4)], ids=[*GPUS, "T4"])
def test_the_documented_limits_are_the_planners(name, gpu):
    for precision, limit in zip(PRECISIONS, documented_limits(name), strict=True):
        assert all(fits(gpu, precision, hidden) for hidden in range(limit, 0, -7))
        assert not any(fits(gpu, precision, hidden) for hidden in range(limit + 1, 2 * limit + 64, 7))


@pytest.mark.parametrize("name", RECURRENT)
def test_the_path_of_each_workload_on_an_h100(name):
    spec = WORKLOADS[name]
    cell, shape = GRU if spec.cell == "gru" else LSTM, (spec.steps, spec.batch, spec.hidden)
    for precision, other, names in [
        ("mixed", "pipelined", ["policy", "big-batch", "flair"]),
        ("fp32", "per-step", ["policy", "big-batch", "awd", "word-large", "flair"]),
    ]:
        expected = other if name in names else "persistent"
        assert path_on(GPUS["H100"], cell, precision, shape).name == expected


@pytest.mark.parametrize("name", GPUS)
@pytest.mark.parametrize("cell", [LSTM, GRU, RNN], ids=lambda cell: cell.name)
def test_usual_sizes_are_persistent_on_every_gpu(name, cell):
    for precision, hidden, batch in [
        ("mixed", 512, 32),
        ("mixed", 64, 256),
        ("tf32", 256, 32),
        ("fp32", 256, 8),
    ]:
        assert path_on(GPUS[name], cell, precision, (50, batch, hidden)).name == "persistent"


def test_a_gpu_before_ampere_runs_step_by_step_but_in_mixed():
    for hidden in (32, 128, 256, 512):
        assert path_on(T4, LSTM, "mixed", (50, 32, hidden)).name == "persistent"
    path = path_on(T4, LSTM, "fp32", (50, 32, 128))
    assert (path.name, "sm_80" in path.reason) == ("per-step", True)


def test_both_directions_of_speech_have_room_to_run_at_once():
    for program in programs(LSTM, "mixed"):
        assert planner.choose(GPUS["H100"], program, 400, 32, 512).share_of(GPUS["H100"]) <= 0.5


@pytest.mark.parametrize(
    ("gpus", "precision"), [*(([H100, GPUS["A100"]], each) for each in PRECISIONS), ([T4], "mixed")]
)
def test_every_tiling_is_chosen_at_some_size(gpus, precision):
    passes = programs(LSTM, precision, gpus[0].architecture)
    chosen = {
        planner.choose(gpu, program, 50, batch, hidden).layout.tiling
        for gpu in gpus
        for hidden in range(32, 1537, 32)
        for batch in (8, 20, 64, 96, 256, 2048)
        for program in passes
        if path_on(gpu, LSTM, precision, (50, batch, hidden)).name == "persistent"
    }
    assert chosen == set(TILINGS[passes[0].format])


def test_a_small_layer_exchanges_within_clusters_where_there_are_any():
    for program in programs(LSTM, "mixed"):
        assert planner.choose(H100, program, 64, 32, 256).layout.tiling.cluster
        assert not planner.choose(GPUS["A100"], program, 64, 32, 256).layout.tiling.cluster

"""Several ranks train the model that one process does on the joined batches."""

import numpy as np
import pytest

import pyquagga
from pyquagga.cuda import _devices
from pyquagga.parallel import _nccl
from tests.parallel import launching
from tests.parallel import programs as parallel_programs

LIKE_ONE_PROCESS = [
    *("ragged_tokens", "adam_in_many_buckets", "several_losses", "skipped_targets", "sums", "early_stopping"),
    *("running_statistics", "wired_by_hand", "tokens_wired_by_hand"),
    *("lm", "lm_of_fewer_rows_than_ranks", "tagger", "classifier", "seq2seq"),
    *("lm_of_subwords", "classifier_of_subwords", "seq2seq_of_subwords"),
]
OTHERS = [
    *("resuming", "left_halfway", "interrupted_fit", "dropout_mask"),
    *("batch_norm", "printed", "saver", "transport"),
]
JOBS = {
    "two CPU ranks": ("cpu", 2),
    "three CPU ranks": ("cpu", 3),
    "two GPU ranks": ("gpu", 2),  # On one GPU they go through the host, and on two through NCCL.
    "one rank over NCCL": ("gpu", 1),
}


def has_a_gpu_each(device, size):
    return device == "gpu" and len({*map(_devices.gpu_of, range(_devices.count()))}) >= size


class Job:
    def __init__(self, device, size, folder):
        self.device, self.size, self.folder = device, size, folder
        self.results = launching.results(size, device, folder, *LIKE_ONE_PROCESS, *OTHERS)


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=[pytest.mark.gpu] * (JOBS[name][0] == "gpu")) for name in JOBS],
)
def job(request, tmp_path_factory):
    if has_a_gpu_each(*JOBS[request.param]):
        try:
            _nccl.load()
        except OSError as error:
            pytest.skip(str(error))
    return Job(*JOBS[request.param], tmp_path_factory.mktemp("job"))


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """What a program gives in this process."""
    known = {}

    def result(program, device):
        pyquagga.processor_type = device
        if (program, device) not in known:
            known[program, device] = getattr(parallel_programs, program)(tmp_path_factory.mktemp("alone"))
        return known[program, device]

    return result


def assert_alike(found, expected, tolerance):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, rtol=0, atol=tolerance, equal_nan=False, err_msg=name)


@pytest.mark.parametrize("program", LIKE_ONE_PROCESS)
def test_weights_and_losses_are_those_of_one_process_and_the_same_bits_on_every_rank(job, alone, program):
    first, *others = job.results[program]
    assert_alike(first, alone(program, job.device), 1e-5)
    for other in others:
        assert_alike(other, first, 0)


def test_a_signal_to_one_rank_stops_all_and_resuming_gives_the_bits_of_an_unbroken_run(job):
    for unbroken, stopped, resumed in job.results["resuming"]:
        assert (stopped["step"], resumed["step"]) == (5, 12)
        assert_alike(resumed, unbroken, 0)


def test_one_process_can_finish_what_ranks_have_begun(job, alone):
    pyquagga.processor_type = job.device
    assert job.results["left_halfway"][0]["step"] == 5
    finished = parallel_programs.train("lm", job.folder, "halfway", "--resume")
    assert_alike(finished, alone("lm", job.device), 1e-5)


def test_ctrl_c_on_one_rank_raises_on_all_after_the_same_step(job):
    assert job.results["interrupted_fit"] == [3] * job.size


def test_each_rank_has_a_dropout_mask_of_its_own(job, alone):
    masks = [mask.tobytes() for mask in job.results["dropout_mask"]]
    assert len(set(masks)) == job.size
    assert masks[0] == alone("dropout_mask", job.device).tobytes()


def test_batch_norm_keeps_the_running_mean_of_the_joined_batches(job, alone):
    first, *others = job.results["batch_norm"]
    name = "blocks.2.running_mean"
    np.testing.assert_allclose(first[name], alone("batch_norm", job.device)[name], rtol=0, atol=1e-6)
    assert (first["blocks.2.running_var"] != 1).all()
    for other in others:
        assert_alike(other, first, 0)


def test_fit_leaves_no_rank_a_single_vector_to_normalise(tmp_path):
    found = launching.results(3, "cpu", tmp_path, "normalised_vectors")
    assert found["normalised_vectors"] == [[[2, 2, 2, 2, 2, 2, 3, 3]] * 2] * 3


def test_only_rank_0_prints_and_saves(job):
    assert job.results["saver"] == [True] + [False] * (job.size - 1)
    first, *others = job.results["printed"]
    assert [line.split()[:2] for line in first.splitlines()] == [["epoch", "1"], ["epoch", "2"]]
    assert others == [""] * (job.size - 1)


def test_ranks_with_a_gpu_each_use_nccl(job):
    assert job.results["transport"] == ["NCCL" if has_a_gpu_each(job.device, job.size) else "MPI"] * job.size

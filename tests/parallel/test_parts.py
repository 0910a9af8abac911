"""What can be checked in one process: shares, the places of buckets, the choice of a GPU, NCCL's ABI."""

import ctypes
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from pyquagga import blocks, cudart
from pyquagga._system import ranks as _ranks
from pyquagga._system.process_group import Ranks
from pyquagga.cuda import _devices
from pyquagga.matrix import Matrix
from pyquagga.parallel import ParallelModel, ShardedDataBlock, _buckets, _nccl
from tests.support.c_declarations import mismatches
from tests.support.cuda_helpers import run_python


@pytest.mark.parametrize("size", [1, 2, 3, 8])
def test_shares_cover_a_batch_evenly(size):
    ranks = Ranks()
    ranks.size = size
    for rows in range(1, 20):
        expected = [part.tolist() for part in np.array_split(np.arange(rows), size)]
        assert [list(range(rows)[ranks.share(rows, rank)]) for rank in range(size)] == expected


def backward_pass(monkeypatch, bucket_bytes, middle=lambda p, x: blocks.DotBlock(p["B"], None, x)):
    """Three layers of 1 KiB each: their positions as they go back, and the bytes sent in between."""
    monkeypatch.setattr(_buckets, "BUCKET_BYTES", bucket_bytes)
    p = blocks.ParameterContainer(**{name: {"init": lambda: np.ones((16, 16))} for name in "ABC"})
    layers = [blocks.DotBlock(p["A"], None, Matrix.from_npa(np.ones((2, 16), np.float32)))]
    layers.append(middle(p, layers[-1].output))
    layers.append(blocks.DotBlock(p["C"], None, layers[-1].output))
    members, events = [*map(_buckets.Gradient, p.parameters.values())], []
    weight = Matrix.from_npa(np.ones(1, np.float32))
    for block in _buckets.backward_order(
        [p, *layers], members, weight, lambda x: events.append(4 * x.nelems)
    ):
        events.append(layers.index(block)) if any(block is each for each in layers) else block.bprop()
    return events


def test_a_full_bucket_is_sent_before_the_earlier_layers_go_back(monkeypatch):
    assert backward_pass(monkeypatch, 1024) == [2, 1024, 1, 1024, 0, 1024]
    assert backward_pass(monkeypatch, 1025) == [2, 1, 2048, 0, 1024]
    assert backward_pass(monkeypatch, 1 << 20) == [2, 1, 0, 3072]


def test_a_tied_parameter_waits_for_its_last_use(monkeypatch):
    events = backward_pass(monkeypatch, 1025, lambda p, x: blocks.DotBlock(p["C"], None, x))
    assert events == [2, 1, 2048, 0, 1024]


def test_nothing_is_sent_before_a_hand_written_block_that_could_add_to_it(monkeypatch):
    events = backward_pass(monkeypatch, 1024, lambda p, x: SimpleNamespace(output=x, bprop=lambda: None))
    assert events == [2, 1, 2048, 0, 1024]


@pytest.mark.parametrize(
    ("environment", "gpus"),
    [
        ({}, (0, 1, 2, 3)),
        ({"OMPI_COMM_WORLD_RANK": "6", "OMPI_COMM_WORLD_LOCAL_RANK": "1"}, (1,)),
        ({"PMI_RANK": "9", "MPI_LOCALRANKID": "6"}, (2,)),
        ({"PMIX_RANK": "4", "SLURM_LOCALID": "1", "PYQUAGGA_DEVICES": "2,3"}, (3,)),
        ({"SLURM_LOCALID": "1"}, (0, 1, 2, 3)),
        ({"PMI_RANK": "1", "PYQUAGGA_PARALLEL": "0"}, (0, 1, 2, 3)),
    ],
)
def test_a_rank_has_the_gpu_of_its_local_rank(monkeypatch, environment, gpus):
    chosen = []
    monkeypatch.delenv("PYQUAGGA_DEVICES", raising=False)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(_ranks, "launch", _ranks.launch.__wrapped__)
    monkeypatch.setattr(cudart, "cuda_get_device_count", lambda: 4)
    monkeypatch.setattr(cudart, "cuda_set_device", chosen.append)
    assert _devices._gpus.__wrapped__() == gpus
    assert chosen == ([] if gpus[1:] else list(gpus))


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match="count must be a function"):
        ParallelModel([], 32)
    with pytest.raises(ValueError, match=r"ShardedDataBlock: batch_size .* not -2"):
        ShardedDataBlock({"x": [1]}, batch_size=-2)
    with pytest.raises(ValueError, match="'x' is not among its sequences"):
        ShardedDataBlock({"x": [1]}, batch_size=1).count("x")


@pytest.fixture
def nccl():
    found = (Path(entry, "nvidia", "nccl") for entry in sys.path)
    return next((path for path in found if (path / "lib").is_dir()), None) or pytest.skip(
        "NCCL is not installed"
    )


def test_nccl_matches_its_header(nccl, tmp_path):
    header = (nccl / "include" / "nccl.h").read_text()
    (tmp_path / "nccl.h").write_text(re.sub(r"#include <cuda.*", "", header))
    source = """
        typedef struct CUstream_st* cudaStream_t;
        typedef struct CUevent_st* cudaEvent_t;
        #include "nccl.h"
    """
    names = {"float": "ncclFloat32", "float64": "ncclFloat64", "bfloat16": "ncclBfloat16"}
    constants = {names[dtype]: code for dtype, code in _nccl.DATA_TYPES.items()} | {"ncclSum": _nccl.SUM}
    constants["ncclInProgress"] = _nccl.IN_PROGRESS
    assert (
        mismatches(tmp_path, source, [], _nccl.PROTOTYPES, {"ncclUniqueId": _nccl.UniqueId}, constants) == []
    )


def test_nccl_loads_and_its_errors_are_raised(nccl):
    message = run_python(
        """
        from pyquagga.parallel import _nccl
        try:
            _nccl._call("ncclAllReduce", None, None, 1, 7, 0, None, None)
        except RuntimeError as error:
            print(error)
        """
    )
    assert "ncclAllReduce failed: invalid argument" in message


def test_a_unique_id_keeps_its_zero_bytes(monkeypatch):
    name = bytes(range(128))
    monkeypatch.setattr(_nccl, "_call", lambda _, made: ctypes.memmove(ctypes.byref(made), name, len(name)))
    assert _nccl.unique_id() == name

"""One suite for both backends: the `backend` fixture, and skipping what needs a GPU."""

import os
from pathlib import Path

import numpy as np
import pytest

import pyquagga
from pyquagga._base import dtypes
from pyquagga.backends import cpu
from pyquagga.cuda import _devices
from pyquagga.utils import initializers
from tests.emulator.sequences import emulate_sequence_kernels

os.environ.setdefault("PYQUAGGA_CACHE", str(Path(__file__).resolve().parents[1] / "build" / "cache"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and _devices.problem() is not None:
        pytest.skip(f"no usable GPU: {_devices.problem()}")


@pytest.fixture(autouse=True)
def _settings():
    """Every test starts on the CPU with the default settings, and leaves nothing changed."""
    names = ("dtype", "precision", "replay")
    before = {name: getattr(pyquagga, name) for name in names}
    pyquagga.processor_type = "cpu"
    initializers.rng.seed(42)
    yield
    vars(pyquagga).update(before)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def backend(request, _settings):
    pyquagga.processor_type = request.param
    return request.param


@pytest.fixture(params=["cpu", "emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def kernels(request, _settings, monkeypatch):
    """Like `backend`, and the CPU once more with the kernels of attention, CTC and decoding emulated."""
    if request.param == "emulated":
        emulate_sequence_kernels(monkeypatch)
    else:
        pyquagga.processor_type = request.param
    return request.param


@pytest.fixture(params=["fp32", "tf32", "mixed"])
def precision(request, backend, monkeypatch):
    """Every precision. The CPU is made to want padded or 16-bit operands too, as a GPU does."""
    pyquagga.precision = request.param
    if backend == "cpu":
        forms = {("float", "tf32"): ("float", 4), ("float", "mixed"): ("bfloat16", 8)}
        monkeypatch.setitem(dtypes.NUMPY, "bfloat16", np.dtype(np.float16))
        monkeypatch.setattr(cpu, "operand_format", lambda _, *wanted: forms.get(wanted, (wanted[0], 1)))
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)

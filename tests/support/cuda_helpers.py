"""What the tests of the raw CUDA layer share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from pyquagga import cudart
from pyquagga._native import libraries

ROOT = Path(__file__).resolve().parents[2]


def require_library(name):
    try:
        libraries.load(name)
    except libraries.LibraryError as error:
        pytest.skip(str(error))


def require_no_driver():
    if libraries.driver_version() is not None:
        pytest.skip("needs a machine without an NVIDIA driver")


def run_python(code, **environment):
    """Run code in a new interpreter, and return what it printed."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


class DeviceArrays:
    """Copies of numpy arrays on the GPU, freed together. Transfers wait for every stream."""

    def __init__(self):
        self._templates = {}

    def put(self, array):
        array = np.ascontiguousarray(array)
        pointer = cudart.cuda_malloc(array.nbytes)
        self._templates[pointer.value] = array
        cudart.cuda_memcpy(pointer, array.ctypes.data, array.nbytes, "host_to_device")
        cudart.cuda_device_synchronize()
        return pointer

    def get(self, pointer):
        array = np.empty_like(self._templates[pointer.value])
        cudart.cuda_device_synchronize()
        cudart.cuda_memcpy(array.ctypes.data, pointer, array.nbytes, "device_to_host")
        return array

    def close(self):
        for address in self._templates:
            cudart.cuda_free(address)

"""NVRTC, which needs no GPU, and the cache of what it has compiled."""

import shutil

import pytest

import pyquagga
from pyquagga._native import driver, nvrtc
from pyquagga.cuda import _jit, _kernels
from tests.cells.checking import Rig
from tests.cells.emulation import H100, emulate
from tests.cells.examples import FAMILIES, NAMED, random_cell

pytestmark = pytest.mark.skipif(_jit.problem() is not None, reason="needs NVRTC")
SOURCE = """using Real = float;
#include "compiled/functions.cuh"
extern "C" __global__ void run(float* x) { *x = op::sigmoid(*x); }
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PYQUAGGA_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "kernels"


@pytest.fixture
def compilations(monkeypatch):
    calls, compile_source = [], nvrtc.compile_source
    monkeypatch.setattr(nvrtc, "compile_source", lambda *given: calls.append(given) or compile_source(*given))
    return calls


def sources_of(monkeypatch, rig):
    sources = []
    monkeypatch.setattr(_jit, "kernel", lambda source, gpu: sources.append(source))
    monkeypatch.setattr(driver, "launch", lambda *arguments, **keywords: None)
    monkeypatch.setattr(_kernels, "call", lambda *arguments: None)
    rig.feed()
    rig.run()
    return list(dict.fromkeys(sources))


@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
@pytest.mark.parametrize("seed", range(3))
def test_random_cells_compile_for_each_architecture(monkeypatch, architecture, seed):
    emulate(
        monkeypatch, H100._replace(architecture=architecture, clusters=H100.clusters * (architecture >= 90))
    )
    pyquagga.precision = ["mixed", "fp32", "tf32"][(seed + architecture // 5) % 3]
    dtype = "float64" if (seed, architecture) == (2, 75) else "float"
    cell = random_cell(architecture + seed, list(FAMILIES)[seed], 5, 40)
    for source in sources_of(monkeypatch, Rig(cell, (4, 3, 5, 40), dtype=dtype)):
        image = _jit.compiled(source, architecture)
        assert image.startswith(b"\x7fELF") or architecture not in nvrtc.architectures()


def test_source_is_the_same_each_time_and_has_no_names_of_the_users(monkeypatch):
    emulate(monkeypatch)
    first, second = (sources_of(monkeypatch, Rig(NAMED["slstm"][0], (4, 3, 5, 6))) for _ in range(2))
    assert first == second
    assert not any(name in source for source in first for name in ("Slstm", "Rz"))


def test_the_cache_serves_the_same_source_headers_and_architecture(compilations, monkeypatch, tmp_path):
    image = _jit.compiled(SOURCE, 80)
    assert (_jit.compiled(SOURCE, 80), len(compilations)) == (image, 1)
    assert _jit.compiled(SOURCE, 90) != image
    assert _jit.compiled(SOURCE.replace("sigmoid", "tanh"), 80) != image
    headers = shutil.copytree(_jit.HEADERS / "compiled", tmp_path / "headers" / "compiled")
    changed = (headers / "functions.cuh").read_text().replace("1 / (1 + exp(-x))", "2 / (1 + exp(-x))")
    (headers / "functions.cuh").write_text(changed)
    monkeypatch.setattr(_jit, "HEADERS", headers.parent)
    assert _jit.compiled(SOURCE, 80) != image


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[::-1]])
def test_a_damaged_entry_is_compiled_again(cache, compilations, damage):
    image = _jit.compiled(SOURCE, 80)
    (entry,) = cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [_jit.compiled(SOURCE, 80), _jit.compiled(SOURCE, 80)] == [image, image]
    assert len(compilations) == 2


def test_a_cache_that_cannot_be_written_is_a_warning(cache):
    cache.parent.write_text("a file in the folder's place")
    with pytest.warns(RuntimeWarning, match="set PYQUAGGA_CACHE"):
        assert _jit.compiled(SOURCE, 80).startswith(b"\x7fELF")


def test_a_gpu_newer_than_the_compiler_gets_ptx():
    assert b".entry run" in _jit.compiled(SOURCE, 990)


def test_a_failed_compilation_gives_the_log():
    with pytest.raises(nvrtc.NvrtcError, match="undeclared"):
        _jit.compiled("int f() { return undeclared; }", 80)

import os
import shutil
import subprocess

import pytest

from pyquagga._native.libraries import LibraryError
from pyquagga.cuda import _library
from tests.support.cuda_helpers import ROOT

load = _library.load.__wrapped__  # Without the cache, which holds the real library.


def make(sources, *arguments):
    """Run the kernels' Makefile, unaffected by any make that runs these tests."""
    environment = {name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "ARCHS")}
    command = ["make", "-j2", "--no-print-directory", "-C", sources, "OUTPUT=../libquagga.so", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def compiled(result):
    assert result.returncode == 0, result.stderr
    return sorted(line.split()[1] for line in result.stdout.splitlines() if line.startswith("nvcc "))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A tiny checkout, built once."""
    if not (shutil.which("nvcc") and shutil.which("make")):
        pytest.skip("needs nvcc and make")
    sources = tmp_path_factory.mktemp("checkout") / "cuda_src"
    sources.mkdir()
    for name in ("Makefile", "library.cu"):
        shutil.copy(ROOT / "cuda_src" / name, sources)
    (sources / "family").mkdir()
    (sources / "family/user.cu").write_text(
        '#include "family/outer.cuh"\nextern "C" int unexported() { return VALUE; }\n'
    )
    (sources / "family/outer.cuh").write_text('#include "inner.h"\n')
    (sources / "inner.h").write_text("#define VALUE 1\n")
    (sources / "unused.h").write_text("")
    assert compiled(make(sources, "ARCHS=90 999 75")) == ["family/user.cu", "library.cu"]
    return sources.parent


@pytest.fixture
def checkout(built, tmp_path, monkeypatch):
    """A copy of that checkout with new timestamps, from which the library is loaded."""
    root = shutil.copytree(built, tmp_path / "copy", copy_function=shutil.copy)
    monkeypatch.setattr(_library, "PATH", root / "libquagga.so")
    monkeypatch.setattr(_library, "_SOURCES", root / "cuda_src")
    monkeypatch.setattr(_library, "_RECORDED_DIGEST", root / "sources.sha256")
    return root


def test_library_describes_itself_and_hides_the_rest(checkout):
    library = load()
    assert library.quagga_architectures() == b"75 90"
    assert library.quagga_runtime_version() // 1000 in (12, 13)
    assert library.quagga_error_string(2) == b"out of memory"
    assert not hasattr(library, "unexported")
    assert not hasattr(library, "cudaGetErrorString")


def test_missing_library(checkout):
    _library.PATH.unlink()
    with pytest.raises(LibraryError, match=r"not built.*run `make`"):
        load()


def test_damaged_library(checkout):
    _library.PATH.write_bytes(b"cut")
    with pytest.raises(LibraryError, match=r"would not load.*run `make`"):
        load()


def test_edited_source_is_noticed_and_rebuilt_whatever_its_timestamp(checkout):
    header = checkout / "cuda_src" / "inner.h"
    header.write_text("#define VALUE 2\n")
    os.utime(header, (0, 0))
    with pytest.raises(LibraryError, match=r"stale: cuda_src has changed.*run `make`"):
        load()
    assert compiled(make(header.parent, "ARCHS=75 90")) == ["family/user.cu", "library.cu"]
    assert _library.source_digest(header.parent).encode() in _library.PATH.read_bytes()


def test_only_what_changed_is_rebuilt(checkout):
    sources = checkout / "cuda_src"

    def would_compile(archs):
        plan = make(sources, "--dry-run", f"ARCHS={archs}").stdout
        return [name for name in ("family/user.cu", "library.cu") if f"-c {name}" in plan]

    assert would_compile("75 90") == []
    assert would_compile("80") == ["family/user.cu", "library.cu"]
    (sources / "unused.h").write_text("// Changes the digest alone.\n")
    assert would_compile("75 90") == ["library.cu"]


def test_installed_library_must_come_from_the_same_build(checkout):
    digest = _library.source_digest(checkout / "cuda_src")
    shutil.rmtree(checkout / "cuda_src")
    (checkout / "sources.sha256").write_text(digest + "\n")
    assert load().quagga_source_digest().decode() == digest
    (checkout / "sources.sha256").write_text("0" * 64 + "\n")
    with pytest.raises(LibraryError, match=r"stale.*pip install"):
        load()


def test_build_without_nvcc_succeeds_and_says_so(checkout):
    result = make(checkout / "cuda_src", "NVCC=")
    assert result.returncode == 0
    assert "CPU only" in result.stdout


def test_build_for_unknown_architectures_lists_the_known(checkout):
    result = make(checkout / "cuda_src", "ARCHS=61")
    assert result.returncode != 0
    assert "choose ARCHS from: 75" in result.stderr

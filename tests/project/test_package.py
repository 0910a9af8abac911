"""Each way to install, tried outside the checkout. Nothing is compiled or downloaded."""

import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from packaging.version import Version

from pyquagga._native.libraries import LibraryError
from pyquagga.cuda import _jit, _library
from tests.support.cuda_helpers import ROOT, run_python

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]
SOURCES = ["README.md", "MANIFEST.in", "pyproject.toml", "setup.py"]
CELL_PROGRAM = """
import numpy as np
import pyquagga as pq

class Leaky(pq.Cell):
    W = pq.Parameter(pq.Cell.inputs, 2 * pq.Cell.width)
    R = pq.Parameter(pq.Cell.width, 2 * pq.Cell.width)
    h = pq.State()

    def step(self, x, h):
        rate, new = pq.split(x @ self.W + h @ self.R, 2)
        return h + pq.sigmoid(rate) * (pq.tanh(new) - h)

class Echo(pq.Network):
    now, before = pq.Tokens(3), pq.Tokens(3)
    loss = pq.SoftmaxCe(pq.Dense(Leaky(pq.Embedding(now, 8), 16), 3), before)

ids, echo = np.random.default_rng(0).integers(3, size=(64, 9)), Echo()
ids[:, 0] = 0
echo.fit((ids[:, 1:], ids[:, :-1]), steps=150, lr=0.05, verbose=False)
print(pq.__file__, echo.evaluate((ids[:, 1:], ids[:, :-1]))["accuracy"], sep="\\n")
"""


def run(*command, cwd, **environment):
    environment = os.environ | {"NVCC": "", "PYTHONPATH": "", "CUDA_VISIBLE_DEVICES": ""} | environment
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    has_tools = all(map(importlib.util.find_spec, ["setuptools", "pip"]))
    if not has_tools or Version(importlib.metadata.version("setuptools")) < Version("70.1"):
        pytest.skip("needs pip, and setuptools 70.1 or later")
    folder = tmp_path / "source"
    for name in ("cuda_src", "pyquagga"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for name in SOURCES:
        shutil.copy(ROOT / name, folder)
    return folder


def wheel(source):
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", "..", ".", cwd=source)
    return next(source.parent.glob("*.whl"))


def sdist(source):
    run(sys.executable, "-c", "from setuptools.build_meta import *; build_sdist('..')", cwd=source)
    return next(source.parent.glob("*.tar.gz"))


def git_url(source):
    if not shutil.which("git"):
        pytest.skip("needs git")
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "All"]):
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments, cwd=source)
    return f"git+{source.as_uri()}"


def install(package, source):
    """Returns a function that runs the installed command, with the source gone."""
    site = source.with_name("site")
    run(*PIP, "install", *OFFLINE, "--target", site, package, cwd=source.parent)
    shutil.rmtree(source)

    def command(*arguments):
        return run(sys.executable, site / "bin/pyquagga", *arguments, cwd=site.parent, PYTHONPATH=str(site))

    return command


@pytest.mark.parametrize("package", [wheel, sdist, git_url])
def test_without_nvcc_it_installs_and_trains_on_the_cpu(package, source, tmp_path):
    pyquagga = install(package(source), source)
    assert f"{tmp_path}/site/pyquagga/cuda/libquagga.so is missing" in " ".join(pyquagga("info").split())
    (tmp_path / "text").write_text("abc" * 500)
    pyquagga("train", "lm", "text", "--out", "lm", "--hidden", "16", "--steps", "60", "--lr", "0.03")
    assert (
        pyquagga("sample", "lm", "--prompt", "a", "--length", "5", "--temperature", "0").strip() == "abcabc"
    )
    environment = {"PYTHONPATH": str(tmp_path / "site"), "PYQUAGGA_CACHE": str(tmp_path / "cache")}
    module, accuracy = run(sys.executable, "-c", CELL_PROGRAM, cwd=tmp_path, **environment).splitlines()
    assert Path(module).is_relative_to(tmp_path / "site")
    assert float(accuracy) > 0.99


def test_the_wheel_carries_the_kernels_a_platform_tag_and_its_types(source, tmp_path):
    try:
        _library.load()
    except LibraryError as error:
        pytest.skip(str(error))
    shutil.copy(_library.PATH, source / "pyquagga/cuda")
    built = wheel(source)
    assert built.name.endswith(f"-py3-none-{sysconfig.get_platform().replace('-', '_')}.whl")
    with zipfile.ZipFile(built) as archive:
        assert {"pyquagga/py.typed", "pyquagga/cuda/libquagga.so"} <= set(archive.namelist())
    report = " ".join(install(built, source)("info").split())
    assert f"{tmp_path}/site/pyquagga/cuda/libquagga.so, built with CUDA" in report


@pytest.mark.skipif(_jit.problem() is not None, reason="needs NVRTC")
def test_an_installed_wheel_has_the_headers_that_cells_are_compiled_with(source, tmp_path):
    install(wheel(source), source)
    headers = ["compiled/functions.cuh", "compiled/scan.cuh", "recurrent/persistent.cuh"]
    text = "using Real = float;\n" + "".join(f'#include "{header}"\n' for header in headers)
    program = f"from pyquagga.cuda import _jit; _jit.compiled({text!r}, 90); print(_jit.HEADERS)"
    environment = {"PYTHONPATH": str(tmp_path / "site"), "PYQUAGGA_CACHE": str(tmp_path / "cache")}
    assert run(sys.executable, "-c", program, cwd=tmp_path, **environment).startswith(str(tmp_path))


def test_kernels_from_other_sources_stay_out_of_the_wheel(source):
    (source / "pyquagga/cuda/libquagga.so").write_bytes(b"stale")
    with zipfile.ZipFile(wheel(source)) as archive:
        assert "pyquagga/cuda/libquagga.so" not in archive.namelist()


@pytest.mark.parametrize(("listing", "compiles"), [("echo 'GPU 0: H100'", True), ("exit 9", False)])
def test_the_demo_compiles_the_kernels_only_for_a_gpu(listing, compiles, tmp_path):
    if not compiles and list(Path("/dev").glob("nv[igh]*")):
        pytest.skip("needs a machine without a GPU")
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{listing}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    plan = run("make", "--dry-run", "demo", "PYTHON=true", "TEXT=README.md", cwd=ROOT, PATH=path)
    assert "train lm" in plan
    assert ("cuda_src" in plan) == compiles


def test_install_commands_do_not_ask_an_index_for_pyquagga():
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("pyquagga/**/*.py")]:
        assert not re.search(r"pip install ['\"]?pyquagga", path.read_text(encoding="utf-8")), path


@pytest.mark.parametrize("order", ["ours(); theirs()", "theirs(); ours()"])
def test_beside_pytorch_in_either_order(backend, order):
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch")
    printed = run_python(f"""
        import numpy as np

        def ours():
            import pyquagga
            from pyquagga.blocks import DotBlock
            from pyquagga.matrix import Matrix

            pyquagga.processor_type = {backend!r}
            x = Matrix.from_npa(np.ones((8, 8), np.float32))
            block = DotBlock(x, None, x)
            block.fprop()
            print(block.output.to_host().sum())

        def theirs():
            import torch

            x = torch.ones(8, 8, device="cuda" if torch.cuda.is_available() else "cpu")
            print((x @ x).sum().item())

        {order}; {order}
    """)
    assert printed.split() == ["512.0"] * 4

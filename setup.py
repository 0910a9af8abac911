"""Builds the CUDA kernels into the package. Everything else is in pyproject.toml."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
LIBRARY = Path("pyquagga", "cuda", "libquagga.so")
SOURCES = ROOT / "cuda_src"
MAKE = ["make", "--no-print-directory", "-C", str(SOURCES)]


def build_kernels() -> str | None:
    """Build the library in place. Return its sources' digest, or None if it cannot be built here."""
    if sys.platform != "linux" or not shutil.which("make"):
        return None
    if subprocess.run([*MAKE, f"-j{os.cpu_count() or 1}"], check=False).returncode:
        sys.exit("The CUDA kernels did not compile. For the CPU only, install with NVCC set to nothing.")
    digest = subprocess.check_output([*MAKE, "digest"], text=True).strip()
    # Without nvcc, make succeeds and leaves what was there, which may have come from older sources.
    built = ROOT / LIBRARY
    return digest if built.exists() and digest.encode() in built.read_bytes() else None


def copy_headers(target: Path) -> None:
    """NVRTC needs them to compile users' cells."""
    shutil.rmtree(target, ignore_errors=True)
    for header in [*SOURCES.glob("*/*.cuh"), *SOURCES.glob("*/*.h")]:
        if header.parent.name in ("common", "compiled", "recurrent"):
            (target / header.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(header, target / header.parent.name)


class BuildWithKernels(build_py):
    def run(self) -> None:
        super().run()
        library = Path(self.build_lib, LIBRARY)
        record = library.with_name("sources.sha256")
        for leftover in (library, record):
            leftover.unlink(missing_ok=True)
        if not self.editable_mode:
            copy_headers(library.with_name("include"))
        digest = build_kernels()
        if digest is None:
            print(
                "pyquagga: the CUDA kernels need Linux, make and nvcc; installing for the CPU only",
                file=sys.stderr,
            )
        elif not self.editable_mode:
            shutil.copy(ROOT / LIBRARY, library)
            record.write_text(digest + "\n")


class NativeDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):
    """The library is loaded with ctypes, so it ties a wheel to a platform but not to a Python."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(distclass=NativeDistribution, cmdclass={"build_py": BuildWithKernels, "bdist_wheel": WheelForAnyPython})

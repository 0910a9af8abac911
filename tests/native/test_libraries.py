import os
import sys
from pathlib import Path

import pytest

from pyquagga import cublas, cudart
from pyquagga._native import libraries
from tests.support.cuda_helpers import require_library, run_python


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """A machine whose libraries are text files under tmp_path. An empty file loads; any other does not."""

    def open_library(path):
        if not os.path.isabs(path):
            raise OSError("not on the loader's path")
        if reason := Path(path).read_text():
            raise OSError(reason)
        return type("Library", (), {"_name": path})

    def install(path, fault=""):
        file = tmp_path / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(fault)
        return str(file)

    monkeypatch.setattr(libraries, "_loaded", {})
    monkeypatch.setattr(libraries, "_open", open_library)
    monkeypatch.setattr(libraries, "_MAPS", tmp_path / "maps")
    monkeypatch.setattr(libraries, "_DEFAULT_TOOLKIT", str(tmp_path / "cuda"))
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site")])
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("CUDA_PATH", raising=False)
    return install


def test_places_are_tried_in_order(machine):
    worst_first = [
        "cuda/lib/libcudart.so.13",
        "home/lib64/libcudart.so.12",
        "site/nvidia/cu13/lib/libcudart.so.13",
        "site/nvidia/cuda_runtime/lib/libcudart.so.12",
    ]
    for place in worst_first:
        path = machine(place)
        libraries._loaded.clear()
        assert libraries.location("cudart") == path


def test_copy_already_in_the_process_wins(machine):
    machine("site/nvidia/cublas/lib/libcublas.so.12")
    mapped = ["old/libcublas.so.11", "new/libcublasLt.so.13", "with space/libcublas-0a1b.so.13.1.0"]
    paths = [machine(path) for path in mapped]
    machine("maps", "".join(f"7f00-7f10 r-xp 00000000 08:01 42     {path}\n" for path in paths))
    assert libraries.location("cublas") == paths[-1]


def test_broken_copy_is_passed_over(machine):
    machine("site/nvidia/cublas/lib/libcublas.so.12", "file too short")
    sound = machine("site/nvidia/cu13/lib/libcublas.so.13")
    assert libraries.location("cublas") == sound


def test_failure_says_what_was_tried_and_what_to_do(machine, tmp_path):
    broken = machine("site/nvidia/cublas/lib/libcublas.so.12", "file too short")
    with pytest.raises(libraries.LibraryError) as caught:
        libraries.load("cublas")
    for part in (broken, "file too short", str(tmp_path / "home"), "pip install nvidia-cublas-cu12"):
        assert part in str(caught.value)
    assert "\n" not in str(caught.value)


def test_a_jetson_takes_jetpacks_libraries_and_is_not_sent_to_the_wheels(machine, monkeypatch):
    monkeypatch.setattr(libraries.platform, "release", lambda: "5.15.148-tegra")
    machine("site/nvidia/cublas/lib/libcublas.so.12")
    with pytest.raises(libraries.LibraryError, match="install JetPack's CUDA") as caught:
        libraries.load("cublas")
    assert "pip install" not in str(caught.value)
    jetpack = machine("cuda/lib64/libcublas.so.12")
    assert libraries.location("cublas") == jetpack


def test_missing_library_raises_the_bindings_own_error(machine):
    cudart._api._forget()
    cublas._api._forget()
    with pytest.raises(cudart.CudaError, match="pip install nvidia-cuda-runtime-cu12"):
        cudart.cuda_get_device_count()
    with pytest.raises(cublas.CublasError, match="pip install nvidia-cublas-cu12"):
        cublas.create(cublas.ct_cublas_handle())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_import_loads_no_nvidia_library():
    maps = run_python("""
        import pyquagga, pyquagga.cublas, pyquagga.cudart, pyquagga.cuda._devices
        print(open("/proc/self/maps").read())
    """)
    assert [name for name in ("libcuda", "libcublas", "libquagga") if name in maps] == []


def test_import_leaves_out_the_packages_that_are_slow_to_load():
    modules = run_python("import sys, pyquagga; print(*sys.modules)").split()
    assert {"h5py", "matplotlib", "mpi4py", "onnx", "rich", "torch", "pyquagga.text"}.isdisjoint(modules)


def test_every_documented_module_is_an_attribute_of_the_package():
    names = ["cublas", "cuda", "cudart", "parallel", "random", "testing", "text"]
    found = run_python(f"import pyquagga; print(*(getattr(pyquagga, name).__name__ for name in {names}))")
    assert found.split() == [f"pyquagga.{name}" for name in names]


@pytest.mark.parametrize(
    ("driver", "call", "refused"),
    [
        (13000, "cuda_get_last_error", True),
        (13000, "cuda_runtime_get_version", False),
        (None, "cuda_get_last_error", False),
    ],
)
def test_fork_is_refused_only_once_cuda_has_started(driver, call, refused):
    require_library("cudart")
    child, parent = run_python(f"""
        import os
        from pyquagga import cudart
        from pyquagga._native import libraries
        from pyquagga.cuda import _devices
        libraries.driver_version = lambda: {driver}
        cudart.{call}()
        if os.fork() == 0:
            try:
                cudart.{call}()
                print("allowed", flush=True)
            except cudart.CudaError as error:
                print(str(error) == _devices.problem() and error, flush=True)
            os._exit(0)
        os.wait()
        print(cudart.cuda_runtime_get_version())
    """).splitlines()
    assert child == (libraries.FORK_MESSAGE if refused else "allowed")
    assert int(parent) >= 12000

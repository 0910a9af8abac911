from types import SimpleNamespace

import pytest

from pyquagga import cublas, cudart
from pyquagga._native import libraries
from pyquagga._native.libraries import LibraryError
from pyquagga.cuda import _devices, _library
from tests.support.cuda_helpers import require_library, require_no_driver, run_python


def forget_answers():
    for cached in (_devices._diagnosis, _devices._gpus, _devices.capability, _devices.may_overlap_gemms):
        cached.cache_clear()
    _devices._sees_one_gpu.cache_clear()


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """A machine with one working H100, for a test to damage."""
    state = SimpleNamespace(driver=13000, gpus=[(9, 0)], active=0, missing=(), start=0, probe=0, loaded=[])

    def load(name):
        if name in state.missing:
            raise LibraryError(f"{name} is missing")
        state.loaded.append(name)
        return SimpleNamespace(
            _name=f"/lib/{name}.so",
            quagga_architectures=lambda: b"80 90",
            quagga_error_string=lambda status: b"out of memory",
            quagga_probe=lambda: state.probe,
            quagga_runtime_version=lambda: 13000,
        )

    def device_count():
        if state.start:
            raise cudart.CudaError(state.start, "unknown error")
        return len(state.gpus)

    monkeypatch.setattr(libraries, "driver_version", lambda: state.driver)
    monkeypatch.setattr(libraries, "load", load)
    monkeypatch.setattr(_library, "load", lambda: load("kernels"))
    monkeypatch.setattr(_devices, "_gpu_name", lambda number: "H100")
    monkeypatch.setattr(cublas, "_library_version", lambda: (13, 1, 0))
    monkeypatch.setattr(_devices, "_PCI_DEVICES", tmp_path)
    monkeypatch.setattr(cudart, "cuda_get_device_count", device_count)
    monkeypatch.setattr(cudart, "cuda_get_device", lambda: state.active)
    monkeypatch.setattr(cudart, "cuda_set_device", lambda gpu: setattr(state, "active", gpu))
    monkeypatch.setattr(cudart, "cuda_mem_get_info", lambda: (2**30, 80 * 2**30))
    monkeypatch.setattr(
        cudart, "cuda_device_get_attribute", lambda name, gpu: state.gpus[gpu][name.endswith("minor")]
    )
    monkeypatch.delenv("PYQUAGGA_DEVICES", raising=False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    forget_answers()
    yield state
    forget_answers()


def test_working_machine(machine):
    assert _devices.problem() is None
    assert _devices.gpu_present()
    assert _devices.describe() == {
        "GPU": "usable",
        "Device 0": "H100, sm_90, 1.0 of 80.0 GiB free",
        "Driver": "supports CUDA 13.0",
        "CUDA runtime": "/lib/cudart.so",
        "cuBLAS": "/lib/cublas.so, version 13.1.0",
        "Kernels": f"{_library.PATH}, built with CUDA 13.0 for sm_80, sm_90",
    }


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ({"driver": None}, ["no NVIDIA driver", "install"]),
        ({"driver": 11080}, ["too old", "11.8", "12.0", "update"]),
        ({"driver": 12040}, ["too old", "12.4", "13.0", "nvcc of CUDA 12"]),
        ({"missing": ["cudart"]}, ["cudart is missing"]),
        ({"missing": ["cublas"]}, ["cublas is missing"]),
        ({"missing": ["kernels"]}, ["kernels is missing"]),
        ({"start": 100}, ["no CUDA device is visible", "nvidia-smi"]),
        ({"start": 999}, ["could not start", "unknown error"]),
        ({"gpus": [(7, 5)], "probe": 209}, ["sm_80, sm_90", "sm_75", "ARCHS=75"]),
        ({"gpus": [(6, 1)]}, ["sm_61", "sm_75"]),
        ({"probe": 2}, ["could not start", "out of memory"]),
    ],
)
def test_each_fault_is_named_in_one_line(machine, damage, words):
    vars(machine).update(damage)
    problem = _devices.problem()
    assert [word for word in words if word not in problem] == []
    assert "\n" not in problem
    assert _devices.describe()["GPU"] == f"not usable: {problem}"


def test_answer_is_kept_until_a_fork(machine, monkeypatch):
    assert _devices.problem() is None
    machine.driver = None
    assert _devices.problem() is None
    monkeypatch.setattr(libraries, "_forked", True)
    assert "spawn" in _devices.problem()


def test_no_library_is_loaded_without_a_driver(machine):
    machine.driver = None
    assert _devices.problem()
    assert machine.loaded == []


def test_gpus_hidden_on_purpose_are_not_present(machine, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    machine.start = 100
    assert "CUDA_VISIBLE_DEVICES=''" in _devices.problem()
    assert not _devices.gpu_present()


@pytest.mark.parametrize(
    ("vendor", "kind", "present"),
    [("0x10de", "0x030200", True), ("0x10de", "0x040300", False), ("0x8086", "0x030000", False)],
)
def test_gpu_without_a_driver_is_seen_on_the_bus(machine, tmp_path, vendor, kind, present):
    machine.driver = None
    slot = tmp_path / "0000:01:00.0"
    slot.mkdir()
    (slot / "vendor").write_text(vendor + "\n")
    (slot / "class").write_text(kind + "\n")
    assert _devices.gpu_present() == present


def test_devices_are_gpus_by_default(machine):
    machine.gpus, machine.active = [(9, 0), (8, 6)], 1
    assert (_devices.count(), _devices.gpu_of(1), _devices.current()) == (2, 1, 1)
    assert _devices.capability(1) == (8, 6)
    for missing in (-1, 2):
        with pytest.raises(ValueError, match="valid ids are 0 to 1"):
            _devices.gpu_of(missing)


def test_devices_can_be_mapped_onto_gpus(machine, monkeypatch):
    monkeypatch.setenv("PYQUAGGA_DEVICES", "1, 1,0")
    machine.gpus = [(9, 0), (8, 6)]
    assert [_devices.gpu_of(device) for device in range(_devices.count())] == [1, 1, 0]
    assert (_devices.current(), _devices.capability(0)) == (2, (8, 6))


@pytest.mark.parametrize("setting", ["0,1", "-1", "gpu", "0,"])
def test_bad_mapping_is_the_problem(machine, monkeypatch, setting):
    monkeypatch.setenv("PYQUAGGA_DEVICES", setting)
    assert f"PYQUAGGA_DEVICES={setting!r} must list GPUs from 0 to 0" in _devices.problem()


@pytest.mark.parametrize(
    ("capability", "version", "overlaps"),
    [
        ((9, 0), (12, 9, 1), True),
        ((10, 0), (12, 8, 0), False),
        ((10, 3), (13, 2, 1), False),
        ((11, 0), (13, 0, 0), False),
        ((10, 0), (13, 3, 0), True),
        ((12, 0), (12, 9, 1), True),
    ],
)
def test_products_overlap_only_where_that_is_safe(machine, monkeypatch, capability, version, overlaps):
    machine.gpus = [capability]
    monkeypatch.setattr(cublas, "_library_version", lambda: version)
    assert _devices.may_overlap_gemms(0) == overlaps
    line = _devices.describe()["cuBLAS"]
    assert "version {}.{}.{}".format(*version) in line
    assert ("one at a time" in line) != overlaps


def test_the_version_of_the_real_cublas_needs_no_gpu():
    require_library("cublas")
    major = cublas._library_version()[0]
    assert f"libcublas.so.{major}" in libraries.location("cublas")


@pytest.mark.gpu
def test_where_products_may_not_overlap_there_is_one_stream_and_the_same_bits():
    program = """
        import hashlib
        import pyquagga
        from pyquagga.context import Context
        from pyquagga.cuda import _devices
        from tests.support.training import LanguageModel

        pyquagga.processor_type, _devices.may_overlap_gemms = "gpu", lambda gpu: {}
        net = LanguageModel()
        net.train(range(4))
        stream = Context.default()._stream
        print(len(set(map(id, stream._branches))), Context()._stream is stream)
        print(hashlib.sha256(b"".join(x.tobytes() for x in net.model.state_dict().values())).hexdigest())
    """
    overlapping, serial = (run_python(program.format(overlaps)).split() for overlaps in (True, False))
    assert (overlapping[:2], serial[:2]) == (["2", "False"], ["1", "True"])
    assert overlapping[2] == serial[2]


def test_real_machine_without_a_driver():
    require_no_driver()
    lines = _devices.describe()
    assert "no NVIDIA driver" in lines["GPU"]
    assert lines["Driver"] == "not found"


@pytest.mark.gpu
def test_real_gpu_is_described():
    lines = _devices.describe()
    assert lines["GPU"] == "usable"
    assert "sm_{}{}".format(*_devices.capability(0)) in lines["Device 0"]
    assert not lines["Device 0"].startswith("GPU ")


@pytest.mark.gpu
def test_real_gpu_can_be_hidden():
    code = "from pyquagga.cuda import _devices; print(_devices.problem())"
    assert "no CUDA device is visible" in run_python(code, CUDA_VISIBLE_DEVICES="")


def test_a_lone_gpu_is_taken_to_be_current_except_in_a_forked_child(machine, monkeypatch):
    asked = []
    monkeypatch.setattr(cudart, "cuda_get_device", lambda: asked.append(0) or 0)
    with _devices.made_current(0):
        assert not asked
    monkeypatch.setattr(libraries, "forked", lambda: True)
    with _devices.made_current(0):
        assert asked


def test_one_of_several_gpus_is_made_current(machine):
    machine.gpus = 2 * machine.gpus
    with _devices.made_current(1):
        assert machine.active == 1
    assert machine.active == 0

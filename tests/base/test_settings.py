import pytest

import pyquagga
from pyquagga.blocks import DotBlock
from pyquagga.context import Context, CpuContext, GpuContext
from pyquagga.cuda import _devices
from pyquagga.matrix import CpuMatrix, GpuMatrix, Matrix
from tests.support.cuda_helpers import run_python
from tests.support.helpers import variable


@pytest.mark.parametrize(
    ("name", "use", "message"),
    [
        ("processor_type", Context, "processor_type must be one of 'gpu', 'cpu', not 'other'"),
        ("processor_type", lambda: Matrix.empty(1, 1), "processor_type must be one of"),
        ("precision", lambda: DotBlock(variable([[1]]), None, variable([[1]])), "precision must be one of"),
        ("dtype", lambda: Matrix.empty(1, 1), "unsupported dtype 'other'"),
    ],
)
def test_a_wrong_setting_is_refused_when_used(name, use, message):
    setattr(pyquagga, name, "other")
    with pytest.raises(ValueError, match=message):
        use()


@pytest.mark.gpu
def test_the_processor_type_is_read_whenever_something_is_made():
    kinds = {"cpu": (CpuMatrix, CpuContext), "gpu": (GpuMatrix, GpuContext)}
    for pyquagga.processor_type in ["cpu", "gpu"] * 2:
        assert (type(Matrix.empty(1, 1)), type(Context())) == kinds[pyquagga.processor_type]


@pytest.mark.parametrize(("problem", "chosen"), [(None, "gpu"), ("no driver", "cpu")])
def test_unless_assigned_it_is_the_gpu_where_one_is_usable(monkeypatch, recwarn, problem, chosen):
    monkeypatch.setattr(_devices, "problem", lambda: problem)
    monkeypatch.setattr(_devices, "gpu_present", lambda: problem is None)
    monkeypatch.delattr(pyquagga, "processor_type")
    assert pyquagga.processor_type == chosen
    assert not recwarn


def test_an_unusable_gpu_gets_one_warning_and_asking_for_it_raises(monkeypatch):
    monkeypatch.setattr(_devices, "problem", lambda: "the driver is too old")
    monkeypatch.setattr(_devices, "gpu_present", lambda: True)
    monkeypatch.delattr(pyquagga, "processor_type")
    with pytest.warns(RuntimeWarning, match="using the CPU: the driver is too old") as warnings:
        assert [type(Context()), type(Context())] == [CpuContext] * 2
    assert len(warnings) == 1
    pyquagga.processor_type = "gpu"
    with pytest.raises(RuntimeError, match="the GPU cannot be used: the driver is too old"):
        Matrix.empty(1, 1)


def test_import_sets_the_defaults_and_chooses_no_processor():
    code = "import pyquagga as q; print('processor_type' in vars(q), q.dtype, q.precision, q.replay)"
    assert run_python(code) == "False float fp32 True"

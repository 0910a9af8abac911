"""Graphs that span two logical devices. On the GPU they run in a process that maps both onto one card."""

import block_cases as cases
import numpy as np
import pytest
from cuda_helpers import run_python
from helpers import Rig, add_gradient, assert_close, assert_same, matrix, variable

from pyquagga.blocks import DotBlock, SequencerBlock
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.learning.steps import SgdStep
from pyquagga.matrix import Matrix


def test_assign_crosses_devices_and_arithmetic_does_not():
    values = np.arange(12).reshape(3, 4)
    here, there = matrix(values), Matrix.empty(3, 4, device_id=1)
    there[:, ::2].assign(Context(0), here[:, 1:3])
    assert_same(there[:, ::2], values[:, 1:3])
    with pytest.raises(ValueError, match=r"not on one device; copy one with assign\(\)"):
        there.add(Context(1), here)


def test_a_replica_is_shared_filled_at_once_and_refreshed_by_fprop():
    x = variable([[1, 2], [3, 4]])
    replica = x.register_usage(1)
    assert (replica.device_id, x.register_usage(1), list(x.context)) == (1, replica, [0, 1])
    assert_same(replica, [[1, 2], [3, 4]])
    x.assign(Context(), matrix([[5, 6]]))
    x.fprop()
    assert_same(replica, [[5, 6]])


@pytest.mark.parametrize("home", [0, 1])
def test_the_gradient_sums_both_devices_once(home):
    x = Connector(matrix([[0]]), home)
    for device in (0, 1):
        x.register_usage(device, device)[1].add(Context(device), matrix([[1 + device]], device_id=device))
    for _ in range(2):
        assert_same(x.backward_matrix, [[3]])
    assert x.backward_matrix.device_id == home
    x.fprop()
    assert_same(x.backward_matrix, [[0]])


@pytest.mark.parametrize("form", ["whole", "unrolled"])
@pytest.mark.parametrize("reverse", [False, True])
def test_layers_on_different_devices(form, reverse):
    rig = Rig(form)
    lower, formula = cases.recurrent_layer(rig, "lstm", rig.data("x", 5), device_id=1, reverse=reverse)
    upper = SequencerBlock(DotBlock, [rig.weights("V", 6, 2), None], [lower.h], ["output"], device_id=0)
    rig.expect([lower, upper], lambda v: {"y": formula(v, v["x"])["h"] @ v["V"]}, y=upper.output)
    for T, B in [(4, 3), (4, 3), (4, 3), (2, 2), (2, 2), (4, 3)]:
        rig.check(T=T, B=B)


def test_clipping_takes_the_norm_over_both_devices():
    parameters = [variable([[0]], device_id=device) for device in (0, 1)]
    step = SgdStep(parameters, FixedValuePolicy(1.0), clip_norm=1.0)
    for parameter, gradient in zip(parameters, (3, 4), strict=True):
        add_gradient(parameter, [[gradient]])
    for _ in range(4):
        step.notify()
    assert_close([p.to_host()[0, 0] for p in parameters], [-2.4, -3.2])


@pytest.mark.gpu
def test_all_of_these_on_one_card():
    code = f"""
        import pytest, pyquagga

        class OnTheGpu:
            @pytest.hookimpl(tryfirst=True)
            def pytest_runtest_call(self):
                pyquagga.processor_type = "gpu"

        pytest.main([{__file__!r}, "-q", "-m", "not gpu", "-p", "no:cacheprovider"], [OnTheGpu()])
    """
    report = run_python(code, PYQUAGGA_DEVICES="0,0")
    assert report.splitlines()[-1].split()[1].rstrip(",") == "passed", report
    assert "error" not in report.splitlines()[-1], report

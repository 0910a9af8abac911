"""Graphs that span two logical devices. On the GPU they run in a process that maps both onto one GPU."""

import numpy as np
import pytest

from pyquagga import Model
from pyquagga.blocks import (
    AttentionBlock,
    DataBlock,
    DotBlock,
    LastSelectorBlock,
    RowSlicingBlock,
    SequencerBlock,
    SequentialMaxPoolingBlock,
    SequentialSumPoolingBlock,
    SigmoidCeBlock,
    SseBlock,
)
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.learning.steps import SgdStep
from pyquagga.matrix import Matrix
from tests.support import block_cases as cases
from tests.support import reference
from tests.support.cuda_helpers import run_python
from tests.support.helpers import (
    Rig,
    add_gradient,
    assert_close,
    assert_same,
    below,
    constant,
    loss_of,
    matrix,
    rig_for,
    variable,
)
from tests.support.random_graphs import RandomGraph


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


def test_dense_parts_from_both_devices_and_a_sparse_one_are_summed_once():
    W = variable(np.zeros((3, 1)))
    lookup = RowSlicingBlock(W, constant([[2], [2], [0]], "int"), dense=False)
    products = [DotBlock(W, None, constant([[1, 2, 3]]), device) for device in (0, 1)]
    model = Model([lookup, *products])
    for scale in range(1, 5):
        W.fprop()
        model.fprop()
        add_gradient(lookup.output, scale * np.array([[1], [2], [4]]))
        add_gradient(products[0].output, [[10]])
        add_gradient(products[1].output, [[100]])
        model.bprop()
        for _ in range(2):
            assert_same(W.backward_matrix, [[110 + 4 * scale], [220], [330 + 3 * scale]])


@pytest.mark.parametrize("table_device", [0, 1])
def test_a_lookup_is_done_beside_its_table_wherever_the_gradient_goes(table_device):
    rig = Rig()
    W = rig.adopt("W", Connector(Matrix.empty(4, 5, device_id=table_device), 1))
    lookup = RowSlicingBlock(W, rig.matrix("ids", rig.B, rig.T, draw=below(4), dtype="int"), dense=False)
    last, total = LastSelectorBlock(lookup.output), SequentialSumPoolingBlock(lookup.output, 1 - table_device)
    assert lookup.device_id == last.device_id == table_device

    def formula(v):
        steps = v["W"][v["ids"].T]
        return {"last": reference.last_step(steps), "total": reference.sum_pooling(steps)}

    rig.expect([lookup, last, total], formula, last=last.output, total=total.output)
    for T, B in [(4, 3), (4, 3), (4, 3), (2, 2), (4, 3)]:
        rig.check(T=T, B=B)


@pytest.mark.parametrize("form", ["whole", "separate"])
def test_a_sequence_is_pooled_on_both_devices(form):
    rig = rig_for(form)
    x, mask = rig.data("x", 5), rig.mask("binary")
    attention = AttentionBlock(x, rig.weights("u", 5, 1), mask, 1)
    highest = SequentialMaxPoolingBlock(x, 0, mask=mask)
    loss = SseBlock(attention.output, highest.output, 1)

    def formula(v):
        pooled = reference.attention(v["x"], v["u"], v["mask"])["y"]
        return reference.sse(pooled, reference.max_pooling(v["x"], v["mask"]))

    rig.expect([attention, highest, loss], formula, loss=lambda: loss.loss)
    for T, B in [(4, 3), (4, 3), (4, 3), (3, 2), (4, 3)]:
        rig.check(cases.spoil_masked_rows, T=T, B=B)


def test_batches_on_one_device_reach_a_loss_on_the_other():
    scores = np.arange(5.0)
    data = DataBlock({"x": scores, "y": np.zeros(5)}, batch_size=2, shuffle=False, device_id=1)
    model = Model([data, loss := SigmoidCeBlock(data["x"], data["y"], device_id=0)])
    for _ in range(6):
        model.fprop()
        assert_close(loss_of(loss), np.logaddexp(0, scores[data.examples]).mean(), bound="fp32")


@pytest.mark.parametrize("seed", range(100, 112))
def test_random_graphs_across_two_devices(seed):
    RandomGraph(seed, devices=2).check()


def test_clipping_takes_the_norm_over_both_devices():
    parameters = [variable([[0]], device_id=device) for device in (0, 1)]
    step = SgdStep(parameters, FixedValuePolicy(1.0), clip_norm=1.0)
    for parameter, gradient in zip(parameters, (3, 4), strict=True):
        add_gradient(parameter, [[gradient]])
    for _ in range(4):
        step.notify()
    assert_close([p.to_host()[0, 0] for p in parameters], [-2.4, -3.2])


@pytest.mark.gpu
def test_all_of_these_on_one_gpu():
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

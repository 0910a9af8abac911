"""In 'mixed', states and gradients that only products read have no float32 memory, yet can be read."""

import numpy as np
import pytest

import pyquagga
from pyquagga import blocks
from pyquagga.backends import gpu
from pyquagga.backends._arguments import Path
from pyquagga.context import Context
from pyquagga.matrix import Matrix
from tests.emulator.running import (
    H100,
    emulate,
    emulate_operands,
    emulate_per_step,
    emulate_softmax_ce,
    prefer_pipelined,
)
from tests.support import block_cases as cases
from tests.support import reference
from tests.support.helpers import Rig, assert_close, assert_same, host

pytestmark = pytest.mark.parametrize("precision", ["mixed"], indirect=True)


def has_float32(matrix):
    return "memory" in vars(matrix._storage)


def stack(cell, H=6, mask=None, **options):
    """A layer in both directions, another over it, and a dense layer."""
    rig = Rig(T=5, B=7)
    x, flags = rig.data("x", 5), rig.mask(mask)
    ahead, of_ahead = cases.recurrent_layer(rig, cell, x, flags, 5, H, prefix="a")
    back, of_back = cases.recurrent_layer(rig, cell, x, flags, 5, H, prefix="b", reverse=True)
    both = blocks.SequentialHorizontalStackBlock(ahead.h, back.h)
    top, of_top = cases.recurrent_layer(rig, cell, both.output, flags, 2 * H, H, prefix="t", **options)
    dense = rig.apply(blocks.DotBlock, [rig.weights("V", H, 4), None], [top.h], ["output"])

    def formula(v):
        halves = [each(v, v["x"], v.get("mask"))["h"] for each in (of_ahead, of_back)]
        return {"y": of_top(v, reference.concatenate(halves, -1), v.get("mask"))["h"] @ v["V"]}

    rig.sequences = [each._whole for each in (ahead.h, back.h, both.output, top.h)]
    rig.top = top._form.members[0]
    return rig.expect([ahead, back, both, top, dense], formula, y=dense.output)


@pytest.mark.parametrize("H", [14, 16])
@pytest.mark.parametrize("mask", [None, "binary"])
@pytest.mark.parametrize("cell", cases.CELLS)
@pytest.mark.parametrize("kernels", ["own", "persistent", "pipelined", "per-step"])
def test_a_stack_needs_no_float32_at_any_size(precision, backend, monkeypatch, kernels, cell, mask, H):
    if kernels == "persistent" and backend == "cpu":
        emulate(monkeypatch, H100)
    elif kernels == "pipelined":
        prefer_pipelined(monkeypatch, backend)
    elif kernels == "per-step" and backend == "cpu":
        emulate_per_step(monkeypatch)
    elif kernels == "per-step":
        monkeypatch.setattr(gpu, "recurrence_path", lambda *_: Path("per-step", "a test asks for it"))
    rig = stack(cell, H, mask)
    assert (rig.top.path.name == "pipelined") == (kernels == "pipelined" and H % 4 == 0)
    for T, B in [(5, 7), (3, 4), (5, 7), (3, 4), (5, 7)]:  # The later ones are replayed.
        rig.check(T=T, B=B)
    reads_h = rig.top.path.name != "persistent" and (mask is not None or cell == "gru")
    assert [has_float32(each._matrix) for each in rig.sequences] == [reads_h, reads_h, False, reads_h]
    assert not any(has_float32(each.backward_matrix) for each in rig.sequences)
    assert cell != "lstm" or not has_float32(rig.top.c._matrix)


def test_reading_gives_what_the_next_layer_saw_and_changes_no_result(precision):
    rig = stack("lstm")
    first = rig.check(seed=0)
    for _ in range(3):
        h, V = rig.sequences[-1], host(rig.inputs["V"])
        assert_close(host(h) @ V, first["y"], "h", "mixed")
        assert_close(host(h.backward_matrix), rig.upstream["y"] @ V.T, "its gradient", "mixed")
        assert_same(host(rig.sequences[2]), np.concatenate([host(each) for each in rig.sequences[:2]], -1))
        for name, again in rig.check(seed=0).items():
            assert_same(again, first[name], name)


def test_values_outlast_a_change_of_size(precision):
    rig, twin = stack("lstm"), stack("lstm")
    for each in (rig, twin):
        each.check(seed=0)
    rig.resize(T=4, B=2)
    assert_same(host(rig.top.c), host(twin.top.c)[:4, :2])
    assert_same(host(rig.top.h), host(twin.top.h)[:4, :2])


def test_writing_a_part_keeps_the_rest(precision):
    rig, twin = stack("lstm"), stack("lstm")
    for each in (rig, twin):
        each.check(seed=0)
    rig.top.h[1].fill(Context.default(), 7.0)
    expected = host(twin.top.h)
    expected[1] = 7
    assert_same(host(rig.top.h), expected)


def test_a_gradient_is_zero_until_something_adds_to_it(precision):
    rig = stack("lstm")
    rig.check()
    rig.model.fprop()
    assert not host(rig.top.h.backward_matrix).any()


@pytest.mark.parametrize("reader", ["a block", "a carried state", "another library", "a product in fp32"])
def test_whatever_would_notice_gets_float32(precision, reader):
    rig = stack("lstm", carry_state=reader == "a carried state")
    if reader == "a block":
        blocks.NonlinearityBlock(rig.top.h, "relu")
    elif reader == "another library":
        assert rig.top.c._matrix._expose() is not None
    elif reader == "a product in fp32":
        pyquagga.precision = "fp32"
        blocks.DotBlock(rig.inputs["V"], None, rig.top.h)
    rig.forward()
    state = rig.top.c if reader in ("a carried state", "another library") else rig.top.h
    assert state._matrix._in_16_bits() is state._matrix


def test_a_consumer_that_comes_after_a_recording_gets_float32(precision):
    rig = stack("lstm")
    for _ in range(3):
        rig.forward()
    c = rig.top.c.register_usage(0)
    rig.forward()
    assert c._in_16_bits() is c


def test_a_product_into_h_leaves_the_history_alone(precision):
    rig = stack("lstm")
    rig.forward()
    context, history = Context.default(), rig.top._history
    widened = Matrix._kind()._zeros(history.shape, "float", 0)

    def read_history():
        widened._apply(context, "copy", history)
        return host(widened)

    before = read_history()
    assert before.any()
    rig.top.h.assign_dot(context, rig.sequences[0], rig.inputs["aR"][:, :6], precision="mixed")
    assert_same(read_history(), before)


@pytest.mark.parametrize("kernels", ["own", "emulated"])
@pytest.mark.parametrize("classes", [7, 24])
def test_the_gradient_of_scores_needs_no_float32(precision, backend, monkeypatch, kernels, classes):
    if (kernels, backend) == ("emulated", "cpu"):
        emulate_operands(monkeypatch)
        emulate_softmax_ce(monkeypatch)
    rig = Rig(T=5, B=7)
    dense = blocks.DotBlock(
        rig.weights("W", 9, classes), rig.matrix("b", 1, classes), rig.matrix("x", rig.T, rig.B, 9)
    )
    labels = rig.matrix(
        "labels", rig.T, rig.B, 1, dtype="int", draw=lambda rng, shape: rng.integers(classes, size=shape)
    )
    loss = blocks.SoftmaxCeBlock(dense.output, labels, reduction="mean")

    def formula(v):
        scores, truth = v["x"] @ v["W"] + v["b"], np.eye(classes)[host(labels)[..., 0]]
        terms = (reference.log_softmax(scores) * truth).sum()
        return {"objective": terms * (-classes / truth.size)}

    rig.expect([dense, loss], formula)
    for T, B in [(5, 7), (3, 4), (5, 7), (3, 4), (5, 7)]:
        rig.check(T=T, B=B)
    assert not has_float32(dense.output.backward_matrix)

"""The padded or 16-bit copy that a product reads is never stale, whether replayed or not."""

import gc

import numpy as np
import pytest

from pyquagga import Model, cudart
from pyquagga.blocks import DotBlock, SequencerBlock
from pyquagga.context import Context
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.learning.steps import SgdStep
from pyquagga.matrix import CpuMatrix
from tests.support import block_cases as cases
from tests.support.helpers import Rig, add_gradient, assert_close, host, variable


def by_a_step(W):
    step = SgdStep([W], FixedValuePolicy(1.0))

    def write(values):
        W.fprop()
        add_gradient(W, host(W) - values)
        step.notify()

    return write


def by_assign_npa(W):
    return lambda values: W.assign_npa(Context(), values)


def by_a_view(W):
    return lambda values: W[1:].assign_npa(Context(), values[1:])


def by_a_pointer(W):
    if isinstance(W._matrix, CpuMatrix):
        array = W.npa
        return lambda values: np.copyto(array, values)
    pointer = W.data

    def write(values):
        cudart.cuda_memcpy(pointer, values.ctypes.data, values.nbytes, "host_to_device")
        cudart.cuda_device_synchronize()

    return write


@pytest.mark.parametrize("writer", [by_a_step, by_assign_npa, by_a_view, by_a_pointer])
@pytest.mark.parametrize("layer", [cases.dot, lambda rig: cases.recurrent(rig, "rnn")], ids=["W", "R"])
def test_a_changed_weight_is_copied_again(precision, rng, writer, layer):
    rig = layer(Rig())
    rig.check()
    for _ in range(3):
        rig.model.fprop()
    weight = rig.inputs.get("R", rig.inputs["W"])
    write = writer(weight)
    for _ in range(4):
        write(rng.standard_normal(weight.shape, np.float32) / 3)
        for _ in range(2):
            rig.model.fprop()
            rig.check_outputs()


def test_two_models_that_share_a_weight_both_see_it_change(precision, rng):
    W, x = variable(np.zeros((5, 7))), variable(rng.standard_normal((3, 5)))
    models = [Model([DotBlock(W, None, x)]) for _ in range(2)]
    for turn in range(6):
        W.assign_npa(Context(), rng.standard_normal((5, 7), np.float32))
        for model in models[:: 1 if turn % 3 else -1]:
            model.fprop()
            assert_close(model.blocks[0].output, host(x) @ host(W), bound=precision)


def test_a_state_that_is_changed_after_its_layer_ran_is_copied_again(precision):
    class Negator:
        def fprop(self):
            for step in lower.h:
                step.scale(Context.default(), -1)

    rig = Rig()
    lower, formula = cases.recurrent_layer(rig, "lstm", rig.data("x", 5))
    upper = SequencerBlock(DotBlock, [rig.weights("V", 6, 3), None], [lower.h], ["output"])
    blocks = [lower, Negator(), upper]
    rig.expect(blocks, lambda v: {"y": -1 * formula(v, v["x"])["h"] @ v["V"]}, y=upper.output)
    for T, B in [(4, 3), (4, 3), (4, 3), (2, 2), (4, 3)]:
        rig.resize(T=T, B=B)
        rig.forward()
        rig.check_outputs()


@pytest.mark.parametrize("cell", cases.CELLS)
@pytest.mark.parametrize("reverse", [False, True])
def test_a_layer_reads_the_copy_of_h_that_the_layer_below_kept(precision, cell, reverse):
    rig = Rig(B=5)
    lower, first = cases.recurrent_layer(rig, cell, rig.data("x", 7), D=7, H=13, reverse=reverse)
    upper, second = cases.recurrent_layer(rig, cell, lower.h, D=13, H=18, prefix="upper ")
    rig.expect([lower, upper], lambda v: second(v, first(v, v["x"])["h"]), h=upper.h)
    for T, B in [(4, 5), (4, 5), (3, 2), (4, 5)]:
        rig.poison()
        rig.check(T=T, B=B)


def test_changing_h_in_place_leaves_the_layers_own_copy_alone(precision):
    def dR_after_scaling(factor):
        rig = cases.recurrent(Rig(B=3), "lstm", consumed="h")
        rig.check(B=2)
        dot = SequencerBlock(DotBlock, [variable(np.ones((6, 2))), None], [rig.block.h], ["output"])
        rig.model.fprop()
        rig.inputs["R"].fprop()
        add_gradient(rig.block.h, np.ones((4, 2, 6)))
        for step in rig.block.h:
            step.scale(Context.default(), factor)
        dot.fprop()
        assert_close(dot.output, host(rig.block.h) @ np.ones((6, 2)), bound=precision)
        rig.model.bprop()
        return host(rig.inputs["R"].backward_matrix)

    assert_close(dR_after_scaling(2), dR_after_scaling(1))


def test_a_copy_goes_with_its_view(backend):
    W, out = variable(np.ones((4, 4))), variable(np.zeros((4, 2)))
    for _ in range(5):
        out.assign_dot(Context.default(), W, W[:, ::2])
        gc.collect()
    assert len(W._matrix._storage.fresh_copies._value) == 1


def test_an_element_put_into_a_blocks_list_is_used(backend):
    W = variable([[1.0]])
    xs = SequencerBlock(DotBlock, [W, None], [[variable([[1.0]]), variable([[2.0]])]], ["output"])
    xs.fprop()
    xs.output.elements[0] = variable([[9.0]])
    second = SequencerBlock(DotBlock, [W, None], [xs.output], ["output"])
    second.fprop()
    assert_close(second.output, np.array([[[9.0]], [[2.0]]]))

"""A user's cell, composed of other blocks."""

import numpy as np
import pytest

import pyquagga
from pyquagga import Model
from pyquagga.blocks import (
    CompositeBlock,
    DotBlock,
    DropoutBlock,
    NonlinearityBlock,
    ParameterContainer,
    SequencerBlock,
)
from pyquagga.blocks._core.block import is_capturable
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix
from pyquagga.utils import List
from pyquagga.utils.initializers import Constant
from tests.support import block_cases as cases
from tests.support import reference
from tests.support.helpers import FLOATS, Rig, assert_close, assert_same, host, variable


class Tanh(CompositeBlock):
    def __init__(self, x):
        self.part = NonlinearityBlock(x, "tanh")
        self.output = self.part.output


class Doubler(CompositeBlock):
    """Written by hand."""

    def __init__(self, x):
        self.x, self.dL_dx = x.register_usage(0, 0)
        self.output = Connector(Matrix.empty_like(x), 0)
        self.passes = 0

    def fprop(self):
        self.passes += 1
        self.x.scale(Context.default(), 2, self.output)
        self.output.fprop()

    def bprop(self):
        self.dL_dx.add_scaled(Context.default(), 2, self.output.backward_matrix)


class CapturableDoubler(Doubler):
    capturable = True


class TwoDropouts(CompositeBlock):
    def __init__(self, x):
        self.first, self.second = DropoutBlock(0.5, x).output, DropoutBlock(0.5, x).output


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("mask", [None, "fractional"])
@pytest.mark.parametrize(("form", "options"), [("step", {}), ("whole", {}), ("whole", {"reverse": True})])
def test_a_cell_alone_and_over_a_sequence_that_shrinks_and_regrows(backend, dtype, mask, form, options):
    rig = cases.own_cell(Rig(form, dtype), mask=mask, **options)
    assert is_capturable(rig.block)
    rig.check(shared=True)
    for T, B in [(2, 2), (4, 1), (1, 3), (0, 3), (4, 0), (4, 3)]:
        rig.poison()
        rig.check(T=T, B=B)


def test_a_cell_in_every_precision_gives_the_same_bits_replayed(precision):
    rig = cases.own_cell(Rig(), mask="binary")
    pyquagga.replay = False
    eager = rig.check(seed=5, T=3, B=2)
    pyquagga.replay = True
    for _ in range(4):
        replayed = rig.check(seed=5)
    for name, array in eager.items():
        assert_same(replayed[name], array, name)


def test_a_cell_runs_on_the_device_of_its_sequencer():
    rig = cases.own_cell(Rig(), device_id=1)
    rig.check()
    assert {step.device_id for step in rig.block.blocks} == {1} == set(rig.block.h.device_id)


def test_state_is_carried_from_batch_to_batch(backend):
    rig = cases.own_cell(Rig(), carry_state=True)
    last = rig.check()["y"][-1]
    for T in (4, 2, 4, 4):
        rig.resize(T=T)
        values = {name: reference.Value(array) for name, array in rig.forward().items()}
        expected = reference.minimal_gated_unit(**values | {"h": reference.Value(last)})
        assert_close(rig.block.h, expected)
        last = host(rig.block.h)[-1]
    rig.block.reset_state()
    rig.check()


@pytest.mark.parametrize(("middle", "replayed"), [(Doubler, False), (CapturableDoubler, True)])
def test_parts_nest_and_the_whole_is_replayed_only_if_they_all_are(backend, middle, replayed):
    class Outer(Tanh):
        def __init__(self, x):
            self.middle = middle(Tanh(x).output)
            super().__init__(self.middle.output)

    rig = Rig()
    block = rig.apply(Outer, [], [rig.data("x", 5)], ["output"])
    rig.expect([block], lambda v: {"y": reference.tanh(2 * reference.tanh(v["x"]))}, y=block.output)
    for _ in range(8):
        rig.check()
    passes = block.blocks[0].middle.passes
    assert passes < 4 if replayed else passes == 8


def test_only_overriding_a_pass_or_saying_so_stops_replay(backend):
    def capturable(base, **body):
        return is_capturable(type("Cell", (base,), body)(variable([[1]])))

    assert capturable(Tanh)
    assert capturable(Tanh, bprop=lambda self: None, capturable=True)
    assert not capturable(Tanh, bprop=lambda self: None)
    assert not capturable(Tanh, fprop=lambda self: None)
    assert not capturable(type("Eager", (Tanh,), {"capturable": False}))
    assert not capturable(CapturableDoubler)
    block = Tanh(variable([[1]]))
    block.part.fprop = lambda: None
    assert not is_capturable(block)


def test_a_sequencer_and_parameters_can_be_parts(backend):
    class Layer(CompositeBlock):
        def __init__(self, xs):
            self.p = ParameterContainer(W={"init": Constant(1, 1, 3)})
            self.output = SequencerBlock(DotBlock, [self.p["W"], None], [xs], ["output"]).output

    model = Model([layer := Layer(List([variable([[1]]), variable([[4]])]))])
    for _ in range(4):
        model.fprop()
        for step in layer.output:
            step.backward_matrix.fill(Context(), 1)
        model.bprop()
        assert_same(layer.output, [[[3]], [[12]]])
        assert_same(layer.p["W"].backward_matrix, [[5]])
    assert list(model.state_dict()) == ["blocks.0.blocks.0.W"]


def test_a_cell_that_fails_to_build_leaves_no_parts_to_another(backend):
    class Broken(CompositeBlock):
        def __init__(self, x):
            Tanh(x)
            raise KeyError("the user's own")

    class Forgiving(Tanh):
        def __init__(self, x):
            with pytest.raises(KeyError, match="the user's own"):
                Broken(x)
            super().__init__(x)

    assert cases.launches(Forgiving(variable([[1]])).fprop) == {"elementwise": 1}


def dropouts():
    """A model of two cells alone and two over three steps, and a function that draws all their masks."""
    x = variable(np.ones((8, 8)))
    layers = [SequencerBlock(TwoDropouts, [], [[x] * 3]) for _ in range(2)]
    alone = [TwoDropouts(x), TwoDropouts(x)]
    model, cells = Model([*alone, *layers]), [*alone, *layers[0].blocks, *layers[1].blocks]

    def draw():
        model.fprop()
        return [host(output) for cell in cells for output in (cell.first, cell.second)]

    return model, draw


def test_dropout_differs_between_parts_steps_cells_and_passes_and_follows_the_mode(backend):
    model, draw = dropouts()
    assert len({mask.tobytes() for _ in range(4) for mask in draw()}) == 4 * 16
    model.set_testing_mode()
    assert_same(draw(), np.full((16, 8, 8), 0.5))
    model.set_training_mode()
    assert set(np.ravel(draw())) == {0, 1}


def test_dropout_differs_between_parts_without_a_model(backend):
    cell = TwoDropouts(variable(np.ones((8, 8))))
    cell.fprop()
    assert (host(cell.first) != host(cell.second)).any()


def test_dropout_resumes_from_a_saved_state(backend):
    (model, draw), (resumed, draw_resumed) = dropouts(), dropouts()
    for _ in range(3):
        draw()
    resumed.load_state_dict(model.state_dict())
    assert_same(draw_resumed(), draw())

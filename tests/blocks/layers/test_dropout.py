import numpy as np
import pytest

from pyquagga import Model
from pyquagga.blocks import DropoutBlock
from pyquagga.utils import List
from tests.support import block_cases as cases
from tests.support.helpers import Rig, add_gradient, assert_close, assert_same, host, variable


def draw(block):
    block.fprop()
    return host(block.output)


def test_the_share_dropped_is_the_probability_and_every_pass_differs(backend):
    model = Model([block := DropoutBlock(0.3, variable(np.ones((200, 100))))])
    masks = []
    for _ in range(4):
        model.fprop()
        masks.append(host(block.output))
    assert np.abs(np.mean(masks, (1, 2)) - 0.7).max() < 0.015  # 4.6 standard deviations
    assert np.abs(np.corrcoef(np.reshape(masks, (4, -1))) - np.eye(4)).max() < 0.03


def test_a_seed_fixes_the_masks_but_blocks_of_one_model_differ(backend):
    x = variable(np.ones((8, 8)))
    assert_same(draw(DropoutBlock(0.5, x, 1)), draw(DropoutBlock(0.5, x, 1)))
    assert (draw(DropoutBlock(0.5, x, 1)) != draw(DropoutBlock(0.5, x, 2))).any()
    model = Model([DropoutBlock(0.5, x) for _ in range(3)])
    assert len({draw(block).tobytes() for block in model.blocks}) == 3


@pytest.mark.parametrize("form", ["whole", "unrolled"])
def test_steps_draw_different_masks_and_follow_the_mode(backend, form):
    block = Rig(form).apply(DropoutBlock, [0.5], [List([variable(np.ones((8, 8)))] * 3)], ["output"])
    assert len({step.tobytes() for step in draw(block)}) == 3
    block.set_testing_mode()
    assert_same(draw(block), np.full((3, 8, 8), 0.5))
    block.set_training_mode()
    assert set(draw(block).ravel()) == {0, 1}


@pytest.mark.parametrize(
    ("p", "inverted", "training", "factor"),
    [
        (0, False, True, 1),
        (1, False, True, 0),
        (1, True, True, 0),
        (0.25, False, False, 0.75),
        (0.25, True, False, 1),
    ],
)
def test_the_gradient_passes_where_the_input_is_zero_and_in_testing(backend, p, inverted, training, factor):
    x = variable([[0, 2]])
    block = DropoutBlock(p, x, inverted=inverted)
    block.training_mode = training
    assert_same(draw(block), [[0, 2 * factor]])
    add_gradient(block.output, [[1, 1]])
    block.bprop()
    assert_close(x.backward_matrix, [[factor, factor]])


def test_inverted_dropout_rescales_in_training(backend):
    cases.dropout(Rig(), inverted=True).check()


def test_a_new_probability_reaches_a_replayed_pass(backend):
    model = Model([block := DropoutBlock(0.5, variable(np.ones((8, 8))))])
    for _ in range(3):
        model.fprop()
    block.dropout_prob = 1.0
    model.fprop()
    assert not host(block.output).any()


@pytest.mark.parametrize("p", [-0.1, 1.5, np.nan])
def test_a_probability_outside_the_unit_interval_is_refused(backend, p):
    with pytest.raises(ValueError, match="between 0 and 1"):
        DropoutBlock(p, variable([[1]]))


class Wrapper:
    def __init__(self, part):
        self.part, self.fprop = part, part.fprop


@pytest.mark.parametrize("wrap", [lambda block: Model([block]), Wrapper])
def test_blocks_inside_others_draw_different_masks_and_are_saved(backend, wrap):
    parts = [DropoutBlock(0.5, variable(np.ones((8, 8)))) for _ in range(2)]
    model = Model(map(wrap, parts))
    model.fprop()
    assert not np.array_equal(*(host(part.output) for part in parts))
    assert [draws.item() for draws in model.state_dict().values()] == [1, 1]

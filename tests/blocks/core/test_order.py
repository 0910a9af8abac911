"""A Model refuses blocks in the wrong order, and no program that works."""

import pytest

from pyquagga import Model, blocks
from pyquagga.blocks import ArgmaxBlock, CompositeBlock, NonlinearityBlock, RowSlicingBlock, SequencerBlock
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix
from pyquagga.utils import List, NoGradientWrapper
from tests.support.helpers import assert_same, constant, matrix, subclass, variable


def relu(x, **options):
    return NonlinearityBlock(x, "relu", **options)


def relus(xs, block_class=NonlinearityBlock):
    return SequencerBlock(block_class, [], [xs], ["output"], nonlinearity="relu")


def steps():
    return List([variable([[1, 2]]) for _ in range(2)])


class Copier:
    def __init__(self, x):
        self.x, self.output = x.register_usage(0), Connector(Matrix.empty_like(x), 0)

    def fprop(self):
        self.output.assign(Context(), self.x)


class ConnectorCopier(Copier):
    def __init__(self, x):
        self.x, self.output = x, Connector(Matrix.empty_like(x), 0)


class Twice(CompositeBlock):
    def __init__(self, x):
        self.output = relu(relu(x).output).output


class CompositeCopier(Copier, CompositeBlock):
    def __init__(self, x):
        super().__init__(x)


class Cell:
    def __init__(self, x):
        self.x, self.h = x.register_usage(0), Connector(Matrix.empty_like(x), 0)

    def fprop(self):
        self.h.assign(Context(), self.x)


class Penalty:
    """A loss, which has no output."""

    def __init__(self, x):
        self.x, self.dL_dx = x.register_usage(0, 0)

    def fprop(self):
        self.loss = self.x.to_host().sum()

    def bprop(self):
        self.dL_dx.add(Context(), matrix([[1, 1]]))


def with_output(block, name="output"):
    output = getattr(block, name)
    return block, output[1] if isinstance(output, List) else output


def step_by_step_probs():
    loss = SequencerBlock(blocks.SoftmaxCeBlock, [], [steps(), steps()])
    return loss, loss.blocks[1].probs


def nested_model():
    block = relu(variable([[1, 2]]))
    return Model([block]), block.output


MAKERS = {
    "built-in": lambda: with_output(relu(variable([[1, 2]]))),
    "sequencer": lambda: with_output(relus(steps())),
    "unrolled": lambda: with_output(relus(steps(), subclass(NonlinearityBlock))),
    "hand-written cell": lambda: with_output(SequencerBlock(Cell, [], [steps()], ["h"]), "h"),
    "composite": lambda: with_output(Twice(variable([[1, 2]]))),
    "hand-written composite": lambda: with_output(CompositeCopier(variable([[1, 2]]))),
    "hand-written": lambda: with_output(Copier(variable([[1, 2]]))),
    "attention's weights": lambda: with_output(blocks.AttentionBlock(steps(), variable([[1], [1]])), "a"),
    "probs": lambda: with_output(blocks.SoftmaxCeBlock(*steps()), "probs"),
    "sequenced probs": lambda: with_output(
        SequencerBlock(blocks.SoftmaxCeBlock, [], [steps(), steps()], ["probs"]), "probs"
    ),
    "probs of a step": step_by_step_probs,
    "data": lambda: (data := blocks.DataBlock({"x": [[1.0, 2.0]]}, batch_size=1), data["x"]),
    "model": nested_model,
}
CONSUMERS = {
    "built-in": relu,
    "on another device": lambda x: relu(x, device_id=1),
    "of a view": lambda x: relu(x[:, 1]),
    "wrapped": lambda x: relu(NoGradientWrapper(x)),
    "behind a NoGradientBlock": lambda x: relu(blocks.NoGradientBlock(x).output),
    "sequencer": lambda x: relus([variable([[1, 2]]), x]),
    "unrolled": lambda x: relus([x], subclass(NonlinearityBlock)),
    "padding": lambda x: SequencerBlock(blocks.AddBlock, [], [steps()], ["output"], ["output"], [x]),
    "pooling": lambda x: blocks.SequentialSumPoolingBlock([variable([[1, 2]]), x]),
    "table": lambda x: RowSlicingBlock(x, constant([[0]], "int"), dense=False),
    "mask": lambda x: blocks.LastSelectorBlock(steps(), mask=x),
    "regularization": lambda x: blocks.L2RegularizationBlock(x, 1),
    "composite": Twice,
    "hand-written composite": CompositeCopier,
    "hand-written": Copier,
    "hand-written and wrapped": lambda x: ConnectorCopier(NoGradientWrapper(x)),
    "hand-written loss": Penalty,
    "model": lambda x: Model([relu(x)]),
}


@pytest.mark.parametrize(
    ("made_by", "used_by"),
    dict.fromkeys(
        [(name, "built-in") for name in MAKERS]
        + [(maker, name) for maker in ("built-in", "hand-written") for name in CONSUMERS]
    ),
)
def test_a_consumer_before_its_maker_is_refused_with_both_names(made_by, used_by):
    maker, output = MAKERS[made_by]()
    consumer = CONSUMERS[used_by](output)
    Model([maker, consumer])
    names = [type(block).__name__ for block in (consumer, maker)]
    with pytest.raises(
        ValueError, match=f"{names[0]} at position 0 uses the output of {names[1]} at position 2"
    ):
        Model([consumer, relu(variable([[1]])), maker])


def test_a_sequence_in_one_buffer_is_followed_to_its_maker():
    layer = relus(steps())
    with pytest.raises(ValueError, match=r"LastSelectorBlock at position 0 .* SequencerBlock at position 1"):
        Model([blocks.LastSelectorBlock(layer.output), layer])


def test_a_parameter_that_two_blocks_share_does_not_hide_their_order():
    parameters = blocks.ParameterContainer(W={"init": lambda: [[1.0]]})
    first = Copier(variable([[1]]))
    second = Copier(first.output)
    first.W = second.W = parameters["W"]
    with pytest.raises(ValueError, match=r"Copier at position 1 .* Copier at position 2"):
        Model([parameters, second, first])


class Feedback:
    """Hands a prediction to the next pass."""

    def __init__(self, target, source, name):
        setattr(self, name, target)
        self._name, self.source = name, source

    def fprop(self):
        source = self.source["ids"] if isinstance(self.source, dict) else self.source
        ids = source() if callable(source) else getattr(source, "output", source).to_host()
        getattr(self, self._name).assign_npa(Context(), ids)

    def bprop(self):
        """There is no gradient."""


@pytest.mark.parametrize("name", ["output", "ids"])
@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize(
    "hold",
    [lambda b: b.output, lambda b: b, lambda b: b.output.to_host, lambda b: {"ids": b.output}],
    ids=["connector", "block", "method", "dict"],
)
def test_feedback_for_generation_may_come_first_or_last(name, first, hold):
    ids = constant([[0]], "int")
    lookup = RowSlicingBlock(constant([[0, 1, 0], [0, 0, 1], [1, 0, 0]]), ids)
    argmax = ArgmaxBlock(lookup.output, 1)
    feedback = Feedback(ids, hold(argmax), name)
    model = Model([feedback, lookup, argmax] if first else [lookup, argmax, feedback])
    for expected in (1, 2, 0, 1):
        model.fprop()
        assert_same(argmax.output, [[expected]])


@pytest.mark.parametrize("given", [False, True])
def test_a_block_that_carries_a_cells_state_may_come_before_it(given):
    one = constant([[1]])
    cell = blocks.RnnBlock(one, one, None, None, one, None, constant([[0]]) if given else None)
    model = Model([Feedback(cell.prev_h, cell.h, "state"), cell])
    for _ in range(2):
        model.fprop()
    assert cell.h.to_host() == pytest.approx(0.942681)  # tanh(1 + tanh(1))


@pytest.mark.parametrize("position", range(3))
def test_parameters_may_be_shared_and_their_container_be_anywhere(position):
    parameters = blocks.ParameterContainer(W={"init": lambda: [[2.0]]})
    first = blocks.DotBlock(parameters["W"], None, parameters["W"])
    second = blocks.DotBlock(parameters["W"], None, first.output)
    order = [first, second]
    order.insert(position, parameters)
    Model(order).fprop()
    assert_same(second.output, [[8]])


def test_blocks_may_belong_to_another_model_or_come_twice():
    first = relu(variable([[1, -2]]))
    second = relu(first.output)
    Model([first]).fprop()
    Model([second]).fprop()
    Model([first, second, first]).fprop()
    assert_same(second.output, [[1, 0]])


def test_a_no_gradient_block_may_be_anywhere():
    first = relu(variable([[1, -2]]))
    stop = blocks.NoGradientBlock(first.output)
    second = relu(stop.output)
    for order in ([stop, first, second], [first, second, stop]):
        Model(order).fprop()
        assert_same(second.output, [[1, 0]])


class Probe:
    """Its output is its input, whose gradient it watches."""

    def __init__(self, x):
        _, self.dL_dx = x.register_usage(0, 0)
        self.output = x

    def fprop(self):
        """There is nothing to compute."""


class Identity(CompositeBlock):
    def __init__(self, x):
        self.output = x


@pytest.mark.parametrize("kind", [Probe, Identity])
def test_a_block_that_passes_its_input_on_is_not_its_maker(kind):
    x = variable([[1, -2]])
    Model([block := relu(x), kind(x)]).fprop()
    Model([later := relus(xs := steps()), SequencerBlock(kind, [], [xs], ["output"])]).fprop()
    assert_same(block.output, [[1, 0]])
    assert_same(later.output, xs)


def test_a_block_that_only_watches_may_come_before_what_it_watches():
    class Watcher:
        def __init__(self, x, method):
            self.x = x
            setattr(self, method, lambda: seen.append(x.to_host().item()))

    block, seen = relu(variable([[3]])), []
    model = Model([Watcher(block.output, "fprop"), Watcher(block.output, "bprop"), block])
    model.fprop()
    model.bprop()
    assert seen == [0, 3]


def test_the_check_can_be_turned_off():
    first = relu(constant([[1, -2]]))
    second = relu(first.output)
    model = Model([second, first], check_order=False)
    model.fprop()
    assert_same(second.output, [[0, 0]])
    model.fprop()
    assert_same(second.output, [[1, 0]])

"""GradientBlock against PyTorch's ``autograd.grad(create_graph=True)``, and against finite differences."""

from functools import partial

import numpy as np
import pytest

from pyquagga import Model, blocks
from pyquagga.blocks import AddBlock, DotBlock, GradientBlock, MultiplyBlock, NonlinearityBlock, SseBlock
from pyquagga.blocks._layers.nonlinearity import OPTIONS
from pyquagga.context import Context
from pyquagga.testing import check_double_backward
from pyquagga.utils import List, NoGradientWrapper
from tests.support.helpers import (
    NUMPY,
    add_gradient,
    assert_close,
    assert_same,
    constant,
    gradient_of,
    matrix,
    subclass,
    variable,
)

torch = pytest.importorskip("torch")
F = torch.nn.functional


def chain(first, *names, **options):
    def build(*inputs):
        made = [first(*inputs)]
        for name in names:
            made.append(NonlinearityBlock(made[-1].output, name, **options))
        return made

    return build


def pointwise(name, theirs, **options):
    return partial(NonlinearityBlock, nonlinearity=name, **options), theirs, [(3, 4)]


def positive_root(x):
    return chain(partial(NonlinearityBlock, nonlinearity="softplus"), "sqrt")(x)


def resting_rrelu(x):
    block = NonlinearityBlock(x, "rrelu")
    block.set_testing_mode()
    return block


def residual(W, x):
    made = chain(DotBlock, "tanh")(W, None, x)
    made += chain(DotBlock, "sigmoid")(W, None, made[-1].output)
    made.append(MultiplyBlock(made[-1].output, x, NoGradientWrapper(x)))
    return [*made, AddBlock(made[-1].output, made[1].output, x)]


def fitted(W, x, y, **options):
    made = chain(DotBlock, "tanh")(W, None, x)
    return [*made, SseBlock(made[-1].output, y, **options)]


def local(W, b, x):
    y = torch.einsum("nkl,lok->nol", F.unfold(x, 2), W.flatten(0, 1).flatten(2))
    return y.unflatten(2, b.shape[1:]) + b


WEIGHTS = np.array([[1], [0], [0.5]])
FITTED = [(2, 2), (3, 2), (3, 2)]

# Our blocks, the same in PyTorch, and the shapes of the inputs.
CASES = {
    **{name: pointwise(name, getattr(torch, name)) for name in ("tanh", "sigmoid", "relu", "abs", "square")},
    **{
        name: pointwise(name, getattr(F, name))
        for name in ("logsigmoid", "hardtanh", "relu6", "leaky_relu", "softshrink")
    },
    "threshold": pointwise("threshold", lambda x: F.threshold(x, 0.5, 2), threshold=0.5, value=2),
    "elu": pointwise("elu", lambda x: F.elu(x, 0.7), alpha=0.7),
    "softplus": pointwise("softplus", lambda x: F.softplus(x, 2, 1), beta=2, threshold=1),
    "scale": pointwise("scale", lambda x: -3 * x, factor=-3),
    "sqrt": (positive_root, lambda x: F.softplus(x).sqrt(), [(3, 4)]),
    "rrelu": (resting_rrelu, F.rrelu, [(3, 4)]),
    "in place": (
        chain(DotBlock, "relu6", inplace=True),
        lambda W, b, x: F.relu6(x @ W + b),
        [(3, 2), (2,), (4, 3)],
    ),
    "dot": (DotBlock, lambda W, b, x: x @ W + b, [(3, 2), (1, 2), (4, 3)]),
    "dot without bias": (DotBlock, lambda W, b, x: x @ W, [(3, 2), None, (2, 2, 3)]),
    "squared dot": (chain(DotBlock, "square"), lambda W, b, x: (x @ W + b) ** 2, [(3, 2), (2,), (4, 3)]),
    "dot with itself": (lambda x: DotBlock(x, None, x), lambda x: x @ x, [(3, 3)]),
    "convolution": (
        partial(blocks.ConvolutionBlock, stride=(2, 1), padding=1),
        lambda W, b, x: F.conv2d(x, W, b, (2, 1), 1),
        [(2, 2, 2, 2), (2,), (2, 2, 3, 2)],
    ),
    "squared convolution without bias": (
        chain(partial(blocks.ConvolutionBlock, dilation=2), "square"),
        lambda W, b, x: F.conv3d(x, W, dilation=2) ** 2,
        [(2, 1, 2, 1, 1), None, (1, 4, 2, 1)],
    ),
    "temporal convolution": (
        chain(partial(blocks.ConvolutionBlock, channels_last=True), "square"),
        lambda W, b, x: F.conv1d(x.mT, W, b).mT ** 2,
        [(3, 2, 2), (3,), (2, 4, 2)],
    ),
    "transposed convolution": (
        chain(partial(blocks.TransposedConvolutionBlock, stride=2, output_padding=1), "square"),
        lambda W, b, x: F.conv_transpose1d(x, W, b, 2, output_padding=1) ** 2,
        [(2, 3, 2), (3,), (2, 2, 3)],
    ),
    "locally connected": (
        chain(blocks.LocallyConnectedBlock, "square"),
        lambda W, b, x: local(W, b, x) ** 2,
        [(2, 1, 2, 1, 2, 2), (2, 2, 1), (2, 1, 3, 2)],
    ),
    "reshape": (
        chain(partial(blocks.ReshapeBlock, shape=(-1, 2)), "tanh"),
        lambda x: x.reshape(-1, 2).tanh(),
        [(3, 4)],
    ),
    "add": (
        chain(partial(AddBlock, weights=[1, -2, 3], constant=1), "square"),
        lambda x, r, c: (x - 2 * r + 3 * c + 1) ** 2,
        [(3, 2), (2,), (3, 1)],
    ),
    "multiply": (
        lambda x, r, c: MultiplyBlock(x, r, c, x),
        lambda x, r, c: x * r * c * x,
        [(3, 2), (1, 2), (3, 1)],
    ),
    "shared and stopped": (
        residual,
        lambda W, x: ((x @ W).tanh() @ W).sigmoid() * x * x.detach() + (x @ W).tanh() + x,
        [(2, 2), (3, 2)],
    ),
    "squared error": (fitted, lambda W, x, y: ((x @ W).tanh() - y).square().sum() / 3, FITTED),
    "mean squared error, paired in flat order": (
        partial(fitted, reduction="mean"),
        lambda W, x, y: F.mse_loss((x @ W).tanh().ravel(), y),
        [*FITTED[:2], (6,)],
    ),
    "masked squared error": (
        lambda *inputs: fitted(*inputs, mask=constant(WEIGHTS), reduction="mean"),
        lambda W, x, y: (((x @ W).tanh() - y).square() * torch.tensor(WEIGHTS)).sum() / (2 * WEIGHTS.sum()),
        FITTED,
    ),
}


def drawn(rng, shapes):
    return [shape and rng.standard_normal(shape) for shape in shapes]


def present(values):
    return [each for each in values if each is not None]


def peer(formula, arrays, y_grad, grad_grads):
    """The gradients, and those of their weighted sum by the inputs and by y_grad."""
    inputs = [None if array is None else torch.tensor(array, requires_grad=True) for array in arrays]
    seeds = [] if y_grad is None else [torch.tensor(y_grad, requires_grad=True)]
    first = torch.autograd.grad(formula(*inputs), present(inputs), seeds or None, create_graph=True)
    total = sum((dx * torch.tensor(gg)).sum() for dx, gg in zip(first, grad_grads, strict=True))
    second = torch.autograd.grad(total, present(inputs) + seeds, materialize_grads=True)
    return [each.detach().clone().numpy() for each in (*first, *second)]


class Graph:
    def __init__(self, build, arrays, dtype):
        self.inputs = [None if array is None else variable(array, dtype) for array in arrays]
        made = build(*self.inputs)
        made = made if isinstance(made, list) else [made]
        if isinstance(made[-1], SseBlock):
            self.y_grad, y = None, made.pop()
        else:
            y = made[-1].output
            self.y_grad = variable(np.zeros(y.shape), dtype)
        self.gradient = GradientBlock(made, y, present(self.inputs), self.y_grad)
        self.model = Model([*made, self.gradient])

    def check(self, rng, formula, bound=None):
        given = [*self.inputs, self.y_grad]
        *arrays, y_grad = values = drawn(rng, [each and each.shape for each in given])
        for connector, array in zip(present(given), present(values), strict=True):
            connector.assign_npa(Context.default(), array.astype(NUMPY[connector.dtype]))
            connector.fprop()
        self.model.fprop()
        grad_grads = drawn(rng, [each.shape for each in self.gradient.outputs])
        for output, weights in zip(self.gradient.outputs, grad_grads, strict=True):
            add_gradient(output, weights)
        self.model.bprop()
        ours = [*self.gradient.outputs, *map(gradient_of, present(given))]
        for i, pair in enumerate(zip(ours, peer(formula, arrays, y_grad, grad_grads), strict=True)):
            assert_close(*pair, f"result {i}", bound)


def test_every_pointwise_function_has_a_case():
    assert OPTIONS.keys() <= CASES.keys()


@pytest.mark.parametrize("dtype", ["float", "float64"])
@pytest.mark.parametrize(("build", "formula", "shapes"), CASES.values(), ids=CASES)
def test_both_orders_match_pytorch_eagerly_and_replayed(backend, rng, build, formula, shapes, dtype):
    graph = Graph(build, drawn(rng, shapes), dtype)
    for _ in range(3):
        graph.check(rng, formula)


@pytest.mark.parametrize("name", ["squared dot", "temporal convolution", "transposed convolution"])
def test_in_every_precision_while_the_batch_shrinks_and_regrows(precision, rng, name):
    build, formula, shapes = CASES[name]
    graph = Graph(build, drawn(rng, [*shapes[:2], (5, *shapes[2][1:])]), "float")
    for rows in (5, 2, 2, 2, 5):
        for each in (graph.inputs[2], graph.y_grad):
            each._matrix._sizes[0][:] = rows
        graph.check(rng, formula, precision)


@pytest.mark.parametrize("name", [name for name in CASES if name != "shared and stopped"])
def test_the_checker_accepts_them(rng, name):
    build, formula, shapes = CASES[name]
    arrays = drawn(rng, shapes)
    y = formula(*(None if array is None else torch.tensor(array) for array in arrays))
    y_grad = rng.standard_normal(y.shape) if y.ndim else None
    check_double_backward(build, arrays, y_grad, drawn(rng, shapes), eps=1e-5)


def test_random_slopes_are_those_of_the_forward_pass(backend):
    x = constant(np.full((4, 5), -2))
    block = NonlinearityBlock(x, "rrelu")
    gradient = GradientBlock([block], block.output, x)
    Model([block, gradient]).fprop()
    assert_close(gradient.output, block.output.to_host() / -2)


def test_inputs_need_no_gradient_of_their_own_and_may_lie_inside_the_graph(backend):
    x, W = matrix([[1, 2]]), variable([[3], [4]])
    made = chain(DotBlock, "square")(W, None, x)
    gradient = GradientBlock(made, made[-1].output, [x, made[0].output, made[-1].output])
    Model([*made, gradient]).fprop()
    for output, expected in zip(gradient.outputs, ([[66, 88]], [[22]], [[1]]), strict=True):
        assert_same(output, expected)


def test_other_blocks_may_lie_before_x_after_y_and_beside_the_path(backend):
    table, W = variable([[1, 2], [3, 4]]), variable([[1, 1], [0, 1]])
    lookup, gate = (
        blocks.RowSlicingBlock(table, constant([[1]], "int")),
        blocks.SoftmaxBlock(variable([[0, 0]])),
    )
    dot = DotBlock(W, None, lookup.output)
    product = MultiplyBlock(dot.output, gate.output)
    made = [lookup, gate, dot, product, blocks.SoftmaxBlock(product.output)]
    gradient = GradientBlock(made, product.output, lookup.output)
    Model([*made, gradient]).fprop()
    assert_same(gradient.output, [[1, 0.5]])


class HandWritten:
    def __init__(self, x):
        self.x, self.output = x, variable(x.to_host())

    def fprop(self):
        """Never run."""


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("SoftmaxBlock", blocks.SoftmaxBlock),
        ("DropoutBlock", partial(blocks.DropoutBlock, 0.5)),
        ("GradientClipBlock", partial(blocks.GradientClipBlock, a=1)),
        ("AddBlock", subclass(AddBlock)),
        ("HandWritten", HandWritten),
    ],
)
@pytest.mark.parametrize("of_loss", [False, True])
def test_a_block_without_a_second_order_is_refused_by_name_even_beside_a_path_with_one(name, make, of_loss):
    x = variable([[1, 2]])
    first = NonlinearityBlock(x, "tanh")
    other = make(first.output)
    last = AddBlock(other.output, x)
    y = SseBlock(last.output, constant([[0, 0]])) if of_loss else last.output
    with pytest.raises(ValueError, match=f"GradientBlock: {name} has no second-order gradient"):
        GradientBlock([first, other, last], y, x)


def test_there_is_no_third_order():
    x = variable([[1, 2]])
    block = NonlinearityBlock(x, "tanh")
    gradient = GradientBlock([block], block.output, x)
    with pytest.raises(ValueError, match="another GradientBlock has no second-order gradient"):
        GradientBlock([block, gradient], gradient.output, x)


def test_mistakes_in_the_call_are_named():
    x, unused = variable([[1, 2]]), variable([[1]])
    block = NonlinearityBlock(x, "tanh")
    with pytest.raises(ValueError, match=r"y does not depend on x\[1\]"):
        GradientBlock([block], block.output, [x, unused])
    with pytest.raises(ValueError, match=r"y_grad must have shape \(1, 2\) and dtype 'float', not \(1, 1\)"):
        GradientBlock([block], block.output, x, unused)
    with pytest.raises(ValueError, match="SoftmaxCeBlock has no second-order gradient"):
        GradientBlock([], blocks.SoftmaxCeBlock(x, constant([[0]], "int")), x)
    with pytest.raises(ValueError, match="a loss takes no y_grad"):
        GradientBlock([], SseBlock(x, x), x, unused)
    with pytest.raises(TypeError, match="x must be a Connector or a list of them"):
        GradientBlock([block], block.output, np.ones((1, 2)))
    with pytest.raises(ValueError, match="GradientBlock at position 0 uses the output of NonlinearityBlock"):
        Model([GradientBlock([block], block.output, x), block])


def test_a_step_of_x_is_not_taken_for_a_constant():
    x = variable(np.ones((2, 1, 3)))
    block = MultiplyBlock(x, List._of_steps(x)[0])
    with pytest.raises(ValueError, match="mixes a whole sequence with one of its steps"):
        GradientBlock([block], block.output, x)

"""The convolutions against PyTorch in float64."""

import numpy as np
import pytest

import pyquagga
from pyquagga._ops import convolution as _convolution
from pyquagga._ops import implicit_convolution
from pyquagga.blocks import ConvolutionBlock, LocallyConnectedBlock, TransposedConvolutionBlock
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix, ShapeElement
from tests.support.helpers import Rig, add_gradient, assert_close, assert_same, gradient_of, matrix, variable
from tests.support.reference import Value

torch = pytest.importorskip("torch")
F = torch.nn.functional


def convolution(W, b, x, channels_last=False, **options):
    channels = x.ndim - W.ndim + 1
    x = x.movedim(-1, channels) if channels_last else x
    y = getattr(F, f"conv{W.ndim - 2}d")(x, W, b, **options)
    return y.movedim(channels, -1) if channels_last else y


def transposed(W, b, x, **options):
    return getattr(F, f"conv_transpose{W.ndim - 2}d")(x, W, b, **options)


def local(W, b, x, stride=1, padding=0):
    rank = W.ndim // 2 - 1
    windows = F.pad(x, [int(p) for p in np.broadcast_to(padding, rank)[::-1].repeat(2)])
    for k, s in zip(W.shape[-rank:], np.broadcast_to(stride, rank).tolist(), strict=True):
        windows = windows.unfold(-rank, k, s)  # Its taps go last.
    at, taps = "xyz"[:rank], "ijk"[:rank]
    return torch.einsum(f"...c{at}{taps},{at}oc{taps}->...o{at}", windows, W) + (0 if b is None else b)


ORACLES = {
    ConvolutionBlock: convolution,
    TransposedConvolutionBlock: transposed,
    LocallyConnectedBlock: local,
}
every_block = pytest.mark.parametrize("kind", ORACLES, ids=lambda kind: kind.__name__)


@pytest.fixture(params=["implicit", "unfolded"])
def method(request, monkeypatch):
    """On tensor cores, only layers with many outputs would unfold their windows."""
    if request.param == "unfolded":
        monkeypatch.setattr(implicit_convolution, "_MAX_OUTPUTS", 0)


def build(kind, W, lengths, dtype="float", batch=3, bias=True, trainable=None, **options):
    """A rig for filters of shape `W`, without any positions, and an x of `lengths`."""
    rig, rank = Rig("step", dtype, B=batch or 1, trainable=trainable), len(lengths)
    outputs, channels = W[:2][:: -1 if kind is TransposedConvolutionBlock else 1]
    sample = (*lengths, channels) if options.get("channels_last") else (channels, *lengths)
    positions = ()
    if kind is LocallyConnectedBlock:
        positions = tuple(convolution(torch.zeros(W), None, torch.zeros(sample), **options).shape[-rank:])
    x = rig.matrix("x", *[rig.B] * bool(batch), *sample)
    b = rig.matrix("b", outputs, *positions) if bias else None
    block = kind(rig.matrix("W", *positions, *W), b, x, **options)

    def formula(values):
        leaves = {name: torch.tensor(value.array, requires_grad=True) for name, value in values.items()}
        y = ORACLES[kind](leaves["W"], leaves.get("b"), leaves["x"], **options)

        def pullback(leaf):
            return lambda g: torch.autograd.grad(y, leaf, torch.tensor(g), retain_graph=True)[0].numpy()

        return {"y": Value(y.detach().numpy(), *((values[name], pullback(leaves[name])) for name in leaves))}

    return rig.expect([block], formula, y=block.output)


def drawn(kind, rank, seed, **fixed):
    """Random sizes, with other options on each axis."""
    rng = np.random.default_rng([rank, seed])

    def each(low, high):
        return tuple(rng.integers(low, high + 1, rank).tolist())

    kernel, options = each(1, 5 - rank), {"stride": each(1, 3), "padding": each(0, 2)}
    if kind is not LocallyConnectedBlock:
        options["dilation"] = each(1, 3 if rank > 2 else 10)
    span = np.multiply(options.get("dilation", 1), np.subtract(kernel, 1)) + 1
    lengths = np.maximum(span - 2 * np.array(options["padding"]), 1) + each(0, 8 // rank)
    if kind is TransposedConvolutionBlock:
        options["output_padding"] = tuple(rng.integers(options["stride"]).tolist())
        lengths = np.add(each(1, 6 // rank), 2 * np.array(options["padding"]))
    if kind is ConvolutionBlock:
        options["channels_last"] = seed % 4 > 1
    filters = (*rng.choice([1, 3, 4, 8, 9], 2).tolist(), *kernel)
    return build(kind, filters, lengths.tolist(), batch=seed % 3 * 2, bias=seed % 2, **options, **fixed)


@every_block
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("seed", range(6))
def test_random_sizes_in_float64(backend, kind, rank, seed):
    drawn(kind, rank, seed, dtype="float64").check(shared=seed > 2)


@every_block
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("seed", [7, 8])
def test_random_sizes_in_every_precision_among_nans(precision, method, kind, rank, seed):
    rig = drawn(kind, rank, seed)
    rig.poison()
    rig.check(B=1, shared=True)
    for rows in (2, 2, 2, 2, 1, 2):  # The later passes are replayed.
        rig.check(B=rows)


@pytest.mark.parametrize(
    ("kind", "W", "lengths", "options"),
    [
        (ConvolutionBlock, (3, 2, 4, 5), (4, 5), {}),  # one window
        (ConvolutionBlock, (3, 2, 2, 2), (1, 2), {"padding": 4}),  # Most windows are all padding.
        (ConvolutionBlock, (3, 2, 2, 2), (9, 8), {"stride": (4, 5)}),
        (ConvolutionBlock, (2, 2, 3, 2), (22, 12), {"dilation": 10}),
        (ConvolutionBlock, (16, 3, 3, 3), (8, 8), {"padding": 1}),
        (ConvolutionBlock, (36, 40, 3, 3), (4, 4), {"padding": 1}),
        (ConvolutionBlock, (70, 20, 3, 2), (7, 9), {"padding": (3, 0)}),  # several tiles along every axis
        (ConvolutionBlock, (20, 70, 3), (50,), {"channels_last": True, "dilation": 2}),
        (ConvolutionBlock, (5, 3, 1, 1), (3, 4), {}),
        (ConvolutionBlock, (5, 3, 1, 1), (3, 4), {"stride": 2}),
        (ConvolutionBlock, (8, 16, 1), (7,), {"channels_last": True}),
        (ConvolutionBlock, (8, 8, 3), (7,), {"channels_last": True, "stride": 2}),
        (ConvolutionBlock, (5, 3, 4), (9,), {"channels_last": True, "batch": 0}),
        (TransposedConvolutionBlock, (5, 3, 1, 1), (3, 4), {}),
        (TransposedConvolutionBlock, (2, 3, 1, 1), (3, 4), {"dilation": 2, "output_padding": 1}),
        (TransposedConvolutionBlock, (2, 3, 2, 2), (3, 2), {"stride": 3, "output_padding": (2, 0)}),
        (LocallyConnectedBlock, (5, 3, 1, 1), (3, 4), {}),
        (LocallyConnectedBlock, (8, 8, 3, 3), (3, 3), {}),
    ],
)
def test_corner_cases(precision, method, kind, W, lengths, options):
    build(kind, W, lengths, **options).check()


@pytest.mark.parametrize(
    ("kind", "W", "lengths", "options"),
    [
        (ConvolutionBlock, (5, 3, 3, 3), (8, 16), {"padding": 1}),
        (ConvolutionBlock, (1, 8, 1), (128,), {"batch": 0}),
        (ConvolutionBlock, (3, 1, 2), (130,), {}),  # Its planes are not aligned.
        (ConvolutionBlock, (8, 2, 3), (130,), {"channels_last": True}),
        (TransposedConvolutionBlock, (3, 2, 2, 1, 2), (2, 8, 8), {"stride": 2}),
    ],
)
def test_large_planes_and_long_sums(precision, method, monkeypatch, kind, W, lengths, options):
    for module in (_convolution, implicit_convolution):
        monkeypatch.setattr(module, "_MIN_TERMS", 50)
    rig = build(kind, W, lengths, bias=False, **options)
    rig.poison()
    rig.check(B=1, shared=True)
    rig.check(B=options.get("batch", 3) or 1)


@every_block
@pytest.mark.parametrize("trainable", ["x", "W", "b"])
def test_each_gradient_alone_and_added_twice(backend, kind, trainable):
    rig = build(kind, (3, 2, 2), (5,), trainable={trainable})
    for _ in range(2):
        assert set(rig.check(bprops=2)) == {"y", f"d{trainable}"}


def test_channels_may_grow_after_the_first_pass(backend):
    C = ShapeElement(9)
    W, x = (Connector(Matrix._kind()._zeros(sizes, "float", 0), 0) for sizes in [(1, C, 2), (C, 50)])
    block = ConvolutionBlock(W, None, x)
    for channels in (1, 9, 9):
        C[:] = channels
        for each in (W, x):
            each.fill(Context.default(), 1.0)
            each.fprop()
        block.fprop()
        add_gradient(block.output, np.ones((1, 49)))
        block.bprop()
        assert_same(block.output, np.full((1, 49), 2 * channels))
        assert_same(gradient_of(W), np.full((1, channels, 2), 49))


def test_windows_are_laid_out_once_a_step_unless_x_is_written(backend, monkeypatch):
    W, x, calls = variable(np.ones((1, 1, 2))), matrix([[1, 2, 4]]), []
    block, unfold = ConvolutionBlock(W, None, x), x._backend.unfold
    monkeypatch.setattr(x._backend, "unfold", lambda *arguments: calls.append(1) or unfold(*arguments))
    for factor, count, dW in [(1, 2, [3, 6]), (1, 1, [3, 6]), (2, 2, [6, 12]), (1, 1, [6, 12])]:
        calls.clear()
        W.fprop()
        block.fprop()
        if factor != 1:
            x.scale(Context.default(), factor)
        add_gradient(block.output, np.ones((1, 2)))
        block.bprop()
        assert_same(gradient_of(W), [[dW]])
        assert len(calls) == count


@every_block
@pytest.mark.parametrize("elements", [1, 700])
@pytest.mark.parametrize("stride", [1, (1, 4)])
def test_work_that_takes_many_tiles(precision, method, monkeypatch, kind, elements, stride):
    monkeypatch.setattr(_convolution, "_TILE_ELEMENTS", elements)
    rig = build(kind, (3, 2, 2, 3), (4, 3), batch=2, stride=stride, padding=(2, 0))
    rig.poison()
    rig.check(shared=elements == 1)


@every_block
def test_scratch_memory_is_bounded_by_the_tile(backend, monkeypatch, kind):
    monkeypatch.setattr(_convolution, "_TILE_ELEMENTS", 2000)
    stream, asked = Context.default()._stream, []
    scratch = stream.scratch
    monkeypatch.setattr(stream, "scratch", lambda slot, n: asked.append((slot, n)) or scratch(slot, n))
    build(kind, (2, 2, 5, 5), (12, 12), batch=2, bias=False).check()
    assert 0 < max(nbytes for slot, nbytes in asked if slot != "cublas") <= 2 * 4 * 2000


def test_tensor_cores_need_no_memory_for_windows(precision, monkeypatch):
    stream, slots = Context.default()._stream, set()
    scratch = stream.scratch
    monkeypatch.setattr(stream, "scratch", lambda slot, n: slots.add(slot) or scratch(slot, n))
    build(ConvolutionBlock, (2, 2, 3, 3), (5, 5)).check()
    assert ("windows" in slots) == (precision == "fp32")


@every_block
def test_replays_and_repeats_give_the_bits_of_an_eager_run(precision, kind):
    pyquagga.replay = False
    eager = build(kind, (5, 3, 3, 2), (5, 4), padding=1).check(seed=0)
    pyquagga.replay = True
    rig = build(kind, (5, 3, 3, 2), (5, 4), padding=1)
    for _ in range(4):
        for name, array in rig.check(seed=0).items():
            assert_same(array, eager[name], name)


def test_strided_views_as_inputs(precision, rng):
    W, x = rng.standard_normal((2, 3, 4, 8)), rng.standard_normal((3, 9, 7, 8))
    views = matrix(W)._transposed(), matrix(x)[::-1, 1:, ::2]
    block = ConvolutionBlock(views[0], None, views[1][:, :4], stride=(1, 2))
    block.fprop()
    expected = F.conv2d(torch.tensor(x[::-1, 1:5, ::2].copy()), torch.tensor(W.T), stride=(1, 2))
    assert_close(block.output, expected.numpy(), bound=precision)


def test_the_worked_transposed_convolution(backend):
    impulses, expected = np.zeros((1, 3, 2, 2, 2)), np.full((1, 1, 6, 6, 6), 0.1)
    impulses[:, :, 0, 0, 0], expected[..., :3, :3, :3] = 1, 3.1
    W, b, x = variable(np.ones((3, 1, 3, 3, 3))), variable([0.1]), variable(impulses)
    block = TransposedConvolutionBlock(W, b, x, stride=3)
    block.fprop()
    add_gradient(block.output, np.full(expected.shape, 0.1))
    block.bprop()
    assert_close(block.output, expected)
    for each, value in [(x, 2.7), (W, 0.1), (b, 21.6)]:
        assert_close(gradient_of(each), np.full(each.shape, value))


@pytest.mark.large
@pytest.mark.parametrize("precision", ["fp32", "tf32", "mixed"])
@pytest.mark.parametrize(
    ("channels", "outputs", "side"), [(3, 64, 32), (64, 128, 16), (128, 256, 8), (64, 64, 32)]
)
@pytest.mark.parametrize("bias", [False, True])
def test_the_layers_of_a_real_network(backend, precision, channels, outputs, side, bias):
    pyquagga.precision = precision
    rig = build(ConvolutionBlock, (outputs, channels, 3, 3), (side, side), batch=128, bias=bias, padding=1)
    rig.check()
    rig.check()


@pytest.mark.large
def test_more_elements_than_32_bits_count(backend):
    context, n = Context.default(), (1 << 31) + 5
    x = Matrix.empty(1, n)
    x[:, n - 2 :].fill(context, 1.0)
    block = ConvolutionBlock(matrix([[[2, 3]]]), None, x)
    block.fprop()
    assert_same(block.output[:, n - 4 :], [[0, 3, 5]])


@pytest.mark.parametrize(
    ("kind", "W", "b", "x", "options", "message"),
    [
        (ConvolutionBlock, (4, 3), None, (2, 3), {}, r"W must be \(O, C, \*kernel\).*not \(4, 3\)"),
        (ConvolutionBlock, (4, 3, 0), None, (3, 5), {}, r"no size of 0, not \(4, 3, 0\)"),
        (
            ConvolutionBlock,
            (4, 3, 2, 2),
            None,
            (3, 5),
            {},
            r"x of 4 axes, or 3 without a batch, not \(3, 5\)",
        ),
        (
            ConvolutionBlock,
            (4, 3, 2),
            None,
            (1, 2, 5),
            {},
            r"\(1, 2, 5\) has 2 channels.*\(4, 3, 2\) takes 3",
        ),
        (ConvolutionBlock, (4, 3, 2), (3,), (3, 5), {}, r"b must have shape \(4,\)"),
        (ConvolutionBlock, (4, 3, 2), None, (3, 5), {"dilation": 5}, r"\(3, 5\) is too small for a kernel"),
        (
            ConvolutionBlock,
            (4, 3, 2),
            None,
            (3, 5),
            {"dilation": 0},
            "dilation must be a whole number from 1",
        ),
        (ConvolutionBlock, (4, 3, 2), None, (3, 5), {"padding": -1}, "padding must be a whole number from 0"),
        (ConvolutionBlock, (4, 3, 2), None, (3, 5), {"padding": "same"}, "padding must be .* not 'same'"),
        (ConvolutionBlock, (4, 3, 2), None, (3, 5), {"stride": (1, 1)}, r"stride must be .* not \(1, 1\)"),
        (ConvolutionBlock, (4, 3, 2), None, (3, 5), {"stride": 1.5}, "stride must be .* not 1.5"),
        (TransposedConvolutionBlock, (4, 3, 2), None, (3, 5), {}, "has 3 channels.*takes 4"),
        (TransposedConvolutionBlock, (3, 4, 2), None, (3, 5), {"output_padding": 1}, "must be below stride"),
        (TransposedConvolutionBlock, (3, 4, 2), None, (3, 5), {"padding": 3}, "too small"),
        (LocallyConnectedBlock, (4, 4, 1, 3, 2), None, (3, 5, 5), {}, r"W must be \(\*positions"),
        (LocallyConnectedBlock, (4, 3, 1, 3, 2, 2), None, (3, 5, 5), {}, r"shape \(4, 4, 1, 3, 2, 2\)"),
        (LocallyConnectedBlock, (4, 4, 1, 3, 2, 2), (1,), (3, 5, 5), {}, r"b must have shape \(1, 4, 4\)"),
    ],
)
def test_impossible_shapes_and_options_are_refused(kind, W, b, x, options, message):
    inputs = [shape and Connector(matrix(np.zeros(shape))) for shape in (W, b, x)]
    with pytest.raises(ValueError, match=f"{kind.__name__}: .*{message}"):
        kind(*inputs, **options)

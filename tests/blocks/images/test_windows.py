"""Pooling over windows, unpooling, resampling and padding, against PyTorch."""

import itertools
from functools import partial

import numpy as np
import pytest

import pyquagga
from pyquagga import Model, blocks
from pyquagga.context import Context
from pyquagga.matrix import Matrix
from pyquagga.utils import List
from tests.blocks.torch_twin import F, compare, torch
from tests.support.helpers import (
    FLOATS,
    add_gradient,
    assert_same,
    constant,
    gradient_of,
    host,
    matrix,
    variable,
)

DRAWS = 8


@pytest.fixture(params=FLOATS)
def check(request, backend):
    """On a GPU, the two dtypes also have different kernels for their indexes."""
    return partial(compare, dtypes=[request.param])


@pytest.fixture(params=[1, 2, 3])
def rank(request):
    return request.param


def numbers(rng, rank, low, high):
    """A tuple in which each number is from `low` to `high`, inclusive."""
    return tuple(map(int, rng.integers(low, np.add(high, 1), rank)))


def draws(rng, rank):
    """x, which is unbatched every other time, with a kernel, strides and padding that fit it."""
    for turn in range(DRAWS):
        kernel = numbers(rng, rank, 1, 3 if turn < DRAWS // 2 else 6)
        lengths = numbers(rng, rank, kernel, np.add(kernel, 30 // rank**2 + 2))
        x = rng.standard_normal((*numbers(rng, 2 - turn % 2, 1, 3), *lengths))
        yield x, kernel, numbers(rng, rank, 1, 4), numbers(rng, rank, 0, np.floor_divide(kernel, 2))


def of_rank(name, rank):
    return getattr(F, f"{name}{rank}d")


def run(block, slopes=None):
    block.fprop()
    if slopes is not None:
        add_gradient(block.output, slopes)
        block.bprop()
    return block


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_max_pooling(check, rng, rank, ceil_mode):
    """Rounding makes many ties."""
    for x, kernel, stride, padding in draws(rng, rank):
        options = {"kernel_size": kernel, "stride": stride, "padding": padding, "ceil_mode": ceil_mode}
        theirs = partial(of_rank("max_pool", rank), **options, return_indices=True)
        check(partial(blocks.MaxPoolingBlock, **options), theirs, x.round() - 3)


def test_max_pooling_with_channels_last(check, rng, rank):
    def theirs(x):
        results = of_rank("max_pool", rank)(x.movedim(-1, -rank - 1), kernel, stride, return_indices=True)
        return tuple(each.movedim(-rank - 1, -1) for each in results)

    for x, kernel, stride, _ in draws(rng, rank):
        ours = partial(blocks.MaxPoolingBlock, kernel_size=kernel, stride=stride, channels_last=True)
        check(ours, theirs, np.moveaxis(x, -rank - 1, -1))


def test_one_number_serves_every_length_and_the_stride_is_the_kernel(check, rng, rank):
    x = rng.standard_normal((2, 3, 5, 7, 8)[: 2 + rank])
    check(partial(blocks.MaxPoolingBlock, kernel_size=2), lambda x: of_rank("max_pool", rank)(x, 2), x)
    check(partial(blocks.MeanPoolingBlock, kernel_size=3), lambda x: of_rank("avg_pool", rank)(x, 3), x)


def test_windows_that_halve_rows_of_quads(backend, rng, rank):
    """On a GPU these have kernels of their own, in float32. Each gradient is assigned, then added to."""

    def check(build, function, x):
        block = compare(build, function, x, dtypes=["float"])
        once = host(gradient := getattr(block, "dL_dx", None) or block.dL_dmatrix)
        block.bprop()
        assert_same(gradient, 2 * once)
        return block

    x, mean = rng.standard_normal((3, 5, *(4, 6, 12)[-rank:])), of_rank("avg_pool", rank)
    for kernel in [(2,) * rank, (1,) * (rank - 1) + (2,), (2,) + (1,) * (rank - 1)]:
        theirs = partial(of_rank("max_pool", rank), kernel_size=kernel, return_indices=True)
        pooling = check(partial(blocks.MaxPoolingBlock, kernel_size=kernel), theirs, x.round())
        indices = torch.tensor(host(pooling.indices)).long()
        z = rng.standard_normal(indices.shape)
        check(
            partial(blocks.MaxUnpoolingBlock, pooling=pooling), partial(unpool_to, x.shape, rank, indices), z
        )
        check(partial(blocks.MeanPoolingBlock, kernel_size=kernel), partial(mean, kernel_size=kernel), x)
        check(
            partial(blocks.UpsamplingBlock, scale_factor=kernel),
            partial(F.interpolate, scale_factor=kernel),
            z,
        )


def test_nan_and_infinity_in_halving_windows(backend):
    x = constant([[[-np.inf, -np.inf, np.nan, np.nan, 1, np.nan, np.nan, np.inf]]])
    block = run(blocks.MaxPoolingBlock(x, 2))
    assert_same(block.output, [[[-np.inf, np.nan, np.nan, np.nan]]])
    assert_same(block.indices, [[[0, 2, 5, 6]]])


def test_the_first_nan_is_highest_and_padding_never_wins(backend):
    x = variable([[[-np.inf, -np.inf, -np.inf, np.nan, np.nan, 9, 1]]])
    block = run(blocks.MaxPoolingBlock(x, 3, padding=1), [[[1, 2, 3]]])
    assert_same(block.output, [[[-np.inf, np.nan, 9]]])
    assert_same(block.indices, [[[0, 3, 5]]])
    assert_same(gradient_of(x), [[[1, 0, 0, 2, 0, 3, 0]]])


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_max_unpooling(check, rng, rank, ceil_mode):
    for x, kernel, _, padding in draws(rng, rank):
        pooling = run(blocks.MaxPoolingBlock(constant(x), kernel, padding=padding, ceil_mode=ceil_mode))
        indices = torch.tensor(host(pooling.indices)).long()
        theirs = partial(unpool_to, x.shape, rank, indices)
        check(partial(blocks.MaxUnpoolingBlock, pooling=pooling), theirs, rng.standard_normal(indices.shape))


def unpool_to(shape, rank, indices, x):
    """PyTorch's operator, without the check by which `F.max_unpool2d` refuses some sizes of ceil_mode."""
    planes = (-1, 1, 1, np.prod(x.shape[-rank:]))
    return torch.ops.aten.max_unpool2d(
        x.reshape(planes), indices.reshape(planes), (1, np.prod(shape[-rank:]))
    ).reshape(shape)


@pytest.mark.parametrize(
    "pool",
    [
        partial(blocks.MaxPoolingBlock, kernel_size=3, stride=1),
        partial(blocks.AdaptiveMaxPoolingBlock, output_size=(9, 4)),
        partial(blocks.FractionalMaxPoolingBlock, kernel_size=3, output_size=(4, 5)),
    ],
)
def test_unpooling_windows_that_overlap(check, rng, pool):
    pooling = run(pool(constant(rng.standard_normal((2, 3, 7, 9)))))
    indices = torch.tensor(host(pooling.indices)).long()

    def theirs(x):
        """In `F.max_unpool2d`, threads race for an index that repeats."""
        return x.new_zeros(2, 3, 63).scatter(2, indices.flatten(2), x.flatten(2)).unflatten(2, (7, 9))

    check(partial(blocks.MaxUnpoolingBlock, pooling=pooling), theirs, rng.standard_normal(indices.shape))


@pytest.mark.parametrize("transposed", [False, True])
def test_adaptive_max_pooling(check, rng, rank, transposed):
    for x, *_ in draws(rng, rank):
        size = numbers(rng, rank, 1, np.add(x.shape[-rank:], 3))
        theirs = partial(of_rank("adaptive_max_pool", rank), output_size=size, return_indices=True)
        check(
            partial(blocks.AdaptiveMaxPoolingBlock, output_size=size),
            theirs,
            x.round(1),
            transposed=transposed,
        )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("by", ["size", "one", "ratio"])
def test_fractional_max_pooling(backend, rng, dtype, by):
    for x, kernel, *_ in draws(rng, 2):
        max_size = np.subtract(x.shape[-2:], kernel) + 1
        size = (1, numbers(rng, 2, 1, max_size)[1]) if by == "one" else numbers(rng, 2, 1, max_size)
        ratio = tuple(np.add(size, 0.5).clip(max=x.shape[-2:]) / x.shape[-2:])
        options = {"kernel_size": kernel} | (
            {"output_ratio": ratio} if by == "ratio" else {"output_size": size}
        )
        u = rng.random((1, *x.shape[:-2], 2)[-3:], np.float32)
        samples = torch.tensor(u, dtype=torch.float64)
        compare(
            partial(blocks.FractionalMaxPoolingBlock, **options, random_samples=matrix(u, dtype)),
            partial(F.fractional_max_pool2d, **options, return_indices=True, _random_samples=samples),
            x,
            dtypes=[dtype],
        )


def test_fractional_windows_in_three_dimensions(backend, rng):
    """PyTorch takes these samples in the opposite order."""
    u, options = rng.random((2, 3, 3)), {"kernel_size": (2, 3, 2), "output_size": (3, 4, 5)}
    samples = torch.tensor(u[..., ::-1].copy())
    compare(
        partial(blocks.FractionalMaxPoolingBlock, **options, random_samples=matrix(u, "float64")),
        partial(F.fractional_max_pool3d, **options, return_indices=True, _random_samples=samples),
        rng.standard_normal((2, 3, 7, 11, 9)),
        dtypes=["float64"],
    )


def test_fractional_windows_are_drawn_afresh_by_seed_and_resume_from_a_state(backend, rng):
    x = constant(rng.standard_normal((8, 20, 9, 9)))

    def indices(passes, seed=42, state=None):
        block = blocks.FractionalMaxPoolingBlock(x, 2, output_ratio=0.7, seed=seed)
        model, found = Model([block]), []
        if state:
            model.load_state_dict(state)
        for _ in range(passes):
            model.fprop()
            found.append(host(block.indices).tobytes())
        assert abs(host(block.random_samples).mean() - 0.5) < 0.05
        return found, model.state_dict()

    four, two = indices(4), indices(2)
    assert len({*four[0], *indices(1, seed=7)[0]}) == 5
    assert two[0] + indices(2, state=two[1])[0] == four[0]


def test_samples_outside_their_range_stay_inside_x(backend):
    x, u = constant(np.tile(np.arange(7), (1, 4, 1))), matrix([[[-5], [np.nan], [1e30], [1]]])
    block = run(blocks.FractionalMaxPoolingBlock(x, 2, output_size=3, random_samples=u))
    assert_same(block.output, [[[1, 3, 6], [1, 3, 6], [1, 4, 6], [1, 4, 6]]])


@pytest.mark.parametrize(("ceil_mode", "count"), [*itertools.product([False, True], repeat=2)])
def test_mean_pooling(check, rng, rank, ceil_mode, count):
    for x, kernel, stride, padding in draws(rng, rank):
        options = {"kernel_size": kernel, "stride": stride, "padding": padding}
        options |= {"ceil_mode": ceil_mode, "count_include_pad": count}
        check(partial(blocks.MeanPoolingBlock, **options), partial(of_rank("avg_pool", rank), **options), x)


@pytest.mark.parametrize(("count", "mean"), [(True, 0.75), (False, 3)])
def test_the_mean_around_a_lone_element(backend, count, mean):
    options = {"kernel_size": (2, 2), "stride": 1, "padding": 1, "count_include_pad": count}
    assert_same(run(blocks.MeanPoolingBlock(constant([[[3]]]), **options)).output, np.full((1, 2, 2), mean))


def test_a_time_axis_is_never_taken_for_a_batch():
    steps = List([variable(np.ones((3, 4))) for _ in range(2)])
    with pytest.raises(ValueError, match=r"MeanPoolingBlock: windows in 0 dimensions .* \(3, 4\)"):
        blocks.SequencerBlock(blocks.MeanPoolingBlock, [], [steps], kernel_size=2)


@pytest.mark.parametrize("p", [1, 2, 2.5])
def test_lp_pooling(check, rng, rank, p):
    for x, kernel, stride, _ in draws(rng, rank):
        options = {"norm_type": p, "kernel_size": kernel, "stride": stride}
        theirs = partial(
            of_rank("lp_pool", rank), **options | ({"kernel_size": kernel[0]} if rank == 1 else {})
        )
        check(partial(blocks.LpPoolingBlock, **options), theirs, x if p % 1 == 0 else abs(x))


def test_a_norm_of_zero_passes_back_nothing(backend):
    block = run(blocks.LpPoolingBlock(x := variable([[[0, 0, -3, 0, 7]]]), 2, 2), [[[1, 1]]])
    assert_same(block.output, [[[0, 3]]])
    assert_same(gradient_of(x), [[[0, 0, -1, 0, 0]]])


def test_subsampling(check, rng):
    def theirs(W, x, b=None):
        y = F.avg_pool2d(x, kernel, stride, divisor_override=1) * W[:, None, None]
        return y if b is None else y + b[:, None, None]

    def ours(W, x, b=None):
        return blocks.SubsamplingBlock(W, b, x, kernel, stride=stride)

    for x, kernel, stride, _ in draws(rng, 2):  # noqa: B007
        W, b = rng.standard_normal((2, x.shape[-3]))
        check(ours, theirs, W, x, b)
        check(ours, theirs, W, x)


def test_upsampling(check, rng, rank):
    def theirs(x):
        y = F.interpolate(x.reshape(-1, *x.shape[-rank - 1 :]), scale_factor=factors)
        return y if x.ndim == y.ndim else y[0]

    for x, _, factors, _ in draws(rng, rank):
        check(partial(blocks.UpsamplingBlock, scale_factor=factors), theirs, x)


@pytest.mark.parametrize(("mode", "value"), [("constant", -1.5), ("reflect", 0), ("replicate", 0)])
def test_padding(check, rng, rank, mode, value):
    sides = range(-3, 4)
    pads = (
        itertools.product(sides, sides)
        if rank == 1
        else (numbers(rng, 2 * rank, -3, 3) for _ in range(DRAWS))
    )
    for turn, pad in enumerate(pads):
        x = rng.standard_normal((*numbers(rng, 2 - turn % 2, 1, 3), *numbers(rng, rank, 7, 9)))
        options = {"pad": pad, "mode": mode, "value": value}
        check(partial(blocks.PaddingBlock, **options), partial(F.pad, **options), x)


@pytest.mark.parametrize(
    ("mode", "pad", "y", "dx"),
    [
        ("reflect", (2, 2), [3, 2, 1, 2, 3, 2, 1], [2, 3, 2]),
        ("reflect", (-2, 2), [3, 2, 1], [1, 1, 1]),
        ("reflect", (2, -4), [3], [0, 0, 1]),
        ("replicate", (-4, 3), [3, 3], [0, 0, 2]),
        ("constant", (-4, 3), [0, 0], [0, 0, 0]),
        ("constant", (), [1, 2, 3], [1, 1, 1]),
    ],
)
def test_cropping_comes_after_padding(backend, mode, pad, y, dx):
    block = run(blocks.PaddingBlock(x := variable([1, 2, 3]), pad, mode=mode), np.ones(len(y)))
    assert_same(block.output, y)
    assert_same(gradient_of(x), dx)


@pytest.mark.parametrize(
    "build",
    [
        partial(blocks.MaxPoolingBlock, kernel_size=3),
        partial(blocks.FractionalMaxPoolingBlock, kernel_size=2, output_size=3),
        partial(blocks.PaddingBlock, pad=(2, 2), mode="reflect"),
    ],
)
def test_the_output_is_empty_while_x_is_too_short(backend, build):
    block = run(build(x := variable(np.ones((2, 3, 6, 6)))))
    x.assign_npa(Context.default(), np.ones((2, 3, 6, 2), np.float32))
    run(block, np.ones(block.output.shape))
    assert block.output.shape[-1] == 0
    assert_same(gradient_of(x), np.zeros((2, 3, 6, 2)))


MISTAKES = [
    ("MaxPooling", {"kernel_size": 0}, "kernel_size must be a whole number from 1"),
    ("MaxPooling", {"kernel_size": 2.0}, "kernel_size must be a whole number .* not 2.0"),
    (
        "MaxPooling",
        {"kernel_size": (2, 2), "stride": (1,)},
        r"stride .* each of the 2 dimensions, not \(1,\)",
    ),
    ("MaxPooling", {"kernel_size": (2,)}, r"windows in 1 dimensions do not fit .* \(2, 3, 4, 5\)"),
    ("MaxPooling", {"kernel_size": 3, "padding": 2}, r"padding \(2, 2\) must be at most half"),
    ("MaxPooling", {"kernel_size": 5}, r"an input of shape \(2, 3, 4, 5\) is too small .* \(5, 5\)"),
    ("AdaptiveMaxPooling", {"output_size": (0, 1)}, "output_size must be a whole number"),
    ("FractionalMaxPooling", {"kernel_size": 2}, "give either"),
    ("FractionalMaxPooling", {"kernel_size": 2, "output_size": 2, "output_ratio": 0.5}, "give either"),
    ("FractionalMaxPooling", {"kernel_size": 2, "output_size": 4}, r".* too small .* output_size \(4, 4\)"),
    ("FractionalMaxPooling", {"kernel_size": 2, "output_ratio": 0.1}, ".* too small .* output_ratio"),
    ("FractionalMaxPooling", {"kernel_size": 2, "output_ratio": 2}, "output_ratio must be above 0"),
    ("MeanPooling", {"stride": 2}, ".* need a kernel_size"),
    ("MeanPooling", {"kernel_size": 2, "axis": 0}, "kernel_size takes the place of axis"),
    ("LpPooling", {"norm_type": 0, "kernel_size": 2}, "norm_type must be a finite number above 0"),
    ("Upsampling", {"scale_factor": 1.5}, "scale_factor must be a whole number"),
    ("Padding", {"pad": (1, 2, 3)}, "pad must be two whole numbers"),
    ("Padding", {"pad": (1,) * 10}, r"pad must be .* \(2, 3, 4, 5\)"),
    ("Padding", {"pad": (5, 0), "mode": "reflect"}, r"x of shape \(2, 3, 4, 5\) is too small"),
    ("Padding", {"pad": (-3, -2)}, "x of shape .* is too small"),
    ("Padding", {"pad": (1, 1), "mode": "wrap"}, "mode must be one of"),
    ("Padding", {"pad": (1, 1), "mode": "reflect", "value": 1}, "value must be"),
]


def test_impossible_options_are_refused_at_construction(backend):
    x = variable(np.ones((2, 3, 4, 5)))
    for name, options, message in MISTAKES:
        with pytest.raises(ValueError, match=f"^{name}Block: {message}"):
            getattr(blocks, f"{name}Block")(x, **options)
    with pytest.raises(ValueError, match=r"random_samples must have shape \(2, 3, 2\)"):
        blocks.FractionalMaxPoolingBlock(x, 2, output_size=2, random_samples=matrix(np.zeros((2, 3))))
    with pytest.raises(ValueError, match=r"SubsamplingBlock: W must have shape \(3,\)"):
        blocks.SubsamplingBlock(matrix([1, 2]), None, x, 2)
    with pytest.raises(ValueError, match=r"MaxUnpoolingBlock: x must have shape \(2, 3, 2, 2\)"):
        blocks.MaxUnpoolingBlock(x, blocks.MaxPoolingBlock(x, 2))
    with pytest.raises(TypeError, match="undoes a max pooling block, not MeanPoolingBlock"):
        blocks.MaxUnpoolingBlock(x, blocks.MeanPoolingBlock(x, kernel_size=1))


def test_a_stride_too_long_for_32_bit_arithmetic(backend, rng):
    options, x = {"kernel_size": 3, "stride": (2, 2**30), "padding": 1}, rng.standard_normal((2, 3, 7, 5))
    theirs = partial(F.max_pool2d, **options, return_indices=True)
    compare(partial(blocks.MaxPoolingBlock, **options), theirs, x, dtypes=["float"])


@pytest.mark.large
@pytest.mark.gpu
def test_places_beyond_32_bits():
    pyquagga.processor_type = "gpu"
    n, context = 2**31 + 2**12, Context.default()
    x = Matrix.empty(1, n)
    x[:, n - 3].fill(context, 5)
    block = run(blocks.MaxPoolingBlock(x, (2**10,)))
    assert_same(block.output[:, -2:], [[0, 5]])
    assert_same(block.indices[:, -2:], [[n - 2**11, n - 3]])

"""The blocks for attention and convolution over steps: beside PyTorch, in every precision, and misused."""

import numpy as np
import pytest

from pyquagga.blocks import DotProductAttentionBlock, SequentialConvolutionBlock
from tests.blocks import two_length_cases
from tests.blocks.torch_twin import F, compare, torch
from tests.support.helpers import Rig, assert_close, constant, host, variable


@pytest.mark.parametrize(
    ("T", "S", "heads", "causal"),
    [(5, 70, 1, False), (33, 33, 4, True), (1, 3, 2, False), (2, 600, 1, False)],
)
def test_attention_is_pytorchs(kernels, rng, T, S, heads, causal):
    mask = np.arange(S)[:, None, None] < np.array([[S], [1], [S - 1]])

    def oracle(q, k, v, mask):
        q, k, v = (x.unflatten(2, (heads, -1)).permute(1, 2, 0, 3) for x in (q, k, v))
        seen = (mask.permute(1, 2, 0)[:, None] > 0) & torch.ones(T, S).tril(0 if causal else S).bool()
        return F.scaled_dot_product_attention(q, k, v, seen).permute(2, 0, 1, 3).flatten(2)

    arrays = [rng.standard_normal(shape) for shape in [(T, 3, 12), (S, 3, 12), (S, 3, 20)]]
    compare(lambda *x: DotProductAttentionBlock(*x, heads=heads, causal=causal), oracle, *arrays, mask)


def test_a_query_without_keys_gives_zeros_and_padding_may_hold_nan(kernels):
    def spoil(arrays):
        arrays["mask"][:, 0] = 0
        for name in "kv":
            arrays[name][arrays["mask"][..., 0] == 0] = np.nan

    found = two_length_cases.attention(Rig("step"), "binary", heads=2).check(spoil)
    assert not found["y"][:, 0].any()
    assert not found["dq"][:, 0].any()


def test_one_connector_as_queries_keys_and_values_and_views_of_it(backend, rng):
    def oracle(x):
        q, k = x[..., :4].transpose(0, 1), x[..., 4:].transpose(0, 1)
        return F.scaled_dot_product_attention(q, k, k).transpose(0, 1)

    compare(
        lambda x: DotProductAttentionBlock(x[..., :4], x[..., 4:], x[..., 4:]), oracle, rng.random((5, 2, 8))
    )


@pytest.mark.parametrize("changed", range(3))
def test_a_change_of_only_the_keys_the_values_or_the_mask_is_seen(backend, rng, changed):
    arrays = [
        rng.random((4, 2, 3), np.float32),
        rng.random((4, 2, 3), np.float32),
        np.ones((4, 2, 1), np.float32),
    ]
    queries, inputs = constant(rng.random((2, 3))), [constant(each) for each in arrays]
    block = DotProductAttentionBlock(queries, *inputs)
    block.fprop()
    arrays[changed][0] = 0
    inputs[changed].assign_npa(block.context, arrays[changed])
    block.fprop()
    fresh = DotProductAttentionBlock(queries, *map(constant, arrays))
    fresh.fprop()
    assert_close(block.output, host(fresh.output))


@pytest.mark.parametrize("padding", ["same", "causal"])
@pytest.mark.parametrize(
    ("taps", "stride", "dilation"), [(1, 1, 1), (3, 1, 1), (4, 1, 2), (5, 3, 1), (2, 2, 9)]
)
def test_convolution_is_pytorchs(backend, rng, taps, stride, dilation, padding):
    span = dilation * (taps - 1)
    before = span if padding == "causal" else span // 2

    def oracle(W, b, x):
        x = F.pad(x.permute(1, 2, 0), (before, span - before))
        return F.conv1d(x, W.permute(2, 1, 0), b[0], stride, 0, dilation).permute(2, 0, 1)

    options = {"stride": stride, "dilation": dilation, "padding": padding}
    arrays = [rng.standard_normal(shape) for shape in [(taps, 5, 6), (1, 6), (8, 3, 5)]]
    compare(lambda *x: SequentialConvolutionBlock(*x, **options), oracle, *arrays)


@pytest.mark.parametrize(
    ("case", "options"),
    [
        (two_length_cases.attention, {"heads": 2, "D": 22, "E": 16}),
        (two_length_cases.convolution, {"D": 13, "N": 16}),
        (two_length_cases.convolution, {"D": 16, "N": 13, "stride": 2}),
    ],
)
def test_every_precision_at_changing_sizes(precision, case, options):
    rig = case(Rig("step", T=11, B=9), "binary", **options)
    for T, B in [(11, 9), (11, 9), (6, 4), (6, 4), (11, 9)]:
        rig.poison()
        rig.check(T=T, B=B)


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(2, 3, 4), (5, 3, 6), (5, 3, 6)], {}, r"queries must have steps of shape \(3, 6\)"),
        ([(2, 3, 4), (5, 3, 4), (4, 3, 6)], {}, "values must have 5 steps"),
        ([(2, 3, 4), (5, 3, 4), (5, 3, 6)], {"heads": 4}, "4 heads cannot share a width of 6"),
        ([(2, 3, 4), (5, 3, 4), (5, 3, 4)], {"heads": 0}, "0 heads"),
    ],
)
def test_attention_names_what_does_not_fit(shapes, options, message):
    with pytest.raises(ValueError, match=message):
        DotProductAttentionBlock(*(variable(np.ones(shape)) for shape in shapes), **options)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((3, 5, 2), {}, r"\(taps, 4, N\)"),
        ((3, 4, 2), {"stride": 0}, "1 or more"),
        ((3, 4, 2), {"padding": 1}, "same"),
    ],
)
def test_convolution_names_what_does_not_fit(shape, options, message):
    with pytest.raises(ValueError, match=message):
        SequentialConvolutionBlock(variable(np.ones(shape)), None, variable(np.ones((6, 2, 4))), **options)

"""Attention in the precision 'mixed', where it does not store its weights."""

import numpy as np
import pytest

import pyquagga
from pyquagga._ops.attention import FusedAttention
from pyquagga.blocks import DotProductAttentionBlock
from pyquagga.matrix import ShapeElement
from pyquagga.utils import List
from tests.emulator.running import emulate_operands
from tests.support.helpers import Rig, add_gradient, assert_close, assert_same, gradient_of, host
from tests.support.reference import Value, stack

GPU = pytest.param("gpu", marks=pytest.mark.gpu)
only_on_gpu = pytest.mark.parametrize("kernels", [GPU], indirect=True)  # The emulator would take minutes.


@pytest.fixture(autouse=True)
def _mixed(kernels, monkeypatch):
    pyquagga.precision = "mixed"
    if kernels != "gpu":
        emulate_operands(monkeypatch)


def attend(q, k, v, mask, heads, causal):
    """The result in float64, with its gradients, of three reference values and any (S, B, 1) mask."""

    def split(x):
        return x.reshape(*x.shape[:2], heads, -1).transpose(1, 2, 0, 3)

    def join(x):
        return x.transpose(2, 0, 1, 3).reshape(x.shape[2], x.shape[0], -1)

    Q, K, V = (split(each.array) for each in (q, k, v))
    seen = np.tri(Q.shape[2], K.shape[2], 0 if causal else K.shape[2], bool)
    if mask is not None:
        seen = seen & (mask.array != 0).transpose(1, 2, 0)[:, None]
    scale = Q.shape[3] ** -0.5
    scores = np.where(seen, scale * Q @ K.swapaxes(2, 3), -1e300)
    terms = np.exp(scores - scores.max(-1, keepdims=True)) * seen
    p = terms / np.maximum(terms.sum(-1, keepdims=True), 1)

    def ds(dy):
        dp = split(dy) @ V.swapaxes(2, 3)
        return scale * p * (dp - (p * dp).sum(-1, keepdims=True))

    return Value(
        join(p @ V),
        (q, lambda dy: join(ds(dy) @ K)),
        (k, lambda dy: join(ds(dy).swapaxes(2, 3) @ Q)),
        (v, lambda dy: join(p.swapaxes(2, 3) @ split(dy))),
    )


def is_fused(block):
    return isinstance(block._attention, FusedAttention) and "_unfused" not in vars(block)


def rig_of(T, S, B=2, heads=2, widths=(8, 8), masked=False, causal=False, trainable=None):
    rig = Rig("step", T=T, B=B, trainable=trainable)
    rig.S, rig._full["S"] = ShapeElement(S), S
    D, E = (heads * width for width in widths)
    inputs = [
        rig.matrix("q", rig.T, rig.B, D),
        rig.matrix("k", rig.S, rig.B, D),
        rig.matrix("v", rig.S, rig.B, E),
    ]
    if masked:
        inputs.append(
            rig.matrix(
                "mask", rig.S, rig.B, 1, draw=lambda rng, shape: rng.random(shape) < 0.7, gradient=False
            )
        )
    rig.block = DotProductAttentionBlock(*inputs, heads=heads, causal=causal)

    def formula(values):
        return {"y": attend(*(values.get(name) for name in ("q", "k", "v", "mask")), heads, causal)}

    return rig.expect([rig.block], formula, y=rig.block.output)


def spoil_padding(arrays):
    for name in "kv":
        arrays[name][arrays["mask"][..., 0] == 0] = np.nan


def check(T, S, **options):
    rig = rig_of(T, S, **options)
    assert is_fused(rig.block)
    return rig.check(spoil_padding if options.get("masked") else None)


@pytest.mark.parametrize(
    ("T", "S", "options"),
    [
        (2, 3, {"B": 3, "heads": 3}),
        (17, 131, {"B": 1, "heads": 1, "widths": (64, 64)}),
        (131, 33, {"B": 1, "heads": 1, "widths": (40, 24), "causal": True}),
        (67, 130, {"B": 1, "heads": 1, "masked": True, "causal": True}),
        (18, 35, {"B": 1, "widths": (128, 72), "masked": True}),
        (66, 66, {"B": 1, "heads": 1, "widths": (16, 128), "causal": True}),
    ],
)
def test_awkward_sizes(T, S, options):
    check(T, S, **options)


@only_on_gpu
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("T", "S", "B", "heads", "widths"),
    [
        (400, 400, 12, 8, (64, 64)),
        (256, 128, 3, 4, (128, 128)),
        (129, 1030, 2, 3, (56, 32)),
        (515, 97, 5, 2, (88, 120)),
    ],
)
def test_many_tiles(T, S, B, heads, widths, masked, causal):
    check(T, S, B=B, heads=heads, widths=widths, masked=masked, causal=causal)


@only_on_gpu
def test_a_full_gpu_repeats_its_bits():
    rig = rig_of(400, 400, B=12, heads=8, widths=(64, 64), masked=True)
    first, *others = (rig.check(seed=3) for _ in range(3))
    for other in others:
        for name, array in first.items():
            assert_same(other[name], array, name)


def test_a_query_without_keys_gives_zeros_and_a_masked_key_gets_no_gradient():
    def spoil(arrays):
        arrays["mask"][:, 0] = arrays["mask"][:34, 1] = 0
        spoil_padding(arrays)

    found = rig_of(40, 40, heads=1, masked=True, causal=True).check(spoil)
    for name, array in found.items():
        assert not array[:, 0].any(), name
        assert not array[:34, 1].any(), name


@pytest.mark.parametrize("offset", [-1, 1])
def test_scores_far_from_zero(offset):
    """A component that all keys share moves all scores alike, here by 350, and changes no weight."""

    def shift(arrays):
        arrays["q"][..., 0], arrays["k"][..., 0] = 1000 * offset, 1
        spoil_padding(arrays)

    rig_of(5, 40, B=1, heads=1, masked=True, trainable={"v"}).check(shift)


def test_sizes_that_change_under_replay():
    rig = rig_of(18, 34, heads=1, masked=True)
    for T, S, B in [(5, 9, 1)] * 3 + [(18, 34, 2), (1, 33, 2)]:
        if S == 9:
            rig.poison()
        rig.check(spoil_padding, T=T, S=S, B=B)
    rig.resize(S=0)
    rig.forward()
    assert not host(rig.block.output).any()


@pytest.mark.parametrize("trainable", ["q", "k", "v", "none"])
def test_only_some_gradients(trainable):
    assert len(check(5, 7, B=1, trainable={trainable})) == 1 + (trainable != "none")


def test_it_adds_to_gradients():
    rig_of(5, 7).check(shared=True, bprops=2)


@pytest.mark.parametrize(
    "views",
    [
        pytest.param(lambda x: (x, x, x), id="one"),
        pytest.param(lambda x: (x[..., :8], x[..., 8:16], x[..., 16:]), id="apart"),
        pytest.param(lambda x: (x[..., 1:9], x[..., 2:10], x[..., 3:19:2]), id="misaligned"),
        pytest.param(lambda x: (x[::-1], x[1:], x[:-1]), id="shifted"),
    ],
)
def test_inputs_that_share_memory(views):
    rig = Rig("step")
    x = rig.matrix("x", 19, 2, 24)
    block = DotProductAttentionBlock(*views(x))
    assert is_fused(block)
    rig.expect([block], lambda v: {"y": attend(*views(v["x"]), None, 1, False)}, y=block.output)
    rig.check()
    rig.check(shared=True)


def test_lists_of_separate_steps():
    rig = Rig("step")
    steps = [rig.matrix(str(t), 2, 8) for t in range(3)]
    block = DotProductAttentionBlock(*[List(steps)] * 3)
    assert is_fused(block)
    rig.expect(
        [block], lambda v: {"y": attend(*[stack(list(v.values()))] * 3, None, 1, False)}, y=block.output
    )
    rig.check()


@pytest.mark.parametrize("kernels", ["emulated", GPU], indirect=True)  # numpy's order of summation varies.
def test_an_example_gets_the_same_bits_alone_and_padded_in_a_batch(rng):
    T, S = 7, 20
    rig = rig_of(20, 70, heads=1, masked=True)
    own = {name: rng.standard_normal((n, 8)) for name, n in [("q", T), ("k", S), ("v", S), ("dy", T)]}

    def run(**sizes):
        def place(arrays):
            arrays["mask"][:, -1, 0] = np.arange(sizes["S"]) < S
            for name in "qkv":
                arrays[name][: len(own[name]), -1] = own[name]

        rig.resize(**sizes)
        rig.forward(place)
        dy = np.zeros(rig.block.output.shape)
        dy[:T, -1] = own["dy"]
        add_gradient(rig.block.output, dy)
        rig.model.bprop()
        gradients = [gradient_of(rig.inputs[name])[: len(own[name]), -1] for name in "qkv"]
        return host(rig.block.output)[:T, -1], *gradients

    for alone, padded in zip(run(T=T, S=S, B=1), run(T=20, S=70, B=2), strict=True):
        assert_same(padded, alone)


def test_asking_for_the_weights_takes_effect_at_the_next_fprop():
    rig = rig_of(5, 7)
    expected = rig.check(seed=1)
    weights = rig.block.weights
    for _ in range(2):
        rig.model.bprop()
    assert_close(gradient_of(rig.inputs["q"]), 3 * expected["dq"])
    for _ in range(3):
        rig.check(shared=True)
    assert_close(host(weights).sum(-1), np.ones((5, 2)), bound="mixed")


@pytest.mark.parametrize(("T", "widths"), [(1, (8, 8)), (3, (12, 8)), (3, (8, 136))])
def test_a_single_query_and_other_widths_keep_their_weights(T, widths):
    rig = rig_of(T, 4, widths=widths)
    assert not is_fused(rig.block)
    rig.check()

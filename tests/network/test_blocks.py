"""BagBlock, and SseBlock under a mask."""

import numpy as np
import pytest

from pyquagga.blocks import SseBlock
from pyquagga.blocks._layers.bag import BagBlock
from tests.support import reference
from tests.support.helpers import MASKS, Rig, below, loss_of


@pytest.mark.parametrize("K", [1, 3])
@pytest.mark.parametrize("steps", [False, True])
def test_a_bag_adds_the_rows_of_its_ids(backend, steps, K):
    rig = Rig()
    ids = rig.matrix("ids", *[rig.T][:steps], rig.B, K, draw=below(4), dtype="int")
    bag = BagBlock(rig.weights("W", 4, 5), ids)
    rig.expect([bag], lambda v: {"y": sum(v["W"][v["ids"][..., k]] for k in range(K))}, y=bag.output)
    for T, B in [(4, 3), (2, 1), (3, 2), (3, 2)]:
        assert rig.check(shared=True, T=T, B=B).keys() == {"y", "dW"}


@pytest.mark.parametrize("reduction", ["batchmean", "mean"])
@pytest.mark.parametrize("kind", [None, *MASKS])
def test_the_squared_error_weighs_its_rows(backend, kind, reduction):
    def formula(v):
        squares = (v["a"] - v["b"]) * (v["a"] - v["b"])
        return reference._reduced(squares * (0.5 if reduction == "mean" else 1), v.get("mask"), reduction)

    def spoil(arrays):
        arrays["a"][arrays["mask"][..., 0] == 0] = np.nan

    rig = Rig()
    a, b = (rig.matrix(name, rig.T, rig.B, 2) for name in "ab")
    mask = kind and rig.matrix("mask", rig.T, rig.B, 1, draw=MASKS[kind], gradient=False)
    block = SseBlock(a, b, mask=mask, reduction=reduction)
    rig.expect([block], formula, loss=lambda: loss_of(block), count=lambda: block.count)
    for T, B in [(4, 3), (2, 1), (3, 2)]:
        assert rig.check(kind and spoil, shared=True, T=T, B=B).keys() == {"loss", "count", "da", "db"}

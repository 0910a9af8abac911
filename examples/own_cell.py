"""Compose a recurrent cell from built-in blocks, and teach it to recall the symbol of a few steps ago.

Run ``python examples/own_cell.py``. The loss falls from log(8) = 2.08 to nearly 0.
"""

from __future__ import annotations

import numpy as np

from pyquagga import Model
from pyquagga.blocks import (
    AddBlock,
    CompositeBlock,
    DotBlock,
    HorizontalStackBlock,
    MultiplyBlock,
    NonlinearityBlock,
    ParameterContainer,
    RowSlicingBlock,
    SequencerBlock,
    SoftmaxCeBlock,
)
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.learning.steps import AdamStep
from pyquagga.matrix import Matrix
from pyquagga.utils import List
from pyquagga.utils.initializers import Constant, Xavier

SYMBOLS, EMBEDDING, HIDDEN = 8, 16, 48
BATCH, LENGTH, DELAY = 32, 10, 2


class MinimalGatedUnit(CompositeBlock):
    """``f = σ([x, h] @ Wf + bf)``, then ``h += mask * f * (tanh([x, f * h] @ Wn + bn) - h)``."""

    def __init__(self, p: ParameterContainer, x: Connector, mask: Connector, prev_h: Connector) -> None:
        x_and_h = HorizontalStackBlock(x, prev_h).output
        f = NonlinearityBlock(DotBlock(p["Wf"], p["bf"], x_and_h).output, "sigmoid").output
        x_and_fh = HorizontalStackBlock(x, MultiplyBlock(f, prev_h).output).output
        new = NonlinearityBlock(DotBlock(p["Wn"], p["bn"], x_and_fh).output, "tanh").output
        change = AddBlock(new, prev_h, weights=[1, -1]).output
        self.h = AddBlock(prev_h, MultiplyBlock(mask, f, change).output).output


def train(steps: int = 300) -> list[float]:
    """The loss at every step."""
    p = ParameterContainer(
        embedding={"init": Xavier(SYMBOLS, EMBEDDING)},
        Wf={"init": Xavier(EMBEDDING + HIDDEN, HIDDEN)},
        bf={"init": Constant(1, HIDDEN)},
        Wn={"init": Xavier(EMBEDDING + HIDDEN, HIDDEN)},
        bn={"init": Constant(1, HIDDEN)},
        V={"init": Xavier(HIDDEN, SYMBOLS)},
    )
    symbols, mask = Matrix.empty(BATCH, LENGTH, "int"), Matrix.empty(BATCH, LENGTH)
    labels, masks = (List([each[:, t] for t in range(LENGTH)]) for each in (symbols, mask))

    embed = RowSlicingBlock(p["embedding"], symbols)
    h0 = Matrix.empty(BATCH, HIDDEN)
    layer = SequencerBlock(MinimalGatedUnit, [p], [embed.output, masks], ["h"], ["h"], [h0])
    scores = SequencerBlock(DotBlock, [p["V"], None], [layer.h[DELAY:]], ["output"])
    loss = SequencerBlock(SoftmaxCeBlock, [], [scores.output, labels, masks[DELAY:]], reduction="mean")
    model = Model([p, embed, layer, scores, loss])
    adam = AdamStep(p.trainable_parameters.values(), FixedValuePolicy(0.02))

    context, rng, losses = Context.default(), np.random.default_rng(0), []
    for _ in range(steps):
        lengths = rng.integers(DELAY + 1, LENGTH + 1, (BATCH, 1))
        symbols.assign_npa(context, rng.integers(0, SYMBOLS, (BATCH, LENGTH), np.int32))
        mask.assign_npa(context, (np.arange(LENGTH) < lengths).astype(np.float32))
        model.fprop()
        model.bprop()
        adam.notify()
        loss.calculate_loss(context)
        context.add_callback(lambda: losses.append(loss.loss))
    context.synchronize()
    return losses


if __name__ == "__main__":
    for step, value in list(enumerate(train()))[::30]:
        print(f"step {step:3}  loss {value:.3f}")

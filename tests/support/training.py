"""A small language model that uses every block."""

import numpy as np

from pyquagga import Model, blocks
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.learning.policies import CosineValuePolicy
from pyquagga.learning.steps import AdamStep
from pyquagga.matrix import Matrix, ShapeElement
from pyquagga.utils import List, initializers
from tests.support.helpers import host, loss_of, subclass

VOCABULARY, EMBEDDING, HIDDEN = 11, 7, 10


class LanguageModel:
    def __init__(self, T=5, B=4, unrolled=False):
        initializers.rng.seed(0)
        shapes = {
            "E": (VOCABULARY, EMBEDDING),
            "W": (EMBEDDING, 4 * HIDDEN),
            "R": (HIDDEN, 4 * HIDDEN),
            "b": (1, 4 * HIDDEN),
            "W2": (HIDDEN, 3 * HIDDEN),
            "R2": (HIDDEN, 3 * HIDDEN),
            "start": (1, HIDDEN),
            "V": (HIDDEN, VOCABULARY),
            "c": (1, VOCABULARY),
        }
        p = blocks.ParameterContainer(**{n: {"init": initializers.Xavier(*s)} for n, s in shapes.items()})
        sizes = ShapeElement(B), ShapeElement(T)
        self.ids, self.labels, self.mask = (Matrix.empty(*sizes, dtype) for dtype in ("int", "int", "float"))
        labels, mask = (
            List([Connector(m[:, t]) for t in range(T)], m.ncols) for m in (self.labels, self.mask)
        )
        Sequencer, Lstm = blocks.SequencerBlock, subclass(blocks.LstmBlock) if unrolled else blocks.LstmBlock

        embedding = blocks.RowSlicingBlock(p["E"], Connector(self.ids))
        start = blocks.RepeatBlock(p["start"], self.ids.nrows, axis=0)
        weights, starts = [p["W"], p["R"], p["b"], 1.0], [start.output] * 2
        self.lstm = Sequencer(Lstm, weights, [embedding.output, mask], "h", "ch", starts, carry_state=True)
        dropout = Sequencer(blocks.DropoutBlock, [0.1], [self.lstm.h], ["output"])
        weights = [p["W2"], p["R2"], None, None]
        gru = Sequencer(blocks.GruBlock, weights, [dropout.output, None], "h", "h", starts[:1], reverse=True)
        scores = Sequencer(blocks.DotBlock, [p["V"], p["c"]], [gru.h], ["output"])
        self.loss = Sequencer(blocks.SoftmaxCeBlock, [], [scores.output, labels, mask], reduction="mean")
        self.model = Model([p, embedding, start, self.lstm, dropout, gru, scores, self.loss])
        self.policy = CosineValuePolicy(0.05, 60, warmup_steps=2)
        self.optimizer = AdamStep(p.trainable_parameters.values(), self.policy, clip_norm=0.5)
        self.parameters, self.stateful = p.parameters, (self.model, self.optimizer, self.policy)

    def feed(self, seed, T=5, B=4):
        """A batch in which each label is the id plus one."""
        rng, context = np.random.default_rng(seed), Context.default()
        ids = rng.integers(VOCABULARY, size=(B, T), dtype=np.int32)
        self.ids.assign_npa(context, ids)
        self.labels.assign_npa(context, (ids + 1) % VOCABULARY)
        self.mask.assign_npa(context, (rng.random((B, T)) < 0.9).astype(np.float32))

    def step(self):
        self.model.fprop()
        self.model.bprop()
        self.optimizer.notify()
        self.policy.notify()

    def train(self, seeds, **sizes):
        losses = []
        for seed in seeds:
            self.feed(seed, **sizes)
            self.step()
            losses.append(loss_of(self.loss))
        return losses

    def weights(self):
        return np.concatenate([host(parameter).ravel() for parameter in self.parameters.values()])

"""A user's program, written for the first release, that goes through each of its layers. It is never updated.

`printed.json` is what it printed under that release, on the CPU.
"""

import contextlib
import io
import json
import logging
import runpy
import sys
from pathlib import Path

import numpy as np

import pyquagga as pq
from pyquagga import text
from pyquagga.blocks import (
    AddBlock,
    CompositeBlock,
    DataBlock,
    DotBlock,
    LstmBlock,
    NonlinearityBlock,
    ParameterContainer,
    RowSlicingBlock,
    SequencerBlock,
    SoftmaxCeBlock,
)
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.learning import RunLoop
from pyquagga.learning.observers import Bproper, Fproper, TrainLossTracker
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.learning.steps import AdamStep, SgdStep
from pyquagga.learning.stopping_criteria import MaxIterCriterion
from pyquagga.matrix import Matrix
from pyquagga.testing import check_backward
from pyquagga.utils.initializers import Constant, Orthogonal, StackedInitializer, Uniform, Xavier

pq.processor_type = sys.argv[1]
rng = np.random.RandomState(0)
sentences = [rng.randint(8, size=rng.randint(2, 7)) for _ in range(48)]
tags = [words % 3 for words in sentences]
numbers, answers = {}, {}


class Doubling:
    def __init__(self, x, device_id=None):
        self.context = Context(device_id)
        self.x, self.dL_dx = x.register_usage(self.context.device_id, self.context.device_id)
        self.output = Connector(Matrix.empty_like(self.x), self.context.device_id)

    def fprop(self):
        self.x.scale(self.context, 2.0, self.output)
        self.output.fprop()

    def bprop(self):
        self.dL_dx.add_scaled(self.context, 2.0, self.output.backward_matrix)


class Residual(CompositeBlock):
    def __init__(self, W, x):
        self.output = AddBlock(x, NonlinearityBlock(DotBlock(W, None, x).output, "tanh").output).output


class Recorder(list):
    notify = list.append


def matrices():
    context, a = Context(), Matrix.from_npa(np.arange(6).reshape(2, 3), "float")
    product = Matrix.empty(2, 2)
    product.assign_dot(context, a, a, "N", "T")
    a.nrows = 1
    numbers["product"] = product.to_host().ravel().tolist()
    numbers["expression"] = pq.exp(a - a.mean(axis=1, keepdims=True)).to_host().ravel().tolist()
    check_backward(Doubling, [rng.randn(2, 3)], rng.randn(2, 3))


def blocks_wired_by_hand():
    data = DataBlock({"x": sentences, "y": tags}, batch_size=16, sequences=["x", "y"], shuffle=False)
    p = ParameterContainer(
        E={"init": Uniform(8, 6), "device_id": 0},
        W={"init": StackedInitializer(Xavier(6, 5), 4, axis=1)},
        R={"init": StackedInitializer(Orthogonal(5, 5), 4, axis=1)},
        b={"init": Constant(1, 20)},
        U={"init": Xavier(5, 5)},
        V={"init": Xavier(5, 3)},
    )
    mask = data.masks["x"]
    x = SequencerBlock(RowSlicingBlock, [p["E"]], [data["x"]], ["output"])
    lstm = SequencerBlock(LstmBlock, [p["W"], p["R"], p["b"], None], [x.output, mask], ["h"], ["c", "h"])
    residual = SequencerBlock(Residual, [p["U"]], [lstm.h], ["output"])
    doubled = SequencerBlock(Doubling, [], [residual.output], ["output"])
    scores = SequencerBlock(DotBlock, [p["V"], None], [doubled.output], ["output"])
    loss = SequencerBlock(SoftmaxCeBlock, [], [scores.output, data["y"], mask], reduction="mean")
    model = pq.Model([p, data, x, lstm, residual, doubled, scores, loss])

    loop, losses = RunLoop(), Recorder()
    tracker = TrainLossTracker(loss, 3, logging.getLogger("program"))
    tracker.add_observer(losses)
    step = AdamStep(p.trainable_parameters.values(), FixedValuePolicy(0.03), clip_norm=0.2)
    for observer in (Fproper(model), Bproper(model), tracker, step, MaxIterCriterion(loop, 13)):
        loop.add_observer(observer)
    loop.start()
    numbers["losses"] = [float(each) for each in losses]
    numbers["weights"] = [float(np.abs(p["V"].to_host()).sum())]


class Tagger(pq.Network):
    size = pq.Option(8)
    words = pq.Tokens(vocabulary=8)
    labels = pq.Tokens(vocabulary=3)
    hidden = pq.Gru(pq.Embedding(words, size), size, bidirectional=True)
    scores = pq.Dense(hidden, 3)
    loss = pq.SoftmaxCe(scores, labels)


class Chain(Tagger):
    loss = pq.Crf(Tagger.scores, Tagger.labels)


def networks():
    data = {"words": sentences, "labels": tags}
    for kind, options in [(Tagger, {"lr": 0.05}), (Chain, {"lr": 1.0, "optimizer": SgdStep})]:
        network = kind(size=6, seed=1)
        history = network.fit(data, valid=data, epochs=8, batch=8, verbose=False, **options)
        network.save(kind.__name__)
        loaded = kind.load(kind.__name__)
        numbers[kind.__name__] = [history.valid[0][1], loaded.evaluate(data)["loss"]]
        answers[kind.__name__] = loaded.predict(words=[[5, 6, 7, 1]])[0].tolist()
        answers[f"{kind.__name__}'s parameters"] = sorted(loaded.parameters)


def command(line):
    sys.argv = ["pyquagga", *line.split()]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            runpy.run_module("pyquagga", run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise
    return output.getvalue()


def jobs():
    Path("reviews.csv").write_text("text,label\n" + "a fine film,good\na dull plot,bad\n" * 15)
    text.train("classifier", "reviews.csv", "reviews", hidden=16, steps=40, verbose=False)
    classifier = text.load("reviews")
    answers["classifier"] = [each.label for each in classifier.predict(["Fine film!", "What a dull plot"])]
    answers["accuracy"] = classifier.evaluate("reviews.csv")["accuracy"]

    device = f"--device {pq.processor_type}"
    Path("names.txt").write_text("Ann B-PER\nleft O\nRome B-LOC\n\nRome B-LOC\nmet O\nAnn B-PER\n\n" * 15)
    command(f"train tagger names.txt --out names --hidden 16 --steps 60 --lr 0.02 --crf {device}")
    Path("new.txt").write_text("Ann left Rome\n")
    answers["tags"] = command(f"predict names new.txt {device}").split()[1::3]
    Path("abc.txt").write_text("abc" * 500)
    command(f"train lm abc.txt --out lm --hidden 16 --steps 60 --lr 0.03 {device}")
    answers["sample"] = command(f"sample lm --prompt a --length 5 --temperature 0 {device}").strip()


for part in (matrices, blocks_wired_by_hand, networks, jobs):
    part()
print(json.dumps({"numbers": numbers, "answers": answers}))

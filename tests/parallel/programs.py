"""Programs that the tests run both alone and as ranks. Each takes a folder and returns what it found.

python -m tests.parallel.programs DEVICE FOLDER PROGRAM...
"""

import contextlib
import io
import pickle
import signal
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
from safetensors.numpy import load_file

import pyquagga as pq
from pyquagga import blocks, parallel
from pyquagga._system import hdf5
from pyquagga.cli import main
from pyquagga.learning import RunLoop, observers
from pyquagga.learning.policies import ConditionalValuePolicy, FixedValuePolicy
from pyquagga.learning.steps import SgdStep
from pyquagga.learning.stopping_criteria import MaxIterCriterion
from pyquagga.matrix import Matrix
from pyquagga.network._running.training import Trainer
from pyquagga.parallel import _buckets
from tests.support import labelled

# Unlike Adam, plain descent shows a gradient of the wrong scale. Some steps are clipped, and some not.
DESCENT = {"lr": 0.3, "optimizer": partial(SgdStep, clip_norm=0.7), "verbose": False}
SUBWORDS = "--tokens=bpe", "--vocabulary=270"


def sentences(count, seed=0):
    rng = np.random.default_rng(seed)
    words = [rng.integers(20, size=rng.integers(1, 9)) for _ in range(count)]
    return {"words": words, "tags": [each % 3 for each in words]}


class Tagger(pq.Network):
    dropout = pq.Option(0.0)
    words, tags = pq.Tokens(20), pq.Tokens(3)
    hidden = pq.Lstm(pq.Embedding(words, 6), 8, layers=2, bidirectional=True, dropout=dropout)
    loss = pq.SoftmaxCe(pq.Dense(hidden, 3), tags)


def outcome(network, history):
    return network.state_dict() | {"train": np.array(history.train), "valid": np.array(history.valid)}


def ragged_tokens(folder):
    """The last batch has one row."""
    network = Tagger()
    return outcome(network, network.fit(sentences(15), sentences(6, 1), epochs=4, batch=7, **DESCENT))


def adam_in_many_buckets(folder):
    network = Tagger()
    with mock.patch.object(_buckets, "BUCKET_BYTES", 1):
        return outcome(network, network.fit(sentences(15), epochs=3, batch=5, verbose=False))


def several_losses(folder):
    """Means over tokens and over rows, one with a parameter of its own, and one that is a plain block."""

    class Both(Tagger):
        mood = pq.Label(2)
        loss = pq.Crf(pq.Dense(Tagger.hidden, 3), Tagger.tags)
        pooled = pq.SoftmaxCe(pq.Dense(pq.Pool(Tagger.hidden, "mean"), 2), mood)
        plain = pq.Apply(blocks.SoftmaxCeBlock, pq.Dense(Tagger.hidden, 3), Tagger.tags, reduction="mean")

    network, data = Both(), sentences(15) | {"mood": np.arange(15) % 2}
    return outcome(network, network.fit(data, epochs=3, batch=7, **DESCENT))


def skipped_targets(folder):
    """The ranks' shares differ in their missing targets, ignored ids and class weights."""

    class Several(Tagger):
        size = pq.Vectors(2)
        loss = pq.SoftmaxCe(pq.Dense(Tagger.hidden, 3), Tagger.tags, weight=[1, 4, 2], smoothing=0.1)
        ignoring = pq.SoftmaxCe(pq.Dense(Tagger.hidden, 3), Tagger.tags, ignore=0)
        sizes = pq.SquaredError(pq.Dense(Tagger.hidden, 2), size)
        penalty = pq.ActivationPenalty(Tagger.hidden, 5, temporal=True)

    data, found = sentences(15), {}
    data["tags"] = [np.ma.array(words % 3, mask=words < 6) for words in data["words"]]
    sizes = {"size": [np.where(words[:, None] > [5, 12], 1.0, np.nan) for words in data["words"]]}
    for network, given in (Tagger(), data), (Several(), data | sizes):
        own = outcome(network, network.fit(given, given, epochs=3, batch=7, **DESCENT))
        found |= {f"{type(network).__name__}.{name}": array for name, array in own.items()}
    return found


def sums(folder):
    """One over the batch, and one over weights, which every rank has in full."""

    class Summing(pq.Network):
        x, y, W = pq.Vector(3), pq.Vector(2), pq.Parameter(3, 2)
        loss = pq.Apply(blocks.SmoothL1Block, pq.Apply(blocks.DotBlock, W, None, x), y, reduction="sum")
        penalty = pq.Apply(blocks.L1CostBlock, W)

    network, x = Summing(), np.random.default_rng(0).standard_normal((11, 3))
    settings = {"epochs": 2, "batch": 5, "lr": 0.02, "optimizer": SgdStep, "verbose": False}
    return outcome(network, network.fit({"x": x, "y": x[:, :2]}, **settings))


def early_stopping(folder):
    """The held-out tags contradict the others."""
    valid = sentences(6, 1)
    valid["tags"] = [(each + 1) % 3 for each in valid["tags"]]
    network = Tagger()
    history = network.fit(sentences(12), valid, epochs=50, batch=5, patience=2, **DESCENT)
    assert history.best_step < history.step < 50 * 3
    network.save(folder / "network")
    return outcome(Tagger.load(folder / "network"), history)


class RunningMean:
    """Passes x on, and moves `mean` towards that of the batch."""

    def __init__(self, mean, x, device_id):
        self.context = pq.context.Context.default(device_id)
        self.mean, self.x, self.output = mean.register_usage(device_id), x.register_usage(device_id), x
        self.total = Matrix.empty_like(self.mean)
        self.training = True

    def set_testing_mode(self):
        self.training = False

    def fprop(self):
        if self.training:
            self.total.assign_npa(self.context, self.x.to_host().mean(0, keepdims=True))
            self.mean.assign_scaled_addition(self.context, 0.5, self.mean, self.total)


def running_statistics(folder):
    class Watching(pq.Network):
        x, y = pq.Vector(4), pq.Label(2)
        mean, fixed = pq.Parameter(1, 4, init=0.0, frozen=True), pq.Parameter(4, 4, frozen=True)
        turned = pq.Apply(blocks.DotBlock, fixed, None, pq.Apply(RunningMean, mean, x))
        loss = pq.SoftmaxCe(pq.Dense(turned, 2), y)

    network, x = Watching(), np.random.default_rng(0).standard_normal((12, 4))
    before = network.state_dict()
    found = outcome(network, network.fit({"x": x, "y": x[:, 0] > 0}, epochs=3, batch=5, **DESCENT))
    assert (found["fixed.W"] == before["fixed.W"]).all()
    assert found["mean.W"].all()
    return found


def wired_by_hand(folder):
    """With a sparse gradient, a penalty on weights, a policy that follows validation, and unseeded starts."""
    rng, lines = np.random.default_rng(parallel.rank()), []
    log = SimpleNamespace(info=lines.append)
    ids = np.random.default_rng(7).integers(12, size=20)
    sets = ({"x": each, "y": each % 3} for each in (ids[:13], ids[13:]))
    data = parallel.ShardedDataBlock(*sets, batch_size=6)
    shapes = {"table": (12, 4), "W": (4, 3)}
    p = blocks.ParameterContainer(**{k: {"init": partial(rng.standard_normal, v)} for k, v in shapes.items()})
    rows = blocks.RowSlicingBlock(p["table"], data["x"], dense=False)
    scores = blocks.DotBlock(p["W"], None, rows.output)
    loss = blocks.SoftmaxCeBlock(scores.output, data["y"])
    penalty = blocks.L2RegularizationBlock(p["W"], 0.01)
    with mock.patch.object(_buckets, "BUCKET_BYTES", 1):
        model = parallel.ParallelModel([p, data, rows, penalty, scores, loss], data.count)

    loop, reports = RunLoop(), []
    rate = ConditionalValuePolicy(0.5, lambda value: value / 2, "rate", log)
    validator, train_loss = observers.Validator(model, 4), observers.TrainLossTracker(loss, 3, log)
    valid = observers.ValidLossTracker(loss, log), observers.ValidAccuracyTracker(loss, log)
    valid[0].add_observer(rate)
    for tracker in valid:
        validator.add_fprop_observer(tracker)
        validator.add_observer(tracker)
    for tracker in (train_loss, *valid):
        tracker.add_observer(SimpleNamespace(notify=reports.append))
    passes = observers.Fproper(model), observers.Bproper(model)
    step = SgdStep(p.trainable_parameters, rate, clip_norm=0.7)
    for observer in (*passes, train_loss, step, validator, MaxIterCriterion(loop, 13)):
        loop.add_observer(observer)
    loop.start()
    assert bool(lines) == (parallel.rank() == 0)
    return p.state_dict() | {"reports": np.array(reports)}


def tokens_wired_by_hand(folder):
    data = parallel.ShardedDataBlock(sentences(11), batch_size=5, sequences=["words", "tags"])
    p = blocks.ParameterContainer(table={"init": lambda: np.random.default_rng(0).standard_normal((20, 3))})
    rows = blocks.SequencerBlock(blocks.RowSlicingBlock, [p["table"]], [data["words"]], ["output"])
    operands = [rows.output, data["tags"], data.masks["tags"]]
    loss = blocks.SequencerBlock(blocks.SoftmaxCeBlock, [], operands, reduction="mean")
    model = parallel.ParallelModel([p, data, rows, loss], lambda: data.count("tags"))
    step = SgdStep(p.trainable_parameters, FixedValuePolicy(1.0))
    for _ in range(9):
        model.fprop()
        model.bprop()
        step.notify()
    return p.state_dict()


def batch_norm(folder):
    """Its own running statistics. The variance is that within the shares, so it is only alike on ranks."""
    x = np.random.default_rng(0).standard_normal((14, 3))
    data = parallel.ShardedDataBlock({"x": x}, batch_size=7)
    p = blocks.ParameterContainer(W={"init": lambda: np.ones(3)})
    model = parallel.ParallelModel([p, data, blocks.BatchNormBlock(p["W"], None, data["x"])], data.count)
    for _ in range(4):
        model.fprop()
        model.bprop()
    return model.state_dict()


def normalised_vectors(folder):
    """For each network, the steps of an epoch in batches of 8, with 0 to 7 examples left over."""

    class Plain(pq.Network):
        x, label = pq.Vector(3), pq.Label(2)
        normal = pq.Apply(blocks.BatchNormBlock, None, None, x)
        loss = pq.SoftmaxCe(pq.Dense(normal, 2), label)

    class FlatteningNorm(blocks.CompositeBlock):
        def __init__(self, image, **running):
            flat = blocks.ReshapeBlock(image, (-1, 3)).output
            normal = blocks.BatchNormBlock(None, None, flat, **running).output
            self.output = blocks.ReshapeBlock(normal, (-1, 1, 3)).output

    class Nested(Plain):
        image = pq.Apply(blocks.ReshapeBlock, Plain.x, (-1, 1, 3))
        mean, variance = pq.Parameter(3, init=0, frozen=True), pq.Parameter(3, init=1, frozen=True)
        normal = pq.Flatten(pq.Apply(FlatteningNorm, image, running_mean=mean, running_var=variance))

    x = np.random.default_rng(0).standard_normal((23, 3))
    return [
        [kind().fit((x[:n], x[:n, 0] > 0), batch=8, verbose=False).step for n in range(16, 24)]
        for kind in (Plain, Nested)
    ]


def saver(folder):
    """Whether this rank writes."""
    with mock.patch.object(hdf5, "check_writable"), mock.patch.object(hdf5, "write") as write:
        observers.Hdf5ValidationSaver({}, folder / "best.h5", None).notify(1.0)
    return write.called


def train(kind, folder, name, *flags, interrupt=None):
    """`pyquagga train`. The last rank gets the signal of `interrupt` during its step."""
    file = folder / f"{kind}.{parallel.rank()}.data"
    file.write_text(labelled.content(kind, 45), encoding="utf-8")
    usual = labelled.flags(kind) | {"steps": 12, "dropout": 0.0, "lr": 0.001, "batch": 5, "precision": "fp32"}
    usual = [f"--{name}" + f"={value}" * (value is not True) for name, value in usual.items()]
    begin_step = Trainer._begin_step

    def begin_step_and_signal(self):
        begin_step(self)
        if interrupt and self._history.step + 1 == interrupt[1] and parallel.rank() == parallel.size() - 1:
            signal.raise_signal(interrupt[0])

    command = ["train", labelled.JOBS[kind], str(file), "--out", str(folder / name), *usual, *flags]
    with mock.patch.object(Trainer, "_begin_step", begin_step_and_signal):
        with contextlib.redirect_stderr(io.StringIO()) as said:
            status = main(command)
        assert status == (128 + interrupt[0] if interrupt else 0), said.getvalue()
    assert bool(said.getvalue()) == (parallel.rank() == 0)
    history = labelled.read_json(folder / name / "history.json")
    curves = {name: np.array(history[name]) for name in ("step", "train", "valid")}
    return load_file(folder / name / "weights.safetensors") | curves


def lm(folder):
    return train("lm", folder, "lm")


def lm_of_fewer_rows_than_ranks(folder):
    train("lm", folder, "narrow", "--batch=1", interrupt=(signal.SIGINT, 5))
    return train("lm", folder, "narrow", "--batch=1", "--resume")


def tagger(folder):
    return train("crf", folder, "tagger")


def classifier(folder):
    return train("classifier", folder, "classifier")


def seq2seq(folder):
    return train("seq2seq", folder, "seq2seq")


def lm_of_subwords(folder):
    train("lm", folder, "lm_of_subwords", *SUBWORDS, interrupt=(signal.SIGINT, 5))
    return train("lm", folder, "lm_of_subwords", *SUBWORDS, "--resume")


def classifier_of_subwords(folder):
    return train("classifier", folder, "classifier_of_subwords", *SUBWORDS)


def seq2seq_of_subwords(folder):
    return train("seq2seq", folder, "seq2seq_of_subwords", *SUBWORDS)


def resuming(folder):
    """With dropout: an unbroken run, one that is stopped, and that one resumed."""
    unbroken = train("lm", folder, "unbroken", "--dropout=0.3")
    stopped = train("lm", folder, "broken", "--dropout=0.3", interrupt=(signal.SIGTERM, 5))
    return unbroken, stopped, train("lm", folder, "broken", "--dropout=0.3", "--resume")


def left_halfway(folder):
    return train("lm", folder, "halfway", interrupt=(signal.SIGINT, 5))


def interrupted_fit(folder):
    steps = []

    def notify():
        steps.append(None)
        if len(steps) == 3 and parallel.rank() == parallel.size() - 1:
            signal.raise_signal(signal.SIGINT)

    try:
        Tagger().fit(
            sentences(15), epochs=9, batch=5, observers=[SimpleNamespace(notify=notify)], verbose=False
        )
    except KeyboardInterrupt:
        return len(steps)
    return None


def dropout_mask(folder):
    p = blocks.ParameterContainer(W={"init": lambda: np.ones((8, 8))})
    dropout = blocks.DropoutBlock(0.5, p["W"])
    parallel.ParallelModel([p, dropout], lambda: 1).fprop()
    return dropout.output.to_host()


def printed(folder):
    with contextlib.redirect_stderr(io.StringIO()) as said:
        Tagger().fit(sentences(5), sentences(1), epochs=2)
    return said.getvalue()


def refusals(folder):
    """Mistakes that every rank raises, after which they can go on together."""

    def differing_sizes():
        p = blocks.ParameterContainer(W={"init": lambda: np.ones((2, 2 + parallel.rank()))})
        parallel.ParallelModel([p], lambda: 1)

    (folder / "a file").touch()
    mistakes = {
        "data": lambda: Tagger().fit(sentences(9, seed=parallel.rank())),
        "model": differing_sizes,
        "folder": lambda: Tagger().save(folder / "a file"),
        "divergence": lambda: Tagger().fit(sentences(9), epochs=9, lr=1e38, optimizer=SgdStep, verbose=False),
        "stdin": lambda: pq.text.train("lm", "-", folder / "piped"),
    }
    found = {}
    for name, mistake in mistakes.items():
        try:
            mistake()
        except Exception as error:
            found[name] = str(error)
    return found


def transport(folder):
    p = blocks.ParameterContainer(W={"init": lambda: np.ones((2, 2))})
    return parallel.ParallelModel([p], lambda: 1)._transport.name


if __name__ == "__main__":
    pq.processor_type, folder, *programs = sys.argv[1:]
    found = {name: globals()[name](Path(folder)) for name in programs}
    Path(folder, f"rank{parallel.rank()}.pickle").write_bytes(pickle.dumps(found))

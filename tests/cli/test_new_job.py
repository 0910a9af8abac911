"""A job needs only its own class and a line in JOBS. This one has no classes and no perplexity."""

import hashlib
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple

import pytest

import pyquagga as pq
from pyquagga.network._running.batches import ShuffledBatches
from pyquagga.text._flags import POSITIVE, SWITCH, Flag, setting, with_flags
from pyquagga.text._jobs import JOBS
from pyquagga.text._model import TextModel, TrainingData
from pyquagga.text._results import Report
from pyquagga.text._settings import Settings
from tests.support.labelled import files, read_json


@dataclass(frozen=True)
class CounterSettings(Settings):
    weight: float = setting(POSITIVE, "what a letter counts for", "W", default=1.0, from_base="required")


class Counting(pq.Network):
    embed = pq.Option()
    letters, total = pq.Tokens(256), pq.Vector(1)
    loss = pq.SquaredError(pq.Dense(pq.Pool(pq.Embedding(letters, embed), "mean"), 1), total)


class Alphabet(list):
    as_json = list.copy


class Words(NamedTuple):
    words: list
    digest: str
    vocabulary: Alphabet = Alphabet()
    valid_digest: None = None


class Estimate(NamedTuple):
    word: str
    share: float
    header = ("word", "share")

    def as_text(self):
        return f"{self.word} has {self.share:g}\n"

    def as_json(self):
        return self._asdict()

    def as_rows(self):
        return [self]


class Counter(TextModel):
    """Estimates the share of a word's letters that are an a."""

    _noun, _training_file, _first_use = "letter counter", "words", "predict {folder} WORDS"
    _settings_class = CounterSettings
    _commands: ClassVar = {"predict": {"rounded": Flag(SWITCH, "to whole numbers")}, "eval": {}}

    @classmethod
    def _read(cls, file, reading, warn, known=None, **_):
        return Words(file.read_text().split(), hashlib.sha256(file.read_bytes()).hexdigest())

    @classmethod
    def _parse_vocabulary(cls, document, reading):
        return Alphabet(document)

    @classmethod
    def _default_settings(cls, device, data, flags):
        return CounterSettings(hidden=1, layers=1, embed=4, batch=4, length=8, dropout=0, lr=0.1, steps=200)

    @classmethod
    def _apply_flags(cls, base, flags, data, warn=None):
        return with_flags(base, flags)

    def _schema(self):
        return Counting, {"embed": self._run.settings.embed}

    def _inputs(self, words):
        totals = [[self._run.settings.weight * word.count("a") / len(word)] for word in words]
        return {"letters": [list(word.encode()) for word in words], "total": totals}

    def _training_data(self, data):
        examples = self.network._examples(self._inputs(data.words), "words")
        return TrainingData(
            batches=ShuffledBatches(self.network._state.inputs, examples, self._run.settings.batch, 0),
            validation=partial(self.network._inference.evaluation.queue, examples),
            sanity_check=None,
            validation_period=100,
            monitor="loss",
            keeps_best=False,
            loss_limit=1e6,
            tokens_per_step=1,
            description=f"{len(data.words)} words",
        )

    def _evaluate(self, path, flags):
        error = self.network.evaluate(self._inputs(path.read_text().split()))["loss"] ** 0.5
        return Report({"error": error}, [f"off by {error:.0f}"])

    def _predict_file(self, path, flags):
        words = path.read_text().split()
        shares = self.network.predict(letters=self._inputs(words)["letters"])[:, 0]
        return map(Estimate, words, (shares.round() + 0 if flags.get("rounded") else shares).tolist())


@pytest.fixture
def words(monkeypatch, write):
    monkeypatch.setitem(JOBS, "counter", Counter)
    return write("aa ab bb abbb")


def test_it_trains_resumes_and_has_its_own_flags_scores_and_output(cli, words, folder, interrupt):
    unbroken = folder.with_name("unbroken")
    pq.text.train("counter", words, unbroken, weight=40, device="cpu", verbose=False)
    interrupt(5)
    assert cli("train", "counter", words, "--out", folder, "--weight", 40).status == 130
    assert (
        "leave out --weight"
        in cli("train", "counter", words, "--out", folder, "--resume", "--weight", 2).error()
    )
    result = cli("train", "counter", words, "--out", folder, "--resume")
    assert (result.warnings(), files(folder)) == ([], files(unbroken))
    assert "nats" not in result.err
    assert result.err.endswith(f"try: pyquagga predict {folder} WORDS\n")
    assert read_json(folder / "config.json")["settings"]["weight"] == 40

    assert cli("eval", folder, words).out == "off by 0\n"
    assert cli("eval", folder, words, "--json").objects() == [
        pq.text.load(folder, device="cpu").evaluate(words)
    ]
    assert cli("predict", folder, words, "--rounded").out == "aa has 40\nab has 20\nbb has 0\nabbb has 10\n"
    assert cli("predict", folder, words, "--rounded", "--csv").out.startswith("word,share\naa,40.0\n")
    assert "holds a letter counter; use predict or eval" in cli("sample", folder).error()
    assert "leave out --spans" in cli("predict", folder, words, "--spans").error()

    tuning = ("train", "counter", words, "--out", folder.with_name("tuned"), "--init", folder, "--steps", 1)
    assert "has --weight 40.0, not 2.0" in cli(*tuning, "--weight", 2).error()
    assert cli(*tuning).status == 0


def test_its_flags_are_checked_and_stay_its_own(cli, words, trained, folder):
    assert "what a letter counts for" in cli("train", "counter", "--help").out
    assert "--weight: must be a number above 0" in cli("train", "counter", words, "--weight", 0).error(2)
    assert "--weight" in cli("train", "lm", words, "--out", folder, "--weight", 1).error(2)
    assert "leave out --rounded" in cli("predict", trained("tagger"), words, "--rounded").error()
    with pytest.raises(TypeError, match="weight must be a number"):
        replace(Counter._default_settings("cpu", None, {}), weight=True)

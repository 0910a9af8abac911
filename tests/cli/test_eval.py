import json
import math

import numpy as np
import pytest

from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.text._lm import scoring
from pyquagga.text._run import FILES


def test_the_loss_matches_a_numpy_lstm(device, cli, model, text, reference):
    losses = reference(model).losses(text.read_text(encoding="utf-8"))
    result = cli("eval", model, text, "--json")
    expected = {"loss": losses.mean(), "perplexity": math.exp(losses.mean()), "count": len(losses)}
    assert (json.loads(result.out), result.err) == (pytest.approx(expected, rel=1e-4), "")


def test_uneven_rows_score_every_token_once(device, cli, model, text, reference, monkeypatch):
    monkeypatch.setattr(scoring, "_SHORTEST_ROW", 100)
    characters = text.read_text(encoding="utf-8")[:387]
    text.write_text(characters, encoding="utf-8")
    # The first row ends with a full window, so in the last batch it is masked throughout.
    rows = characters[:129], characters[128:258], characters[257:]
    losses = np.concatenate([reference(model).losses(row) for row in rows])
    score = json.loads(cli("eval", model, text, "--json").out)
    assert (score["loss"], score["count"]) == (pytest.approx(losses.mean(), rel=1e-4), 386)


@pytest.mark.parametrize(
    ("kind", "tokens", "warning"),
    [
        ("char", "a zebra e\n", "left out: 'x', 'o'"),
        ("word", ["a", "zebra", "<unk>", "\n"], "read as <unk>: 'oxxe'"),
        ("byte", "a zebra oxxe\n", ""),
    ],
)
def test_unseen_tokens_are_handled_openly(cli, train, text, folder, reference, kind, tokens, warning):
    train("--tokens", kind)
    text.write_bytes(b"a zebra oxxe\n")
    result = cli("eval", folder, text, "--json")
    assert warning in result.err
    assert bool(warning) == bool(result.err)
    score = json.loads(result.out)
    assert score["count"] == len(tokens) - 1
    assert score["loss"] == pytest.approx(reference(folder).losses(tokens).mean(), rel=1e-4)


def test_the_plain_report_has_the_same_figures(cli, model, text):
    score = json.loads(cli("eval", model, text, "--json").out)
    report = dict(line.split()[:2] for line in cli("eval", model, text).out.splitlines())
    assert {name: float(figure) for name, figure in report.items()} == pytest.approx(score, rel=1e-3)


def test_a_text_with_nothing_to_score_is_refused(cli, model, text):
    text.write_text("!?a")
    assert "too short" in cli("eval", model, text).error()


def test_a_missing_or_cut_folder_is_named(cli, model, text, tmp_path):
    assert "absent does not exist" in cli("eval", tmp_path / "absent", text).error()
    assert "has no checkpoint.json" in cli("eval", tmp_path, text).error()
    weights = model / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:1000])
    assert "weights.safetensors was cut" in cli("eval", model, text).error()


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("config.json", lambda config: config["settings"].update(layers=10**15)),
        ("config.json", lambda config: config["settings"].update(hidden="16")),
        ("config.json", lambda config: config["reading"].update(tokens="syllable")),
        ("config.json", lambda config: config.clear()),
        ("vocabulary.json", lambda types: types.pop()),
        ("vocabulary.json", lambda types: types.append([])),
        ("history.json", lambda history: history.update(step=31)),
        ("weights.safetensors", lambda weights: weights["embedding.W"].fill(np.nan)),
        ("training.safetensors", lambda state: state.update(stray=np.zeros(1))),
    ],
)
def test_files_that_do_not_belong_together_are_named_despite_good_digests(train, model, name, edit):
    files = Checkpoint(model).load(FILES)
    edit(files[name])
    Checkpoint(model).save(files)
    assert name in train("--resume").error()

import math
import re

import numpy as np
import pytest

from examples import awd_lstm


def test_the_model_has_the_papers_24_million_parameters():
    layers = [(400, 1150), (1150, 1150), (1150, 400)]
    expected = 10_000 * (400 + 1) + sum(4 * width * (inputs + width + 1) for inputs, width in layers)
    network = awd_lstm.AwdLstm(vocabulary=10_000, device="cpu")
    assert sum(each.nelems for each in network.parameters.values()) == expected


@pytest.mark.parametrize(("length", "rows"), [(700, 20), (1501, 80), (71, 1)])
def test_every_word_is_a_target_once_and_follows_its_input(length, rows):
    words, next_words = map(np.hstack, awd_lstm.in_rows(np.arange(length), rows))
    assert next_words.tolist() == list(range(length))
    assert words.tolist() == [length - 1, *range(length - 1)]


def test_the_perplexity_is_that_of_the_whole_text_as_one_sequence(backend, rng, monkeypatch):
    monkeypatch.setattr(awd_lstm, "SCORING_WINDOW", 7)
    network, text = awd_lstm.AwdLstm(vocabulary=9, embed=4, hidden=6), rng.integers(9, size=40)
    network.load_state_dict({name: rng.normal(size=w.shape) for name, w in network.state_dict().items()})
    [probabilities] = network.probabilities(words=[np.roll(text, 1)])
    expected = math.exp(-np.log(probabilities[np.arange(40), text]).mean())
    assert awd_lstm.perplexity(network, text) == pytest.approx(expected, rel=1e-5)


def test_it_learns_and_scores_each_text_by_itself(backend, tmp_path, capsys):
    line = " the quagga grazes near a zebra \n"
    (tmp_path / "ptb.train.txt").write_text(line * 400)
    (tmp_path / "ptb.valid.txt").write_text(line * 30)
    (tmp_path / "ptb.test.txt").write_text(" zebra a near grazes quagga the \n" * 30)
    flags = f"--epochs 20 --embed 16 --hidden 16 --batch 8 --lr 0.03 --device {backend}"
    awd_lstm.main([str(tmp_path), *flags.split()])
    valid, test = map(float, re.findall(r"perplexity: (\S+)", capsys.readouterr().out))
    assert valid < 2
    assert test > 7


def test_a_missing_file_is_named(tmp_path, capsys):
    with pytest.raises(SystemExit):
        awd_lstm.main([str(tmp_path)])
    assert "ptb.train.txt" in capsys.readouterr().err

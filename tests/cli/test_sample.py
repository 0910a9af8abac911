import io
import sys

import pytest


@pytest.mark.parametrize("prompt", ["", "a", "the quagga grazes near a zebra\nthe zebra grazes near a qu"])
def test_greedy_text_matches_a_numpy_lstm(device, cli, model, reference, prompt):
    result = cli("sample", model, "--prompt", prompt, "--length", 20, "--temperature", 0)
    assert (result.status, result.err, len(result.out)) == (0, "", len(prompt) + 21)
    assert result.out.startswith(prompt)
    expected = reference(model)
    read = "\n" + result.out[:-1]
    best = -expected.log_probabilities(read[:-1]).max(axis=1)
    assert expected.losses(read)[-20:] == pytest.approx(best[-20:], abs=1e-4)


def test_the_seed_decides_the_text(cli, model):
    a, b, c = (cli("sample", model, "--length", 50, "--seed", seed).out for seed in (1, 1, 2))
    assert a == b != c


def test_a_tiny_temperature_and_a_top_k_of_one_are_greedy(cli, model):
    flags = ("--temperature", 0), ("--temperature", 1e-30), ("--top-k", 1)
    assert len({cli("sample", model, "--length", 30, *flag).out for flag in flags}) == 1


def test_a_negative_temperature_is_a_usage_error(cli, folder):
    assert "--temperature" in cli("sample", folder, "--temperature", -1).error(status=2)


def test_an_unseen_character_in_the_prompt_is_named(cli, model):
    result = cli("sample", model, "--prompt", "X", "--length", 5)
    assert (result.status, len(result.out)) == (0, 7)
    assert "warning: --prompt" in result.err
    assert "'X'" in result.err


def test_words_are_written_with_spaces(cli, train, text, folder):
    train("--tokens", "word")
    sample = cli("sample", folder, "--prompt", "the zebra", "--length", 30, "--temperature", 0).out
    assert sample.startswith(("the zebra ", "the zebra\n"))
    assert set(sample.split()) <= set(text.read_text(encoding="utf-8").split())
    assert len(sample.split()) + sample.count("\n") == 2 + 30 + 1


@pytest.mark.parametrize("kind", ["char", "byte"])
def test_a_pipe_gets_utf_8_in_any_locale(cli, train, folder, monkeypatch, kind):
    start = "café".encode()
    train("--tokens", kind)
    stdout = io.TextIOWrapper(io.BytesIO(), "ascii")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout)
        assert cli("sample", folder, "--prompt", "café", "--length", 10, "--top-k", 1).status == 0
    assert stdout.buffer.getvalue().startswith(start)
    assert len(stdout.buffer.getvalue()) >= len(start) + 11


def test_a_closed_pipe_ends_sampling_quietly(spawn, model):
    process = spawn("sample", model, "--length", 10**12)
    assert len(process.stdout.read(10)) == 10
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 141)

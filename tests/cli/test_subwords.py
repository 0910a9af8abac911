"""`--tokens bpe` for the language model and the classifier."""

import json
import random
import shutil
import sys
import tracemalloc

import numpy as np
import pytest

import pyquagga.text
from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.text._bpe import Bpe
from pyquagga.text._lm import subwords
from pyquagga.text._lm.subwords import Subwords
from pyquagga.text._lm.tokens import split_prompt
from pyquagga.text._run import FILES
from tests.support.labelled import content, files, read_json

both_jobs = pytest.mark.parametrize("kind", ["lm", "classifier"])


def subwords_in(folder):
    document = read_json(folder / "vocabulary.json")
    return document.get("subwords", document)


def tokens_of(folder, line):
    bpe = Bpe.parse(subwords_in(folder))
    return [bpe.types[each] for each in bpe.encode([line])[0]]


@both_jobs
def test_a_stopped_run_from_a_pipe_goes_on_to_the_same_bits(device, learn, folder, interrupt, kind):
    unbroken, flags = folder.with_name("unbroken"), ("--tokens=bpe", "--steps=8", "--vocabulary=270")
    assert learn(kind, *flags, out=unbroken).warnings() == []
    interrupt(3)
    assert learn(kind, *flags, file="-", stdin=content(kind)).status == 130
    assert "is not the text" in learn(kind, *flags, "--resume", file="-", stdin=content(kind, seed=1)).error()
    assert learn(kind, *flags, "--resume").status == 0
    assert files(folder) == files(unbroken)
    assert len(subwords_in(folder)["types"]) == 270


@both_jobs
def test_fine_tuning_keeps_the_subwords(cli, trained, write, folder, kind):
    base, file = trained(kind, tokens="bpe"), write(content(kind).replace("film", "地図"))
    command = ("train", kind, file, "--out", folder, "--init", base, "--steps=1", "--lr=1e-30")
    assert "keeps its subwords; leave out --vocabulary" in cli(*command, "--vocabulary=300").error()
    assert cli(*command, "--valid", file).warnings() == []
    assert subwords_in(folder) == subwords_in(base)
    usual = write(content(kind), "usual")
    before, after = (cli("eval", each, usual, "--json").objects()[0] for each in (base, folder))
    assert after == pytest.approx(before)


@both_jobs
def test_too_few_subwords_and_a_missing_extra_are_named(learn, folder, monkeypatch, kind):
    assert "256 bytes" in learn(kind, "--tokens=bpe", "--vocabulary=255").error()
    monkeypatch.setitem(sys.modules, "tokenizers.trainers", None)
    assert ".[bpe]" in learn(kind, "--tokens=bpe").error()
    assert not folder.exists()


@both_jobs
def test_a_folder_with_unsound_merges_is_refused(cli, trained, folder, kind):
    checkpoint = Checkpoint(shutil.copytree(trained(kind, tokens="bpe"), folder))
    saved = checkpoint.load(FILES)
    saved["vocabulary.json"].get("subwords", saved["vocabulary.json"])["merges"].append(["x", "y"])
    checkpoint.save(saved)
    assert "vocabulary.json" in cli("eval", folder, "-").error()


def test_a_tagger_reads_words_only(learn):
    assert "--tokens" in learn("tagger", "--tokens=bpe").error(2)


def test_lines_are_scored_as_a_numpy_lstm_scores_their_subwords(cli, trained, reference):
    folder, lines = trained("lm", tokens="bpe"), ["a fine film ", "", "", "  地 the café"]
    bpe = Bpe.parse(subwords_in(folder))
    model, end = reference(folder), tokens_of(folder, "\n")
    model.types = bpe.types
    results = cli("score", folder, "-", "--json", stdin="\r\n".join(lines)).objects()
    for line, result in zip(lines, results, strict=True):
        losses = model.losses(end + tokens_of(folder, line) + end)
        assert result["count"] == len(losses)
        assert result["log_probability"] == pytest.approx(-losses.sum(), rel=1e-5)
    assert results[0]["count"] < len(lines[0]) / 2
    [scores] = cli("eval", folder, "-", "--json", stdin="\n".join(lines)).objects()
    losses = model.losses([token for line in lines for token in tokens_of(folder, line) + end][:-1])
    assert (scores["count"], scores["loss"]) == (len(losses), pytest.approx(losses.mean(), rel=1e-5))


def test_a_sample_has_whole_characters_wherever_it_stops(cli, learn, write, folder):
    learn("lm", "--tokens=bpe", "--vocabulary=256", "--dropout=0", "--steps=100", file=write("地\n" * 200))
    samples = [cli("sample", folder, "--temperature=0", "--length", n).out for n in range(1, 8)]
    assert samples == ["\n", "\n", "地\n", "地\n\n", "地\n\n", "地\n\n", "地\n地\n"]
    with pytest.warns(UserWarning, match="not valid Unicode"):
        pyquagga.text.load(folder).sample("\udcff", 1)


def test_the_text_before_half_a_character_is_not_held_back():
    bpe = Bpe.learn([" 地", " 圧"] * 2, 300)
    [ids] = bpe.encode([" 土"])
    assert [bpe.bytes_of(each) for each in ids] == [b" \xe5\x9c", b"\x9f"]
    assert list(bpe.spell(ids)) == [" ", "土"]
    assert sorted(map(bpe.bytes_of, range(256))) == [bytes([value]) for value in range(256)]
    for token in range(len(bpe.types)):
        assert bpe.bytes_of(token).decode(errors="replace") == bpe.decode([token])


def test_blocks_lose_nothing_and_a_line_does_not_depend_on_the_others(monkeypatch):
    monkeypatch.setattr(subwords, "_BLOCK_CHARACTERS", 16)
    rng = random.Random(0)
    parts = [" ", " the", "quagga", "地", "\t"]
    lines = ["".join(rng.choices(parts, k=rng.randrange(12))) + "\n" for _ in range(200)]
    vocabulary = Subwords.learn(split_prompt("".join(lines), "bpe"), 300)
    together = vocabulary.encode_lines(split_prompt("".join(lines), "bpe"), "it", pytest.fail)
    for line, ids in zip(lines, together, strict=True):
        assert "".join(vocabulary.spell(ids)) == line
        assert np.array_equal(ids, vocabulary.encode(split_prompt(line, "bpe"), "it", pytest.fail))


def test_a_long_text_is_encoded_in_a_few_bytes_a_character(monkeypatch):
    monkeypatch.setattr(subwords, "_BLOCK_CHARACTERS", 1024)
    text = split_prompt("a quagga grazes " * 10_000, "bpe")
    vocabulary = Subwords.learn(text, 256)
    tracemalloc.start()
    try:
        assert len(vocabulary.encode(text, "it", pytest.fail)) == len(text.ids)
        assert tracemalloc.get_traced_memory()[1] < 3 * len(text.ids)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("flags", [{}, {"label_separator": "|"}])
@pytest.mark.filterwarnings("ignore:no text of")
def test_a_classifier_learns_from_subwords(cli, trained, write, flags):
    folder = trained("classifier", tokens="bpe", vocabulary=266, steps=150, **flags)
    assert cli("eval", folder, write(content("classifier", seed=1)), "--json").objects()[0]["accuracy"] == 1
    lines = cli("predict", folder, "-", stdin="a fine film\n\nthe dull plot,\n").out.splitlines()
    assert [line.split("\t")[0] for line in lines] == ["good", "", "bad"]
    assert pyquagga.text.load(folder).encode(["地", ""])["lengths"].tolist() == [4, 0]


@both_jobs
def test_the_exported_file_has_the_merges_and_the_same_scores(cli, trained, tmp_path, kind):
    onnxruntime = pytest.importorskip("onnxruntime")
    folder = trained(kind, tokens="bpe")
    assert cli("export", folder, "--onnx", tmp_path / "m.onnx").status == 0
    session, model = onnxruntime.InferenceSession(tmp_path / "m.onnx"), pyquagga.text.load(folder)
    inputs = model.encode(["a fine 地 film"])
    [scores] = session.run(["scores"], inputs)
    del inputs["lengths"]
    assert scores[0] == pytest.approx(model.network.predict("scores", **inputs)[0], abs=1e-4)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["vocabulary"]) == read_json(folder / "vocabulary.json")

"""The seq2seq job, from the command line and from Python."""

import json
import sys
import unicodedata

import numpy as np
import pytest
import sacrebleu
from safetensors.numpy import load_file

import pyquagga.text
from pyquagga.text._bpe import Bpe
from tests.support.labelled import SEQ2SEQ_FLAGS, files, spelled_pairs

TINY = ["--hidden=8", "--embed=8", "--layers=1", "--batch=8", "--steps=12"]


def table(pairs):
    return "".join(f"{source}\t{target}\n" for source, target in pairs)


@pytest.fixture
def learn(cli, write, folder):
    def run(*flags, file=None, out=folder):
        file = file or write(table(spelled_pairs(60)), "pairs.tsv")
        return cli("train", "seq2seq", file, "--out", out, *TINY, "--tokens=char", *flags)

    return run


@pytest.fixture(scope="module")
def speller(tmp_path_factory):
    """The folder of a model that has learnt to spell words out."""
    file = tmp_path_factory.mktemp("seq2seq") / "pairs.tsv"
    file.write_text(table(spelled_pairs(800)), encoding="utf-8")
    flags = SEQ2SEQ_FLAGS | {"steps": 500, "batch": 32, "dropout": 0.0, "device": "cpu", "verbose": False}
    pyquagga.text.train("seq2seq", file, file.with_name("run"), **flags)
    return file.with_name("run")


def test_it_learns_and_its_outputs_line_up_with_the_file(device, cli, speller):
    pairs = spelled_pairs(40, seed=1)
    lines = "\n\n".join(source for source, _ in pairs)
    for beam in (1, 4):
        result = cli("predict", speller, "-", "--beam", beam, stdin=lines)
        assert (result.out, result.err) == ("\n\n".join(target for _, target in pairs) + "\n", "")
    first, blank, *_ = cli("predict", speller, "-", "--json", stdin=lines).objects()
    assert -2 < first.pop("log_probability") < 0
    assert first == {"line": 1, "source": pairs[0][0], "output": pairs[0][1]}
    assert blank == {"line": 2, "source": "", "output": "", "log_probability": None}
    model = pyquagga.text.load(speller, device=device)
    assert model.predict(["ébé", " ", unicodedata.normalize("NFD", "ébé")]) == ["É B É", "", "É B É"]
    assert model.predict([]) == []


def test_eval_scores_the_text_as_sacrebleu_does(cli, speller, write):
    sources, outputs = ["abcab", "cabba", "ba"], ["A B C A B", "C A B B A", "B A"]
    targets = ["A B C A B", "C A B B Z Z", "B"]
    result = cli(
        "eval", speller, write("\n".join(sources)), "--target", write("\n".join(targets), "t"), "--json"
    )
    (scores,) = result.objects()
    assert (scores["error_rate"], scores["token_error_rate"], scores["count"]) == (2 / 3, 3 / 12, 15)
    assert scores["bleu"] == pytest.approx(sacrebleu.corpus_bleu(outputs, [targets]).score)
    assert scores["chrf"] == pytest.approx(sacrebleu.corpus_chrf(outputs, [targets]).score)
    (warning,) = result.warnings()
    assert "2 of 12 target words are not in the model's vocabulary" in warning


def test_without_sacrebleu_the_other_scores_remain(speller, write, monkeypatch):
    monkeypatch.setitem(sys.modules, "sacrebleu.metrics", None)
    with pytest.warns(UserWarning, match="pip install sacrebleu"):
        scores = pyquagga.text.load(speller, device="cpu").evaluate(write("ab\tA B\n"), beam=1)
    assert (scores["error_rate"], scores["bleu"], scores["chrf"]) == (0, None, None)


def test_unseen_symbols_and_long_sources_are_counted(cli, speller):
    result = cli("predict", speller, "-", "--csv", stdin="=axx\n" + "ab" * 200)
    assert result.out.splitlines()[1].startswith("1,'=axx,")
    assert "3 of 404 source characters are not in the model's vocabulary" in result.warnings()[0]
    assert "1 sources were cut to the 256 tokens" in result.warnings()[1]


def test_incomplete_and_long_pairs_are_counted_and_left_out(learn, write):
    text = "\tA\nab\t\n" + table(spelled_pairs(15)) + "a" * 21 + "\tA\n"
    result = learn("--length=20", file=write(text))
    assert "line 1: no source; skipping such incomplete pairs, 2 in all" in result.warnings()[0]
    assert "line 18: over --length 20; leaving such long pairs out of training, 1 in all" in result.err
    assert " 15 pairs, " in result.err
    assert "raise --length" in learn("--length=1", "--overwrite", file=write("ab\tA B\n")).error()


def test_parallel_files_train_as_their_table_does(learn, write, folder):
    def parallel(pairs, name):
        return [write("\n".join(side), f"{name}.{i}") for i, side in enumerate(zip(*pairs, strict=True))]

    valid = spelled_pairs(9, seed=2)
    assert learn("--valid", write(table(valid), "valid.tsv")).status == 0
    (sources, targets), held_out = parallel(spelled_pairs(60), "train"), parallel(valid, "valid")
    other, flags = folder.with_name("other"), ["--target", targets, "--valid", held_out[0]]
    assert "--valid-target" in learn(*flags, file=sources, out=other).error()
    assert "has 9 lines, but" in learn(*flags, "--valid-target", targets, file=sources, out=other).error()
    assert learn(*flags, "--valid-target", held_out[1], file=sources, out=other).status == 0
    for name in ("weights.safetensors", "history.json", "vocabulary.json"):
        assert (other / name).read_bytes() == (folder / name).read_bytes()


@pytest.mark.parametrize("tokens", ["word", "byte", "bpe"])
def test_a_stopped_run_goes_on_to_the_same_bits(device, cli, learn, folder, interrupt, tokens):
    unbroken, flags = folder.with_name("unbroken"), ["--target-tokens", tokens, "--steps=60"]
    assert learn(*flags, out=unbroken).status == 0
    interrupt(7, 53)
    assert [learn(*flags, "--resume").status for _ in range(2)] == [130, 130]
    assert "--target-tokens" in learn("--target-tokens=char", "--steps=60", "--resume").error()
    assert learn(*flags, "--resume").status == 0
    assert files(folder) == files(unbroken)
    assert cli("plot", folder).status == 0
    assert cli("predict", folder, "-", stdin="ab\n\nc\n").out.count("\n") == 3


def test_fine_tuning_keeps_every_weight_and_adds_new_tokens_before_the_end(cli, speller, write, folder):
    file = write(table([*spelled_pairs(8), ("az", "A Z")]))
    assert (
        cli("train", "seq2seq", file, "--out", folder, "--init", speller, "--steps=1", "--lr=1e-9").status
        == 0
    )
    old, new = (load_file(each / "weights.safetensors") for each in (speller, folder))
    assert json.loads((folder / "vocabulary.json").read_text())["target"][-1] == "Z"
    np.testing.assert_allclose(np.delete(new["target_vectors.W"], -2, 0), old["target_vectors.W"], atol=1e-6)
    np.testing.assert_allclose(np.delete(new["scores.b"], -2, 1), old["scores.b"], atol=1e-6)
    assert cli("predict", folder, "-", stdin="cab").out == "C A B\n"


def test_the_exported_files_decode_as_the_model_does(cli, speller, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    assert cli("export", speller, "--onnx", tmp_path / "m.onnx").status == 0
    encoder, step = (onnxruntime.InferenceSession(tmp_path / name) for name in ("m.onnx", "m.decoder.onnx"))
    model, texts = pyquagga.text.load(speller, device="cpu"), ["abc", "é", "ccabé"]
    feed = dict(
        zip([x.name for x in encoder.get_outputs()], encoder.run(None, model.encode(texts)), strict=True)
    )
    chosen = [np.full(3, step.get_outputs()[0].shape[1] - 1)]
    for _ in range(8):
        scores, *states = step.run(None, {"previous": chosen[-1], **feed})
        feed |= {x.name.removesuffix(".next"): y for x, y in zip(step.get_outputs()[1:], states, strict=True)}
        chosen.append(scores.argmax(1))
    assert list(map(model.decode, np.transpose(chosen[1:]))) == model.predict(texts, beam=1)


def test_export_replaces_no_other_file(cli, speller, model, write, tmp_path):
    path, notes = tmp_path / "m.onnx", write("notes")
    assert "--overwrite" in cli("export", speller, "--onnx", path, "--decoder", notes).error()
    assert "a file each" in cli("export", speller, "--onnx", path, "--decoder", path).error()
    assert "has no decoder" in cli("export", model, "--onnx", path, "--decoder", notes).error()
    assert (path.exists(), notes.read_text()) == (False, "notes")


def test_whole_words_as_tokens_are_pointed_out(learn, write):
    file = write(table((f"w{i}", "A B") for i in range(90)))
    assert (
        "each source is one word, and so one token; pass --tokens char"
        in learn("--tokens=word", file=file).err
    )


def test_targets_that_repeat_their_sources_are_pointed_out(learn, write):
    file = write("ab\nc\n")
    assert "every target is the same as its source" in learn("--target", file, file=file).warnings()[0]


def test_a_table_with_chosen_columns_can_be_validated_on_parallel_files(learn, write):
    valid = ("--valid", write("AB\n", "a"), "--valid-target", write("ab\n", "b"))
    result = learn("--source-column=2", *valid)
    assert (result.warnings(), "valid loss" in result.err) == ([], True)


def test_a_length_penalty_that_would_overflow_is_refused(cli, speller):
    assert "from 0 to 10" in cli("predict", speller, "-", "--length-penalty=1000", stdin="ab").error(2)
    assert cli("predict", speller, "-", "--length-penalty=10", stdin="ab").status == 0


def test_the_scores_of_the_report_line_up(cli, speller):
    lines = cli("eval", speller, "-", stdin="ab\tA B").out.splitlines()
    assert [line.index(line.split()[1]) for line in lines] == [len("token_error_rate  ")] * 7


def test_subwords_give_back_any_text_and_never_half_a_character():
    bpe, text = Bpe.learn(["the quagga grazes"] * 3, 300), " the 地 quagga\n\tzebra \u200d"
    (ids,) = Bpe.parse(json.loads(json.dumps(bpe.as_json()))).encode([text])
    assert bpe.decode(ids) == "".join(bpe.spell(ids)) == text
    assert len(bpe.encode([" quagga"])[0]) == 1
    assert list(bpe.spell(bpe.encode(["地"])[0])) == ["", "", "地"]
    for damaged in ({"types": bpe.types[1:]}, {"merges": [["a", "地"]]}, {"merges": 3}):
        assert Bpe.parse(bpe.as_json() | damaged) is None

import json
import sys

import numpy as np
import pytest

import pyquagga.text
from tests.support.labelled import JOBS, LABELLERS, files, read_json

onnxruntime = pytest.importorskip("onnxruntime")

BATCHES = [["a film"], ["the dull plot, the café " * 9, "so-so", "", "a fine film"]]


@pytest.fixture
def exported(cli, tmp_path):
    def export(folder):
        assert cli("export", folder, "--onnx", tmp_path / "model.onnx")[:2] == (0, "")
        return onnxruntime.InferenceSession(str(tmp_path / "model.onnx"))

    return export


def log_softmax(scores):
    return scores - np.log(np.exp(scores).sum(axis=-1, keepdims=True))


@pytest.mark.parametrize("kind", LABELLERS)
def test_a_labellers_file_gives_the_same_scores(trained, exported, kind):
    session, model = exported(trained(kind)), pyquagga.text.load(trained(kind))
    for texts in BATCHES:
        [scores] = session.run(["scores"], model.encode(texts))
        for text, row in zip(texts, scores, strict=True):
            alone = model.encode([text])
            if length := alone.pop("lengths")[0]:
                expected = model.network.predict("scores", **alone)[0]
                assert (row if kind == "classifier" else row[:length]) == pytest.approx(expected, abs=1e-4)
    metadata = session.get_modelmeta().custom_metadata_map
    assert (metadata["model"], json.loads(metadata["vocabulary"])["labels"]) == (JOBS[kind], model.labels)


def test_the_encoded_text_is_what_predict_reads(trained, exported):
    folder, texts = trained("classifier", length=12), ["Café, FINE!", "a film " * 6 + "dull"]
    model = pyquagga.text.load(folder)
    [scores] = exported(folder).run(None, model.encode(texts))
    with pytest.warns(UserWarning, match="first 12 tokens"):
        confidences = [each.confidence for each in model.predict(texts)]
    assert np.exp(log_softmax(scores)).max(axis=1) == pytest.approx(confidences, rel=1e-4)


def test_a_crfs_file_has_its_transitions(trained, exported):
    model = pyquagga.text.load(trained("crf"))
    [moves] = exported(trained("crf")).run(["loss.transitions"], model.encode(["Ann"]))
    assert np.array_equal(moves, model.network.state_dict()["loss.transitions"])


@pytest.mark.parametrize("kind", ["char", "word"])
def test_a_language_models_file_matches_a_numpy_lstm(trained, exported, reference, kind):
    folder = trained("lm", tokens=kind)
    session, model = exported(folder), pyquagga.text.load(folder)
    for texts in BATCHES:
        for text, row in zip(texts, session.run(None, model.encode(texts))[0], strict=True):
            expected = reference(folder).log_probabilities(
                ["\n", *(text if kind == "char" else text.split())]
            )
            assert log_softmax(row[: len(expected)]) == pytest.approx(expected, abs=1e-4)
    metadata = session.get_modelmeta().custom_metadata_map
    assert (metadata["tokens"], json.loads(metadata["vocabulary"])) == (
        kind,
        read_json(folder / "vocabulary.json"),
    )


def test_a_place_that_cannot_take_the_file_is_named(cli, trained, tmp_path):
    folder = trained("tagger")
    before = files(folder)
    for path, cause in [
        (tmp_path, "it is a folder"),
        (tmp_path / "absent" / "a.onnx", "its folder does not exist"),
        (tmp_path / ("long" * 100), "too long"),
        (folder / "weights.safetensors", "is a part of the model"),
    ]:
        assert cause in cli("export", folder, "--onnx", path).error()
    assert files(folder) == before


def test_a_model_too_large_for_onnx_is_refused(cli, trained, tmp_path, monkeypatch):
    monkeypatch.setattr("pyquagga.network._export._MAX_BYTES", 100)
    assert "train a smaller model" in cli("export", trained("lm"), "--onnx", tmp_path / "a.onnx").error()


def test_a_missing_extra_is_named(cli, trained, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert ".[onnx]" in cli("export", trained("lm"), "--onnx", tmp_path / "a.onnx").error()
    assert not (tmp_path / "a.onnx").exists()


def test_only_an_onnx_file_is_replaced_unasked(cli, trained, tmp_path):
    folder, path = trained("tagger"), tmp_path / "precious.onnx"
    other_weights = (trained("lm") / "weights.safetensors").read_bytes()
    for precious in (b"a\tb\n", b"\x08\x07", other_weights):
        path.write_bytes(precious)
        assert "is not an ONNX model" in cli("export", folder, "--onnx", path).error()
        with pytest.raises(pyquagga.text.InputError, match="overwrite"):
            pyquagga.text.load(folder).export_onnx(path)
        assert path.read_bytes() == precious
    assert cli("export", folder, "--onnx", path, "--overwrite").status == 0
    assert cli("export", trained("lm"), "--onnx", path).status == 0
    assert onnxruntime.InferenceSession(str(path)).get_modelmeta().custom_metadata_map["model"] == "lm"
    path.write_bytes(b"")
    assert cli("export", folder, "--onnx", path).status == 0
    assert (
        "a part of the model"
        in cli("export", folder, "--onnx", folder / "config.json", "--overwrite").error()
    )


def test_a_language_model_with_its_state_goes_on_token_by_token(cli, trained, tmp_path):
    model, path = pyquagga.text.load(trained("lm")), tmp_path / "lm.onnx"
    assert cli("export", trained("lm"), "--onnx", path, "--state").status == 0
    session, state = onnxruntime.InferenceSession(str(path)), dict(model.network.stream().state)
    tokens = model.encode([model.sample(length=6, seed=0)])["tokens"]
    for t, expected in enumerate(model.network.predict("scores", tokens=tokens)[0]):
        scores, *after = session.run(
            None, {"tokens": tokens[:, [t]], "lengths": np.ones(1, np.int32), **state}
        )
        state = dict(zip(state, after, strict=True))
        np.testing.assert_allclose(scores[0, 0], expected, atol=1e-5)
    assert "only a language model" in cli("export", trained("tagger"), "--onnx", path, "--state").error()

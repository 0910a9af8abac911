"""Each token of a file of examples takes a few bytes, from reading it to making the first batch."""

import json
import tracemalloc

import pytest

from pyquagga._readers import files
from pyquagga.text._labelling import texts
from pyquagga.text._planning import new_run

WORDS = 20
FORMS = {
    "conll": lambda words, label: "".join(f"{word}\t{label}\n" for word in words),
    "conllu": lambda words, label: "".join(
        f"{place}\t{word}\t_\t{label}\t_\t_\t0\troot\t_\t_\n" for place, word in enumerate(words, 1)
    ),
    "tsv": lambda words, label: f"{' '.join(words)}\t{label}",
    "csv": lambda words, label: f'"{" ".join(words)}",{label}',
    "jsonl": lambda words, label: json.dumps({"text": " ".join(words), "label": label}),
    "txt": lambda words, label: f"{label} {' '.join(words)}",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_token_takes_a_few_bytes(tmp_path, monkeypatch, form):
    # Buffers of a fixed size would hide what grows in so small a file.
    monkeypatch.setattr(files, "CHUNK_BYTES", 4096)
    monkeypatch.setattr(texts, "_IDS_AT_ONCE", 1000)
    for module in ("lines", "tables", "rows"):
        monkeypatch.setattr(f"pyquagga._readers.{module}.SAMPLE_LINES", 30)

    def write(examples):
        words = ([f"w{(i * i + 31 * place) % 307}" for place in range(WORDS)] for i in range(examples))
        path = tmp_path / f"{examples}.{form}"
        path.write_text("".join(FORMS[form](each, "AB"[i % 2]) + "\n" for i, each in enumerate(words)))
        return path

    job, valid = "tagger" if form.startswith("conll") else "classifier", write(10)
    flags = {"hidden": 2, "embed": 2, "layers": 1, "batch": 2, "valid": valid, "device": "cpu"}
    model, _ = new_run(job, valid, flags, pytest.fail, pytest.fail)

    def peak(path):
        tracemalloc.start()
        try:
            model._training_data(model._read(path, model._run.reading, pytest.fail)).batches[0]
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(valid)  # for the imports and the caches
    small, large = (peak(write(examples)) for examples in (300, 1300))
    assert large - small < 12 * 1000 * WORDS

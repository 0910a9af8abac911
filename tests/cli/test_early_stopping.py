import pytest

from tests.support.labelled import content, files, read_json


@pytest.fixture(params=["crf", "classifier", "lm"])
def worsening(request, learn, write):
    """Trains against held-out data that contradicts the file, so that validation soon stops improving."""
    kind = request.param
    lies = content(kind, 12, 1)[::-1] if kind == "lm" else content(kind, 12, 1)
    for a, b in (("good", "bad"), ("B-PER", "B-LOC")):
        lies = lies.replace(a, "\0").replace(b, a).replace("\0", b)
    valid, steps = write(lies), 800
    flags = ("--valid", valid, "--patience", 2, "--steps", steps, "--lr", 0.01 if kind == "lm" else 0.03)

    def train(*more, **options):
        return learn(kind, *flags, *more, **options)

    train.valid, train.steps = valid, steps
    return train


def loss_of(cli, folder, file):
    return cli("eval", folder, file, "--json").objects()[0]["loss"]


def test_training_stops_and_keeps_the_best_weights(device, cli, worsening, folder):
    result = worsening("--precision", "fp32")
    history = read_json(folder / "history.json")
    (best, kept), _, (last, loss) = history["valid"][-3:]
    assert (history["best_step"], history["step"]) == (best, last)
    assert last < worsening.steps
    assert f"keeping step {best}," in result.err
    assert loss_of(cli, folder, worsening.valid) == pytest.approx(kept, rel=1e-4)
    assert kept != pytest.approx(loss, rel=1e-3)


def test_an_unfinished_folder_has_the_best_weights_and_goes_on_to_the_same_bits(worsening, folder, interrupt):
    unbroken = folder.with_name("unbroken")
    worsening(out=unbroken)
    interrupt(read_json(unbroken / "history.json")["step"] - 3)
    assert worsening().status == 130
    assert files(folder)["weights.safetensors"] == files(unbroken)["weights.safetensors"]
    for _ in ("going on", "with nothing left to do"):
        assert worsening("--resume").status == 0
        assert files(folder) == files(unbroken)

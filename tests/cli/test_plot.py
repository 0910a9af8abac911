import shutil
import sys

import pytest

import pyquagga.text
from pyquagga.cli import _plot

pytest.importorskip("matplotlib")


def test_the_picture_goes_beside_the_model_or_where_asked(cli, trained, tmp_path):
    folder = shutil.copytree(trained("lm"), tmp_path / r"$\odd$")
    assert cli("plot", folder) == (0, f"{folder / 'curves.png'}\n", "")
    assert (folder / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert cli("plot", folder, "--out", tmp_path / "a.SVG").status == 0
    assert "<svg" in (tmp_path / "a.SVG").read_text()
    assert pyquagga.text.load(folder).history.step == 50


def test_the_curves_are_the_history(trained):
    history = pyquagga.text.load(trained("tagger")).history
    losses, scores = (
        {line.get_label(): list(zip(*line.get_data(), strict=True)) for line in axes.lines}
        for axes in _plot._draw(history, "run").axes
    )
    kept = {"weights kept": [(history.best_step, 0), (history.best_step, 1)]}
    assert losses == {"training batch": history.train, "held out": history.valid} | kept
    assert scores == history.metrics | kept


def test_a_place_that_cannot_take_the_picture_is_named(cli, trained, tmp_path):
    assert "must end in one of .png" in cli("plot", trained("lm"), "--out", tmp_path / "a.doc").error()
    assert "does not exist" in cli("plot", trained("lm"), "--out", tmp_path / "absent" / "a.png").error()
    (tmp_path / "link.png").symlink_to(tmp_path / "absent" / "a.png")
    assert "choose another --out" in cli("plot", trained("lm"), "--out", tmp_path / "link.png").error()


def test_a_missing_extra_is_named(cli, trained, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert ".[plot]" in cli("plot", trained("lm")).error()


@pytest.mark.parametrize("name", ["a.png", "a.svg", "a.pdf"])
def test_only_a_picture_is_replaced_unasked(cli, trained, tmp_path, name):
    path, thesis = tmp_path / name, b"%PDF-1.5\nA thesis, with figures by Matplotlib"
    path.write_bytes(thesis)
    assert "is not a picture" in cli("plot", trained("lm"), "--out", path).error()
    assert path.read_bytes() == thesis
    assert cli("plot", trained("lm"), "--out", path, "--overwrite").status == 0
    first = path.read_bytes()
    assert cli("plot", trained("tagger"), "--out", path).status == 0
    assert path.read_bytes() not in (first, thesis)

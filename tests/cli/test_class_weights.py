"""Weighing a classifier's labels."""

import pytest

from pyquagga import text
from tests.support.labelled import SIZES, read_json, table


def probabilities(write, folder, cells, **flags):
    """After training on texts that are all the same, and so say nothing of their labels."""
    file = write(table([("a film", cell) for cell in cells]), "same.csv")
    flags = SIZES | {"batch": len(cells), "dropout": 0, "steps": 150, "verbose": False} | flags
    with pytest.warns(UserWarning, match="without validation"):  # So that the last weights are kept.
        model = text.train("classifier", file, folder, **flags)
    inputs = model.encode(["a film"])
    return model.network.probabilities(words=inputs["words"], spelling=inputs["spelling"])[0]


@pytest.mark.parametrize(
    ("weights", "products"),
    [(None, [12, 4, 2]), ("balanced", [1, 1, 1]), ("c=9, a=0.5", [6, 4, 18]), ({"b": 6}, [12, 24, 2])],
)
def test_the_best_guess_follows_count_times_weight(backend, write, folder, weights, products):
    found = probabilities(write, folder, "a" * 12 + "b" * 4 + "c" * 2, class_weights=weights)
    assert found == pytest.approx([each / sum(products) for each in products], abs=0.01)


@pytest.mark.parametrize(
    ("weights", "expected"),
    [(None, [15 / 18, 3 / 18]), ("balanced", [0.5, 0.5]), ("b=10", [15 / 18, 30 / 45])],
)
def test_with_several_labels_a_weight_multiplies_the_odds(backend, write, folder, weights, expected):
    cells = ["a"] * 14 + ["a|b"] + ["b"] * 2 + [""]
    with pytest.warns(UserWarning, match="counts as having none"):
        found = probabilities(write, folder, cells, class_weights=weights, label_separator="|")
    assert found == pytest.approx(expected, abs=0.01)


def test_a_heavy_label_is_not_taken_for_divergence(learn, write):
    file = write(table([("a film", "a|b"), ("a plot", "a")] * 10))
    flags = "--label-separator", "|", "--class-weights", "b=1000", "--steps", 2
    assert learn("classifier", *flags, file=file).status == 0


def test_the_folder_has_the_numbers_and_resuming_keeps_to_them(cli, learn, write, folder, interrupt):
    file = write(table([("fine", "good")] * 30 + [("dull", "bad")] * 10))
    interrupt(5)
    assert learn("classifier", "--class-weights", "balanced", "--valid", file, file=file).status == 130
    assert read_json(folder / "config.json")["settings"]["class_weights"] == {"bad": 2, "good": 2 / 3}
    error = learn("classifier", "--resume", "--class-weights", "bad=3", file=file).error()
    assert f"--class-weights bad=2.0,good={2 / 3}, not bad=3.0; leave out --class-weights" in error
    result = learn("classifier", "--resume", "--class-weights", "balanced", file=file)
    assert "valid macro_f1 of 1.0000" in result.err


@pytest.mark.parametrize(
    "weights", ["equal", "3,1", "good=0", "good=-1", "good=nan", "good=1,good=2", "=2", ""]
)
def test_weights_that_cannot_be_read_are_refused(learn, weights):
    assert "must be 'balanced', or labels with" in learn("classifier", f"--class-weights={weights}").error(2)


@pytest.mark.parametrize("weights", [{}, {"good": "2"}, {"good": True}, {1: 2, "1": 3}, [1, 2]])
def test_python_refuses_them_too(folder, weights):
    with pytest.raises((TypeError, ValueError), match="class_weights must be 'balanced'"):
        text.train("classifier", "unread.csv", folder, class_weights=weights)


def test_an_unknown_label_is_named(learn, folder):
    error = learn("classifier", "--class-weights", "god=2").error()
    assert "names 'god', which is no label; choose among 'bad', 'good', 'mixed'" in error
    assert not (folder / "config.json").exists()

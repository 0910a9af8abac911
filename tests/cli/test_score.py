import pytest

import pyquagga.text

LINES = ["a fine film", "", "the dull café " * 30, "  ", "a", "the plot, the film"]


def tokens_of(line, kind):
    return {"char": list(line), "byte": list(line.encode().decode("latin-1")), "word": line.split()}[kind]


@pytest.mark.parametrize("kind", ["char", "byte", "word"])
def test_each_line_matches_a_numpy_lstm(device, cli, trained, write, reference, kind):
    folder = trained("lm", tokens=kind)
    losses = [reference(folder).losses(["\n", *tokens_of(line, kind), "\n"]) for line in LINES]
    result = cli("score", folder, write("\n".join(LINES)), "--json")
    expected = [{"line": n, "log_probability": -x.sum(), "count": len(x)} for n, x in enumerate(losses, 1)]
    assert (result.objects(), result.err) == ([pytest.approx(each, rel=1e-4) for each in expected], "")
    totals = [each["log_probability"] for each in result.objects()]
    plain = cli("score", folder, "-", stdin="\n".join(LINES) + "\n").out
    assert list(map(float, plain.splitlines())) == pytest.approx(totals, abs=1e-4)
    assert pyquagga.text.load(folder).score(LINES) == totals


def test_many_lines_keep_their_order_and_ignore_each_other(device, trained):
    model = pyquagga.text.load(trained("lm"))
    alone = [model.score([line])[0] for line in LINES]
    assert model.score(LINES * 20) == pytest.approx(alone * 20, rel=1e-4)


@pytest.mark.parametrize(
    ("kind", "read", "fate"),
    [("char", ["a  film", ""], "left out"), ("word", [["a", "<unk>", "film"], ["<unk>"]], "read as <unk>")],
)
def test_unknown_tokens_are_handled_openly(cli, trained, reference, kind, read, fate):
    folder = trained("lm", tokens=kind)
    result = cli("score", folder, "-", "--json", stdin="a ZZ film\r\n!")
    expected = [-reference(folder).losses(["\n", *tokens, "\n"]).sum() for tokens in read]
    assert [each["log_probability"] for each in result.objects()] == pytest.approx(expected, rel=1e-4)
    assert [each["count"] for each in result.objects()] == [len(tokens) + 1 for tokens in read]
    assert ["stdin: " in warning and fate in warning for warning in result.warnings()] == [True]


def test_a_model_that_never_saw_a_line_end_scores_lines_without_it(cli, learn, write, folder, reference):
    learn("lm", "--steps", 2, file=write("ab" * 50))
    scores = cli("score", folder, "-", "--json", stdin="ba\n\nb").objects()
    expected = [-reference(folder).losses("aba").sum(), 0, -reference(folder).losses("ab").sum()]
    assert [each["log_probability"] for each in scores] == pytest.approx(expected, rel=1e-4)

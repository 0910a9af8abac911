"""The Python snippets of a page run, in order, as one program."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"


def run_page(name):
    names = {"__name__": "page"}
    for snippet in re.findall(r"```python\n(.*?)```", (DOCS / name).read_text(encoding="utf-8"), re.DOTALL):
        exec(snippet, names)
    return names


def test_the_guide(backend):
    names = run_page("models.md")
    assert names["loss"].loss < 0.1
    assert len(names["layer"].h) == names["T"]


@pytest.mark.gpu
def test_the_raw_wrappers(capsys):
    run_page("cuda.md")
    assert capsys.readouterr().out == "14.0\n"

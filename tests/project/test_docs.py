"""The documentation: its Python runs, its links lead somewhere, and it leaves no public name out."""

import importlib
import re
from pathlib import Path

import pytest

import pyquagga
from pyquagga.matrix import CpuMatrix, GpuMatrix

ROOT = Path(__file__).parents[2]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
}
PUBLIC_MODULES = [
    *(
        "blocks",
        "connector",
        "context",
        "matrix",
        "testing",
        "utils",
        "utils.initializers",
        "learning",
        "network",
        "parallel",
        "text",
        "random",
    ),
    *(f"learning.{name}" for name in ("observers", "policies", "steps", "stopping_criteria")),
]


def snippets(page):
    """Each is padded to its place in the page, so that a traceback gives the page's line numbers."""
    text = PAGES[page]
    found = re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return ["\n" * text.count("\n", 0, each.start(1)) + each[1] for each in found]


def prose(page):
    return re.sub(r"^```.*?^```", "", PAGES[page], flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)])
def test_a_pages_snippets_run_in_order_and_print_what_they_say(backend, page, tmp_path, monkeypatch, capsys):
    """The snippets hold their own assertions. A comment on or under a `print` gives its output."""
    if backend == "cpu" and re.search(r"import .*\b(cudart|cublas)\b", "".join(snippets(page))):
        pytest.skip("raw CUDA calls need a card")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "page"}
    for snippet in snippets(page):
        exec(compile(snippet, ROOT / page, "exec"), names)
        printed = capsys.readouterr().out.splitlines()
        for promised in re.findall(r"print\(.*\)(?:  |\n *)# (.*)", snippet):
            assert promised in printed


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings_that_exist(page):
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = ((ROOT / page).parent / file).resolve() if file else ROOT / page
        assert target.exists()
        if anchor:
            assert anchor in anchors(target.resolve().relative_to(ROOT.resolve()).as_posix())


def test_every_public_name_is_documented():
    names = {
        name for module in PUBLIC_MODULES for name in importlib.import_module(f"pyquagga.{module}").__all__
    }
    names |= set(pyquagga.__all__)
    names |= {name for name in dir(CpuMatrix) + dir(GpuMatrix) if not name.startswith("_")}
    assert names - set(re.findall(r"\w+", "\n".join(PAGES.values()))) == set()

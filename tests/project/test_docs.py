"""The documentation: its Python runs, its links lead somewhere, and it leaves no public name out."""

import re
from pathlib import Path

import pytest

from tests.support.public_api import public_objects

ROOT = Path(__file__).parents[2]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
}
# A word such as `add` or `fprop` names several things, so these classes' members count only in a section.
SECTIONS = {
    "pyquagga.connector.Connector": ["docs/reference.md#connector"],
    "pyquagga.context.Context": ["docs/reference.md#context"],
    "pyquagga.context.GpuContext": ["docs/reference.md#context"],
    "pyquagga.matrix.Matrix": ["docs/reference.md#matrix", "docs/arrays.md#operations"],
    "pyquagga.matrix.CpuMatrix": ["docs/reference.md#matrix"],
    "pyquagga.matrix.GpuMatrix": ["docs/reference.md#matrix"],
    "pyquagga.matrix.ShapeElement": ["docs/reference.md#shapeelement"],
    "pyquagga.matrix.SparseMatrix": ["docs/reference.md#sparsematrix"],
    "pyquagga.utils.List": ["docs/reference.md#utilities"],
}
# These follow NVIDIA's manuals name for name, and docs/cuda.md gives the conventions.
RAW_BINDINGS = ("pyquagga.cudart.", "pyquagga.cublas.")


def snippets(page):
    """Each is padded to its place in the page, so that a traceback gives the page's line numbers."""
    text = PAGES[page]
    found = re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return ["\n" * text.count("\n", 0, each.start(1)) + each[1] for each in found]


def prose(page):
    return re.sub(r"^```.*?^```", "", PAGES[page], flags=re.DOTALL | re.MULTILINE)


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return set(map(anchor_of, headings))


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)])
def test_a_pages_snippets_run_in_order_and_print_what_they_say(backend, page, tmp_path, monkeypatch, capsys):
    """The snippets hold their own assertions. A comment on or under a `print` gives its output."""
    if backend == "cpu" and re.search(r"import .*\b(cudart|cublas)\b", "".join(snippets(page))):
        pytest.skip("raw CUDA calls need a GPU")
    if "import torch" in "".join(snippets(page)):
        pytest.importorskip("torch")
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


def test_the_architecture_lists_the_layers_in_their_order():
    contract = re.search(
        r"^layers = \[(.*?)\]", (ROOT / "pyproject.toml").read_text(), re.DOTALL | re.MULTILINE
    )
    layers = [line.split(" | ") for line in re.findall(r'"(.*)"', contract[1]) if line != "__main__"]
    depths = {name: depth for depth, names in enumerate(reversed(layers)) for name in names}
    cells = re.findall(r"^\| (`.*?) \|", section(PAGES, "docs/architecture.md#folders"), re.MULTILINE)
    places = re.findall(r"`(\w+)(?:/|\.py)`", " ".join(cells))
    assert sorted(places) == sorted(depths)
    assert places == sorted(places, key=depths.get)


def section(pages, link):
    """The text under a heading, with its subsections."""
    page, anchor = link.split("#")
    for heading in re.finditer(r"^(#+) (.*)", pages[page], re.MULTILINE):
        if anchor_of(heading[2]) == anchor:
            rest = pages[page][heading.end() :]
            return re.split(rf"^#{{1,{len(heading[1])}}} ", rest, maxsplit=1, flags=re.MULTILINE)[0]
    raise AssertionError(f"there is no {link}")


def entries(text, qualifier=r"[\w.]*\."):
    """The names that head a code span, as in `add`, `add(a)` and `m.add(a)`."""
    spans = re.findall(r"`([^`]+)`", text)
    found = (re.fullmatch(rf"(?:{qualifier})?(\w+)(?:\(.*\).*)?", span, re.DOTALL) for span in spans)
    return {each[1] for each in found if each}


def undocumented(pages):
    everywhere = entries("\n".join(pages.values()))
    missing = set()
    for path, thing in public_objects().items():
        owner, _, name = path.rpartition(".")
        if name.startswith("_") or path.startswith(RAW_BINDINGS):
            continue
        if owner in SECTIONS:
            text = "\n".join(section(pages, link) for link in SECTIONS[owner])
            methods = re.sub(r"^\| `pq\..*", "", text, flags=re.MULTILINE)  # Those rows list functions.
            documented = entries(methods, qualifier=rf"(?:\w|{owner.rpartition('.')[2]})\.")
        elif owner == "pyquagga" and "._array." in getattr(thing, "__module__", ""):
            documented = entries(pages["docs/arrays.md"], qualifier=r"pq\.")
        else:
            documented = everywhere
        if name not in documented:
            missing.add(path)
    return missing


def test_every_public_name_is_documented():
    assert undocumented({page: prose(page) for page in PAGES}) == set()


@pytest.mark.parametrize(
    ("page", "entry", "path"),
    [
        ("docs/reference.md", "`add(a)`", "pyquagga.matrix.Matrix.add"),
        ("docs/reference.md", "`add(sparse_matrix)`", "pyquagga.matrix.SparseMatrix.add"),
        ("docs/arrays.md", "`add`", "pyquagga.add"),
    ],
)
def test_another_use_of_a_name_does_not_document_it(page, entry, path):
    pages = {each: prose(each) for each in PAGES}
    pages[page] = pages[page].replace(entry, "add")
    assert path in undocumented(pages)

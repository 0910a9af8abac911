import gzip
import io
import tracemalloc
from functools import partial

import pytest

from pyquagga._readers import files as _files
from pyquagga._readers import lines as _lines
from pyquagga._readers.errors import InputError
from pyquagga._readers.lines import TextFile
from pyquagga._readers.rows import read_labelled, read_unlabelled
from pyquagga._readers.sentences import read_tagged, read_untagged
from tests.readers.reading import request
from tests.support import labelled


def lines(path):
    return list(TextFile(path, None, pytest.fail).lines())


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(_files, "CHUNK_BYTES", 5)


def test_only_cr_and_lf_end_a_line(save_any_way):
    expected = ["café\u2028a\x85b\fc\vd\x1ce", "", "the end"]
    assert [line.rstrip(" ") for line in lines(save_any_way("\n".join(expected) + "\n"))] == expected


def test_a_closing_ctrl_z_is_not_a_line(save):
    assert lines(save("a\r\n\x1a")) == ["a"]
    with pytest.raises(InputError, match="is empty"):
        lines(save("\x1a"))


def test_the_suffix_ignores_case_and_gzip(save):
    assert TextFile(save("a", "Data.v2.CSV.GZ"), None, pytest.fail).suffix == ".csv"


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_line_may_reach_the_limit_but_not_pass_it(save, monkeypatch, pack):
    path = save(pack(b"a\n" + b"b" * 100 + b"\nc"))
    monkeypatch.setattr(_lines, "MAX_LINE_LENGTH", 100)
    assert lines(path) == ["a", "b" * 100, "c"]
    monkeypatch.setattr(_lines, "MAX_LINE_LENGTH", 99)
    with pytest.raises(InputError, match="line 2: over the limit of 99 characters"):
        lines(path)


def test_a_sentence_must_fit_in_memory_but_all_of_them_need_not(save, monkeypatch):
    monkeypatch.setattr("pyquagga._readers.conll.available_bytes", lambda: 10_000)
    assert len(list(read_tagged(save("a O\n\n" * 100), request(), pytest.fail))) == 100
    with pytest.raises(InputError, match="does not fit"):
        list(read_tagged(save("a O\n" * 100), request(), pytest.fail))


def quoted_tsv(rows):
    return labelled.table([(f'{text} "so"', label) for text, label in rows], delimiter="\t")


@pytest.mark.parametrize(
    ("read", "write"),
    [
        *((read, write) for read in (read_labelled, read_unlabelled) for write in labelled.LABELLED.values()),
        (read_labelled, quoted_tsv),
        *((read_tagged, write) for write in labelled.TAGGED.values()),
        (partial(read_untagged, split=str.split), labelled.conll),
    ],
)
def test_a_pipe_is_read_once_in_memory_that_does_not_grow(monkeypatch, read, write):
    monkeypatch.setattr(_files, "CHUNK_BYTES", 4096)
    for module in ("lines", "tables", "rows"):
        monkeypatch.setattr(f"pyquagga._readers.{module}.SAMPLE_LINES", 30)
    monkeypatch.setattr("pyquagga._readers.delimited._LOOKAHEAD_ROWS", 30)
    examples = labelled.rows(100) if read in (read_labelled, read_unlabelled) else labelled.sentences(100)

    def peak(copies):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(write(examples * copies).encode())))
        tracemalloc.start()
        try:
            count = sum(1 for _ in read(_files.STDIN, request(labelled.CLUES), [].append))
            assert count == 100 * copies
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    small, large = peak(10), peak(40)
    assert large - small < 20 * 3000  # A line alone takes over 50 bytes.

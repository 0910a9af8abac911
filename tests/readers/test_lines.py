import gzip
import io

import pytest

from pyquagga._readers import files as _files
from pyquagga._readers import lines as _lines
from pyquagga._readers.errors import InputError
from pyquagga._readers.lines import read_file
from pyquagga._readers.rows import read_unlabelled
from pyquagga._readers.sentences import read_tagged, read_untagged


def lines(path):
    return list(read_file(path, None, pytest.fail).lines)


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
    assert read_file(save("a", "Data.v2.CSV.GZ"), None, pytest.fail).suffix == ".csv"


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("limit", "most", "message"),
    [
        ("LONGEST_LINE", 100, "line 2: over the limit of 99 characters"),
        ("MAX_LINES", 3, "over the limit of 2 lines"),
        ("LARGEST_FILE", 104, "over the limit of .* GiB"),
    ],
)
def test_a_file_may_reach_a_limit_but_not_pass_it(save, monkeypatch, pack, limit, most, message):
    path = save(pack(b"a\n" + b"b" * 100 + b"\nc"))
    monkeypatch.setattr(_lines, limit, most)
    assert lines(path) == ["a", "b" * 100, "c"]
    monkeypatch.setattr(_lines, limit, most - 1)
    with pytest.raises(InputError, match=message):
        lines(path)


@pytest.mark.parametrize("read", [read_unlabelled, read_untagged])
def test_a_file_too_large_to_hold_for_prediction_is_refused(save, monkeypatch, read):
    monkeypatch.setattr(_lines, "available_bytes", lambda: 1000)
    with pytest.raises(InputError, match="does not fit"):
        read(save("line\n" * 100), pytest.fail, format="text")


def test_a_pipe_must_fit_in_memory_but_a_file_need_not(save, monkeypatch):
    monkeypatch.setattr(_lines, "available_bytes", lambda: 100)
    assert lines(save("line\n" * 100)) == ["line"] * 100
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"line\n" * 100)))
    with pytest.raises(InputError, match="stdin does not fit"):
        lines(_files.STDIN)


def test_a_sentence_must_fit_in_memory_but_all_of_them_need_not(save, monkeypatch):
    monkeypatch.setattr(_lines, "available_bytes", lambda: 10_000)
    monkeypatch.setattr("pyquagga._readers.conll._LINES_BETWEEN_CHECKS", 7)
    assert len(list(read_tagged(save("a O\n\n" * 100), pytest.fail))) == 100
    with pytest.raises(InputError, match="does not fit"):
        list(read_tagged(save("a O\n" * 100), pytest.fail))


@pytest.mark.parametrize("later", ["one\ntwo\nthree\n", "one\ntwo\nthree\nfive\n", "one\n"])
def test_a_file_that_changes_between_passes_is_refused(save, later):
    file = read_file(save("one\ntwo\nthree\nfour\n"), None, pytest.fail)
    save(later)
    with pytest.raises(InputError, match=r"in\.txt changed while it was read"):
        list(file.lines)


def test_advice_does_not_name_the_language_models_flags(save):
    with pytest.raises(InputError, match=r"is binary, not text; give a text or gzip file$"):
        lines(save(bytes(100)))

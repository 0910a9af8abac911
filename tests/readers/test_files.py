import gzip
import io
from pathlib import Path

import numpy as np
import pytest

from pyquagga._readers import files as _files
from pyquagga._readers.errors import InputError
from pyquagga.text._lm.tokens import read_tokens

TEXT = "naïve café\n\n你好 😀 it\u2019s\nthe end\n"
SAVED = {
    "plain": TEXT.encode(),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "gzip": gzip.compress(TEXT.encode()),
    "gzip of marked crlf": gzip.compress(TEXT.replace("\n", "\r\n").encode("utf-16")),
    "marked files joined": TEXT[:11].encode("utf-8-sig") + TEXT[11:].encode("utf-8-sig"),
    **{
        name: ("\ufeff" + TEXT).encode(name)
        for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
    },
}


@pytest.fixture
def file(tmp_path):
    def write(data):
        (tmp_path / "in.txt").write_bytes(data)
        return tmp_path / "in.txt"

    return write


@pytest.fixture(params=[5, 1 << 20], ids=["small chunks", "one chunk"])
def any_chunk_size(request, monkeypatch):
    monkeypatch.setattr(_files, "CHUNK_BYTES", request.param)


def spelled(tokens):
    return [tokens.types[index] for index in tokens.ids]


@pytest.mark.parametrize("form", SAVED)
def test_every_way_to_save_a_text_reads_the_same(file, form, any_chunk_size):
    path = file(SAVED[form])
    characters = read_tokens(path, "char")
    assert spelled(characters) == list(TEXT)
    assert characters.types == list(dict.fromkeys(TEXT))
    assert list(characters.counts) == [TEXT.count(character) for character in characters.types]
    words = spelled(read_tokens(path, "word"))
    assert words == ["naïve", "café", "\n", "\n", "你好", "😀", "it\u2019s", "\n", "the", "end", "\n"]


@pytest.mark.parametrize("ending", [b"", b" ", b"\n", b"\n  "])
def test_the_last_line_of_words_is_always_ended(file, ending, any_chunk_size):
    assert spelled(read_tokens(file(b"one\tword" + ending), "word")) == ["one", "word", "\n"]


def test_bytes_are_taken_as_they_are(file, any_chunk_size):
    data = b"\xef\xbb\xbfa\r\n\x00\xff"
    assert read_tokens(file(data), "byte").ids.tobytes() == data


def test_ids_are_as_narrow_as_the_text_allows(file, any_chunk_size):
    text = "".join(map(chr, range(0x4E00, 0x4E00 + 257)))
    assert read_tokens(file(text[:256].encode()), "char").ids.dtype == np.uint8
    wide = read_tokens(file(text.encode()), "char")
    assert (wide.ids.dtype, spelled(wide)) == (np.uint16, list(text))


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_undecodable_text_gives_file_line_and_option(file, newline, any_chunk_size):
    path = file(newline.join([b"ones", b"two", b"it\x92s"]))
    with pytest.raises(InputError, match=r"in\.txt, line 3: byte 0x92 .* --encoding"):
        read_tokens(path, "char")
    assert "".join(spelled(read_tokens(path, "char", "cp1252"))) == "ones\ntwo\nit\u2019s"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("text", ["hi", TEXT])
def test_unmarked_wide_text_needs_its_encoding(file, text, encoding):
    path = file(text.encode(encoding))
    with pytest.raises(InputError, match=r"line 1: .* --encoding"):
        read_tokens(path, "char")
    assert spelled(read_tokens(path, "char", encoding)) == list(text)


@pytest.mark.parametrize(
    ("data", "encoding", "message"),
    [
        (b"", None, "is empty"),
        (b"\xef\xbb\xbf \r\n", None, "is empty"),
        (gzip.compress(b""), None, "is empty"),
        (np.random.default_rng(0).bytes(5000), None, "is not utf-8; save it as text or CSV"),
        (np.random.default_rng(0).bytes(5000), "latin-1", "a NUL"),
        (bytes(100), None, "a NUL"),
        (b"line\n" * 2000 + b"\0", None, "line 2001: a NUL"),
        (gzip.compress(TEXT.encode())[:-12], None, "cut or damaged gzip"),
        ("café".encode()[:-1], None, "line 1: byte 0xc3"),
        (b"h\0i\0", "utf-16", "utf-16-le or utf-16-be"),
        (b"text", "klingon", "klingon is unknown"),
        (b"text", "hex", "hex is unknown"),
        ("café".encode(), "idna", "idna is unknown"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_text_is_refused(file, data, encoding, message):
    with pytest.raises(InputError, match=message):
        read_tokens(file(data), "char", encoding)


def test_missing_files_and_directories_are_refused(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_tokens(tmp_path / "absent", "char")
    with pytest.raises(InputError, match="is a directory"):
        read_tokens(tmp_path, "byte")


def test_text_without_spaces_is_not_one_endless_word(file):
    with pytest.raises(InputError, match="--tokens char"):
        read_tokens(file(b"acgt" * 600_000), "word")


def test_text_too_large_for_memory_is_refused(file, monkeypatch):
    monkeypatch.setattr("pyquagga.text._lm.tokens.available_bytes", lambda: 100)
    with pytest.raises(InputError, match="does not fit"):
        read_tokens(file(b"text " * 100), "char")


def test_a_dash_is_stdin(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(SAVED["gzip of marked crlf"])))
    assert "".join(_files.read_text(Path("-"))) == TEXT
    with pytest.raises(InputError, match="stdin is empty"):
        read_tokens(Path("-"), "char")
    monkeypatch.setattr("sys.stdin", None)
    with pytest.raises(InputError, match="stdin is closed"):
        read_tokens(Path("-"), "char")


def test_a_gzip_bomb_is_refused_but_much_packed_text_is_not(file, monkeypatch):
    monkeypatch.setattr(_files, "UNCHECKED_GZIP_BYTES", 1000)
    text = " ".join(map(str, range(10_000))).encode()
    assert b"".join(_files.read_bytes(file(gzip.compress(text)))) == text
    with pytest.raises(InputError, match="over 200 times its size"):
        read_tokens(file(gzip.compress(b"a b\n" * 1_000_000)), "byte")

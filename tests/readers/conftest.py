import gzip
import io
import unicodedata
from pathlib import Path

import pytest

WAYS_TO_SAVE = {
    "plain": str.encode,
    "marked": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "nfd": lambda text: unicodedata.normalize("NFD", text).encode(),
    "trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
    "no last line end": lambda text: text.rstrip("\n").encode(),
    "blank lines at the end": lambda text: (text + "\n \n\n").encode(),
}


@pytest.fixture(scope="session")
def save(tmp_path_factory):
    """Writes text or bytes to a file of the given name, and returns its path."""
    folder = tmp_path_factory.mktemp("saved")

    def write(content, name="in.txt"):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return write


@pytest.fixture(params=[*WAYS_TO_SAVE, "stdin"])
def save_any_way(request, save, monkeypatch):
    def write(text):
        if request.param != "stdin":
            return save(WAYS_TO_SAVE[request.param](text))
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return Path("-")

    return write

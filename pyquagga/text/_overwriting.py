"""Telling an earlier output, which may be replaced unasked, from a file that a slip would destroy."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from pyquagga._readers.errors import InputError

_MAX_ONNX_BYTES = 1 << 31  # the limit of a protocol buffer
_PNG = b"\x89PNG\r\n\x1a\n"
# Any other PDF is more likely a document than a picture.
_MATPLOTLIB_PDF = b"%PDF-1.4\n%\xac\xdc \xab\xba"


def require_replaceable(path: Path, is_output: Callable[[Path], bool], kind: str) -> None:
    """An empty file, such as mktemp makes, has nothing to lose."""
    if os.path.isfile(path) and path.stat().st_size and not is_output(path):
        raise InputError(f"{path} exists and is not {kind}; choose another file, or pass --overwrite")


def is_onnx(path: Path) -> bool:
    from pyquagga.network._export import import_onnx

    onnx = import_onnx()
    from google.protobuf.message import DecodeError  # It comes with onnx.

    if path.stat().st_size > _MAX_ONNX_BYTES:
        return False
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        return False
    return bool(model.ir_version and model.HasField("graph"))


def is_picture(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(1024)
    is_svg = start.startswith((b"<?xml", b"<svg")) and b"<svg" in start
    return is_svg or start.startswith((_PNG, _MATPLOTLIB_PDF))

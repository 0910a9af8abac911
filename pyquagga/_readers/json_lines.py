"""Examples from JSON Lines: an object on each line, with keys for columns."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from pyquagga._readers.columns import folded
from pyquagga._readers.delimited import SNIFFED_LINES, Record
from pyquagga._readers.lines import TextFile, composed, quoted
from pyquagga._readers.tables import Request, Row, choose_columns

_START = re.compile(r'\s*(\[\s*)?\{\s*"|\s*[\[{]\s*$')
# What is left of an emoji when a text is cut in its middle. It cannot be encoded.
_SURROGATE = re.compile("[\ud800-\udfff]")
# Numbers keep their spelling. NaN is how Python writes a missing value.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None, strict=False)


def looks_like_json(line: str) -> bool:
    return bool(_START.match(line))


def read_json_lines(file: TextFile, request: Request) -> Iterator[Row]:
    """A row for each line. The keys of the first objects settle the columns."""
    sample = [(number, _load(file, number, line)) for number, line in file.filled_lines(SNIFFED_LINES)]
    keys = list(dict.fromkeys(key for _, fields in sample for key in fields))
    body = [Record(number, [str(fields.get(key) or "") for key in keys]) for number, fields in sample]
    text_at, label_at = choose_columns(file, Record(body[0].line, keys), body, request, has_header=True)
    for number, line in enumerate(file.lines, 1):
        fields = _load(file, number, line) if line.strip() else {}
        label = (
            _value(file, number, fields, keys[label_at]) if label_at is not None and request.labelled else ""
        )
        yield Row(number, _value(file, number, fields, keys[text_at]), label)


def _load(file: TextFile, number: int, line: str) -> dict[str, Any]:
    try:
        fields = _DECODER.decode(line)
    except json.JSONDecodeError as error:
        cause = f"not JSON at character {error.colno} ({error.msg.removesuffix(' at')})"
    except RecursionError:
        cause = "JSON nested too deeply"
    else:
        if isinstance(fields, dict):
            return _with_folded_keys(file, number, fields)
        cause = f"{quoted(line)} is not a JSON object"
    remedy = "; jq -c '.[]' makes that of an array" if line.lstrip().startswith("[") else ""
    raise file.error(number, f"{cause}; write one whole object on each line{remedy}")


def _with_folded_keys(file: TextFile, number: int, fields: dict[str, Any]) -> dict[str, Any]:
    result = {folded(key): value for key, value in fields.items()}
    if len(result) < len(fields):
        raise file.error(number, "two keys differ only in case or spaces; rename one")
    return result


def _value(file: TextFile, number: int, fields: dict[str, Any], key: str) -> str:
    value = fields.get(key)
    if isinstance(value, list | dict):
        raise file.error(number, f"{quoted(key)} holds a list or an object; give one string or number")
    if isinstance(value, bool):
        return json.dumps(value)
    return composed(_SURROGATE.sub("\ufffd", value or "")).strip()

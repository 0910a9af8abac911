"""JSON Lines: an object on each line, with keys for columns."""

from __future__ import annotations

import json
import re
from typing import Any

from pyquagga._readers.columns import folded
from pyquagga._readers.lines import TextFile, composed, quoted

_SUFFIXES = (".jsonl", ".ndjson", ".json")
_START = re.compile(r'\s*(\[\s*)?\{\s*"')
# What is left of an emoji when a text is cut in its middle. It cannot be encoded.
_SURROGATE = re.compile("[\ud800-\udfff]")
# Numbers keep their spelling. NaN is how Python writes a missing value.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None, strict=False)


def is_json_lines(file: TextFile) -> bool:
    opening = "".join(list(file.sample.values())[:3])  # Indented JSON is recognised, to be refused by name.
    return file.suffix in _SUFFIXES or file.shows(_START) or bool(_START.match(opening))


def sample_objects(file: TextFile) -> tuple[list[str], list[dict[str, Any]]]:
    """The keys of the first objects, in the order in which they come, and those objects."""
    objects = [load_object(file, number, line) for number, line in file.sample.items()]
    return list(dict.fromkeys(key for fields in objects for key in fields)), objects


def load_object(file: TextFile, number: int, line: str) -> dict[str, Any]:
    """With its keys folded, as the names in a header are. A blank line has none."""
    try:
        fields = _DECODER.decode(line if line.strip() else "{}")
    except json.JSONDecodeError as error:
        cause = f"not JSON at character {error.colno} ({error.msg.removesuffix(' at')})"
    except RecursionError:
        cause = "JSON nested too deeply"
    else:
        if not isinstance(fields, dict):
            cause = f"{quoted(line)} is not a JSON object"
        elif len(result := {folded(key): value for key, value in fields.items()}) < len(fields):
            raise file.error(number, "two keys differ only in case or spaces; rename one")
        else:
            return result
    remedy = "; jq -c '.[]' makes that of an array" if line.lstrip().startswith("[") else ""
    raise file.error(number, f"{cause}; write one whole object on each line{remedy}")


def as_cell(file: TextFile, number: int, key: str, value: Any) -> str:
    """A string, a number or a truth value as a table would hold it, and null as an empty cell."""
    if isinstance(value, str):
        return value if value.isascii() else composed(_SURROGATE.sub("\ufffd", value))
    if isinstance(value, list | dict):
        raise file.error(number, f"{quoted(key)} holds a list or an object; give one string or number")
    return "" if value is None else json.dumps(value)

"""A table's values, which may have any type: inspecting them, and converting them to text."""

import ast
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from ...errors import UserError
from ...scripts import has_unspaced_script

_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*["]"""


def is_missing(value: object) -> bool:
    return (
        value is None
        or (isinstance(value, float | np.floating) and value != value)
        or type(value).__name__ in ("NAType", "NaTType")
    )


def is_numeric(value: object) -> bool:
    return bool(_NUMBER.fullmatch(value)) if isinstance(value, str) else isinstance(value, int | float | np.number)


def words_in(value: object) -> float:
    """The approximate number of words, in any script."""
    if isinstance(value, list | tuple | np.ndarray):
        return sum(map(words_in, value[:100]))
    text = value[:1000].decode(errors="replace") if isinstance(value, bytes) else value
    if not isinstance(text, str):
        return 0
    return len(text) / 2 if has_unspaced_script(text) else len(text.split())


def mean_words(column: Sequence[object]) -> float:
    return sum(map(words_in, column)) / max(len(column), 1)


def as_list(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple | np.ndarray) else [value]


def list_in(value: object) -> list[object] | None:
    """A list, or the one that a cell spells as JSON or as Python prints it. None for anything else."""
    if isinstance(value, list | tuple | np.ndarray):
        return list(value)
    if not (isinstance(value, str) and (text := value.strip()).startswith("[") and text.endswith("]")):
        return None
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    # NumPy prints no commas, and Python would join its strings into one.
    if re.fullmatch(rf"\[\s*(?:(?:{_QUOTED}|-?\d+)\s+)+(?:{_QUOTED}|-?\d+)\]", text):
        text = f"[{','.join(re.findall(rf'{_QUOTED}|-?\d+', text))}]"
    with (
        suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        return found if isinstance(found := ast.literal_eval(text), list) else None
    return None


def strings_in(value: object, where: str) -> list[str]:
    """The value as a list of strings. A missing value is blank, and a number becomes text."""
    if type(value) is str:
        return [value]
    if isinstance(value, Mapping) and "text" in value:  # As SQuAD has its answers.
        value = value["text"]
    if is_missing(value) or isinstance(value, int | float | np.number):
        return [as_name(value, where)]
    with suppress(UnicodeError):
        texts = [each.decode() if isinstance(each, bytes | bytearray) else each for each in as_list(value)]
        if len(strings := [text for text in texts if isinstance(text, str)]) == len(texts):
            return strings
    raise UserError(f"{where}: {value!r:.60} stands where text should be, in UTF-8 if it is bytes")


def as_text(value: object, where: str) -> str:
    """A list is joined by spaces: a TFRecord cannot tell a list of one token from a line."""
    return value if type(value) is str else " ".join(strings_in(value, where))


def as_name(value: object, where: str) -> str:
    """A label, an id or a rating, which may be stored as a number. It is blank if it is missing."""
    if type(value) is str:
        return value
    if isinstance(value, list | tuple | Mapping) or getattr(value, "ndim", 0) > 0:
        raise UserError(f"{where}: {value!r:.60} stands where one value should be")
    return "" if is_missing(value) else as_text(value, where) if isinstance(value, bytes) else str(value)

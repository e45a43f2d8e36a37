"""A table's values, whatever typed them: what they look like, and what they are as text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...errors import UserError
from ...scripts import has_unspaced_script

_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?\s*")


def is_missing(value: Any) -> bool:
    return (
        value is None
        or (isinstance(value, float | np.floating) and value != value)
        or type(value).__name__ in ("NAType", "NaTType")
    )


def is_numeric(value: Any) -> bool:
    return bool(_NUMBER.fullmatch(value)) if isinstance(value, str) else isinstance(value, int | float | np.number)


def words_in(value: Any) -> float:
    """About how many, in any script."""
    if isinstance(value, list | tuple | np.ndarray):
        return sum(map(words_in, value[:100]))
    text = value[:1000].decode(errors="replace") if isinstance(value, bytes) else value
    if not isinstance(text, str):
        return 0
    return len(text) / 2 if has_unspaced_script(text) else len(text.split())


def mean_words(column: Sequence[Any]) -> float:
    return sum(map(words_in, column)) / max(len(column), 1)


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | np.ndarray) else [value]


def strings_in(value: Any, where: str) -> list[str]:
    """A missing value is blank, as an empty cell is. A spreadsheet may have taken a short text for a number."""
    if type(value) is str:
        return [value]
    if isinstance(value, Mapping) and "text" in value:  # As SQuAD has its answers.
        value = value["text"]
    if is_missing(value) or isinstance(value, int | float | np.number):
        return [as_name(value, where)]
    try:
        return [each if isinstance(each, str) else each.decode() for each in as_list(value)]
    except (AttributeError, UnicodeError):
        raise UserError(f"{where}: {value!r:.60} stands where text should be, in UTF-8 if it is bytes") from None


def as_text(value: Any, where: str) -> str:
    """A list is joined by spaces: a TFRecord cannot tell a list of one token from a line."""
    return value if type(value) is str else " ".join(strings_in(value, where))


def as_name(value: Any, where: str) -> str:
    """A label, an id or a rating, which may be stored as a number. It is blank if it is missing."""
    if type(value) is str:
        return value
    if isinstance(value, list | tuple | Mapping) or getattr(value, "ndim", 0) > 0:
        raise UserError(f"{where}: {value!r:.60} stands where one value should be")
    return "" if is_missing(value) else as_text(value, where) if isinstance(value, bytes) else str(value)

"""Records with named fields, from a TFDS name or from TFRecord files."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import UserError
from .tf_sources import TFDS_PREFIX, tfds_examples
from .tfrecords import is_tfrecord, tfrecord_examples

TEXT_NAMES = "text", "document", "content", "body", "review", "sentence", "abstract", "article"


def has_records(path: str) -> bool:
    return path.startswith(TFDS_PREFIX) or is_tfrecord(path)


def read_records(path: str, fields: Sequence[str] = (), count: int = 1) -> Iterator[Any]:
    """Dicts; or with a `count` of 2 and no `fields`, the supervised pairs of a TFDS set that has them."""
    empty = True
    for record in tfds_examples(path, fields, count) if path.startswith(TFDS_PREFIX) else tfrecord_examples(path):
        empty = False
        # As in AG News, whose text is in two parts.
        if isinstance(record, dict) and record.keys() >= {"title", "description"} and not record.keys() & TEXT_NAMES:
            record["text"] = [record["title"], record["description"]]
        yield record
    if empty:
        raise UserError(f"{path} is empty")


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | np.ndarray) else [value]


def strings_in(value: Any, where: str) -> list[str]:
    if isinstance(value, Mapping) and "text" in value:  # As SQuAD has its answers.
        value = value["text"]
    try:
        return [each if isinstance(each, str) else each.decode() for each in as_list(value)]
    except (AttributeError, UnicodeError):
        raise UserError(f"{where}: {value!r:.60} stands where text should be, in UTF-8 if it is bytes") from None


def as_text(value: Any, where: str) -> str:
    """A list is joined by spaces: a TFRecord cannot tell a list of one token from a line."""
    return " ".join(strings_in(value, where))


def as_name(value: Any, where: str) -> str:
    """A label, an id or a rating, which may be stored as a number."""
    if isinstance(value, list | Mapping) or getattr(value, "ndim", 0) > 0:
        raise UserError(f"{where}: {value!r:.60} stands where one value should be")
    return as_text(value, where) if isinstance(value, bytes) else str(value)

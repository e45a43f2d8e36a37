"""TFRecord files of `tf.train.Example`. They are opened here, since TensorFlow has a `gs://` client of its own."""

import re
import struct
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import count
from typing import Any

import numpy as np

from ...errors import UserError
from ...io.files import format_suffix, open_binary
from ...io.paths import reading
from ...io.tensorflow import require_tensorflow

MAX_RECORD = 2**28  # bytes
_HEADER = 12  # bytes: a record's length, and the checksum of that


def is_tfrecord(path: str) -> bool:
    return bool(re.fullmatch(r"\.tfrecords?([-_*].*)?", format_suffix(path)))


def tfrecord_examples(path: str) -> Iterator[dict[str, Any]]:
    """The features of each example, as lists unless they have one value. `*` in the file's name matches shards."""
    parse = require_tensorflow(path).train.Example.FromString
    from google.protobuf.message import DecodeError

    for shard in _shards(path):
        for where, content in _records(shard):
            try:
                features = parse(content).features.feature
            except DecodeError:
                features = {}
            if not features:
                raise UserError(f"{where}: it is not a tf.train.Example with features")
            yield {name: _value(features[name]) for name in sorted(features)}


def _shards(path: str) -> list[str]:
    with reading(path) as place:
        if "*" not in place.name:
            return [path]
        # No shell expands a pattern in a bucket.
        if not (shards := sorted(str(file) for file in place.parent.iterdir() if fnmatchcase(file.name, place.name))):
            raise UserError(f"no file matches {path}")
        return shards


def _records(path: str) -> Iterator[tuple[str, bytes]]:
    with reading(path) as place, place.open("rb") as raw:
        # A plain file starts with a length, which can look like the mark of gzip.
        plain = _is_intact(raw.read(_HEADER))
        raw.seek(0)
        with raw if plain else open_binary(path) as file:
            for number in count(1):
                where = f"{path}, record {number}"
                if not (header := file.read(_HEADER)):
                    return
                if number == 1 and not _is_intact(header):
                    raise UserError(f"{path} is not a TFRecord file, either plain or compressed with gzip")
                (length,) = struct.unpack("<Q", _checked(header, _HEADER, where))
                if length > MAX_RECORD:
                    raise UserError(f"{where}: over the limit of {MAX_RECORD:,} bytes")
                yield where, _checked(file.read(length + 4), length + 4, where)


def _checked(block: bytes, size: int, where: str) -> bytes:
    if len(block) < size:
        raise UserError(f"{where}: the file is truncated")
    if not _is_intact(block):
        raise UserError(f"{where}: the file is damaged, and fails its checksum")
    return block[:-4]


def _is_intact(block: bytes) -> bool:
    """Whether it ends with the CRC-32C of the rest, rotated and offset as the format has it."""
    import google_crc32c

    crc = google_crc32c.value(block[:-4])
    return block[-4:] == struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def _value(feature: Any) -> Any:
    # As float32, a label of 3.8 is still written 3.8.
    values = [*feature.bytes_list.value, *feature.int64_list.value, *map(np.float32, feature.float_list.value)]
    return values[0] if len(values) == 1 else values

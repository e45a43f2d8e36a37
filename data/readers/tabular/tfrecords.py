"""TFRecord files of `tf.train.Example`, read and parsed by tf.data."""

import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fnmatch import fnmatchcase
from itertools import chain, islice, pairwise
from typing import IO

import numpy as np

from ...errors import UserError
from ...io.cache import cache_folder
from ...io.compression import decompressed, format_suffix
from ...io.files import open_raw, stored_size
from ...io.paths import is_remote, reading
from ...io.tensorflow import import_tensorflow, require_tensorflow
from ...io.threads import map_ahead
from .base import SAMPLE_ROWS

MAX_RECORD = 2**28  # bytes
SHARDS_AHEAD = 4  # Each holds a few batches in memory, however large it is.
_BATCH_BYTES, _MAX_BATCH_SIZE = 2**22, 1024
_FRAMING = 16  # bytes around each record: its length and two checksums
_tracing = threading.Lock()  # TensorFlow imports modules as it traces, which is not safe in several threads.

type Record = dict[str, object]


def is_tfrecord(path: str) -> bool:
    return bool(re.fullmatch(r"\.tfrecords?([-_*].*)?", format_suffix(path)))


def tfrecord_examples(path: str) -> Iterator[Record]:
    """Each example's features, shard after shard. A feature is a list, unless it has exactly one value."""

    def start(shard: str) -> Iterator[Record]:
        records = _read_shard(shard)
        return chain(list(islice(records, 1)), records)  # After the first record, tf.data reads ahead by itself.

    with _tracing:
        require_tensorflow(path)
    return chain.from_iterable(map_ahead(start, _shards(path), SHARDS_AHEAD))


def _shards(path: str) -> list[str]:
    """Expand `*` in the file's name, which no shell does for a bucket."""
    with reading(path) as pattern:
        if "*" not in pattern.name:
            return [path]
        shards = sorted(str(file) for file in pattern.parent.iterdir() if fnmatchcase(file.name, pattern.name))
    if not shards:
        raise UserError(f"no file matches {path}")
    return shards


def _read_shard(path: str) -> Iterator[Record]:
    tf, done, types = import_tensorflow(), 0, None
    with ExitStack() as stack:
        file, largest = _plain_local_file(path, stack)
        with _tracing:
            dataset = tf.data.TFRecordDataset(os.fsencode(file))
            batches = dataset.batch(min(_BATCH_BYTES // largest + 1, _MAX_BATCH_SIZE)).prefetch(2).as_numpy_iterator()
        try:
            for contents in batches:
                types = types or _feature_types(contents, path)
                for content, record in zip(contents, _parse_batch(contents, types), strict=True):
                    done += 1
                    yield record or _parse_one(content, f"{path}, record {done}")
        except tf.errors.OpError as error:
            with suppress(tf.errors.OpError):  # A batch fails as a whole, so look for the bad record in it.
                for _ in dataset.skip(done):
                    done += 1
            raise UserError(f"{path}, record {done + 1}: the file is damaged, and fails its checksum") from error


def _plain_local_file(path: str, stack: ExitStack) -> tuple[str, int]:
    """A file that TensorFlow may open, and its largest record's size. TensorFlow has a `gs://` client of its own."""

    def copy(source: IO[bytes]) -> IO[bytes]:
        target = stack.enter_context(tempfile.NamedTemporaryFile(dir=cache_folder("data")))  # noqa: SIM115
        with reading(path):
            shutil.copyfileobj(source, target, 2**20)
            target.seek(0)
        return target

    file = stack.enter_context(open_raw(path))
    if is_remote(path) or not os.path.isfile(path):
        file = copy(file)
    with suppress(UserError):  # A plain file starts with a length, which can look like gzip's magic number.
        return os.path.abspath(file.name), _largest_record(file, path)
    file.seek(0)
    with decompressed(path, file) as content:
        file = copy(content)
    return file.name, _largest_record(file, path)


def _largest_record(file: IO[bytes], path: str) -> int:
    """Check the records' lengths. TensorFlow crashes on a huge one, and takes a truncated one for the file's end."""
    size, end, number, largest = stored_size(file), 0, 0, 1
    while end < size:
        file.seek(end)
        length = int.from_bytes(file.read(8), "little")
        end, number, largest = end + length + _FRAMING, number + 1, max(largest, length)
        if number == 1 and length > max(size, MAX_RECORD):
            raise UserError(f"{path} is not a TFRecord file, either plain or compressed with gzip")
        if length > MAX_RECORD:
            raise UserError(f"{path}, record {number}: the file is damaged, or over the limit of {MAX_RECORD:,} bytes")
    if end > size:
        raise UserError(f"{path}, record {number}: the file is truncated")
    return largest


def _feature_types(contents: np.ndarray, path: str) -> dict[str, str]:
    types = {}
    for number, content in enumerate(contents[:SAMPLE_ROWS], 1):
        for name, values in _parse_features(content, f"{path}, record {number}").items():
            if values or name not in types:
                types[name] = {int: "int64", np.float32: "float32"}.get(type(next(iter(values), b"")), "string")
    return dict(sorted(types.items()))


def _parse_batch(contents: np.ndarray, types: dict[str, str]) -> list[Record | None]:
    """None stands for a record that does not fit `types`, and must be parsed by itself."""
    tf, columns = import_tensorflow(), list[list[object]]()
    try:
        parsed = tf.io.parse_example(contents, {name: tf.io.RaggedFeature(kind) for name, kind in types.items()})
    except (tf.errors.InvalidArgumentError, UnicodeDecodeError):  # TensorFlow's message quotes the record's bytes.
        return [None] * len(contents)
    for name, kind in types.items():
        array, splits = parsed[name].values.numpy(), parsed[name].row_splits.numpy().tolist()
        values = list(array) if kind == "float32" else array.tolist()
        # `parse_example` does not tell a missing feature from an empty one.
        columns.append([values[a] if b == a + 1 else values[a:b] or None for a, b in pairwise(splits)])
    return [None if None in row else dict(zip(types, row, strict=True)) for row in zip(*columns, strict=True)]


def _parse_one(content: bytes, where: str) -> Record:
    return {name: values[0] if len(values) == 1 else values for name, values in _parse_features(content, where).items()}


def _parse_features(content: bytes, where: str) -> dict[str, list[object]]:
    from google.protobuf.message import DecodeError

    try:
        features = import_tensorflow().train.Example.FromString(content).features.feature
    except DecodeError:
        features = {}
    if not features:
        raise UserError(f"{where}: it is not a tf.train.Example with features")
    # As float32, a label of 3.8 still prints as 3.8.
    return {
        name: [*feature.bytes_list.value, *feature.int64_list.value, *map(np.float32, feature.float_list.value)]
        for name, feature in sorted(features.items())
    }

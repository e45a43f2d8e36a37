"""Compressed files, and the limit on how far they may expand."""

import io
import os
import re
import shutil
import tempfile
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import IO

from xopen import xopen

from ..errors import UserError
from ..types import PathLike
from .cache import cache_folder
from .paths import reading

MAX_EXPANSION = 200  # Text compresses about 5 times, and tables about 20.
_ALWAYS_ALLOWED, _CHUNK = 2**27, 2**20  # bytes


def format_suffix(path: PathLike) -> str:
    """The file's suffix without the compression: `.csv` for `a.csv.gz`."""
    return PurePath(re.sub(r"\.(gz|xz|bz2|zst)$", "", os.fspath(path).lower())).suffix


@contextmanager
def decompressed(name: PathLike, raw: IO[bytes], what: str = "", allowance: int = 0) -> Iterator[IO[bytes]]:
    with reading(name, what), xopen(raw, "rb", threads=0) as file:
        yield io.BufferedReader(_LimitedReader(name, raw, file, allowance)) if raw.seekable() else file


def check_expansion(name: PathLike, stored: int, expanded: int) -> None:
    if expanded > max(_ALWAYS_ALLOWED, MAX_EXPANSION * stored):
        raise UserError(f"{name} expands past the limit of {MAX_EXPANSION} times its size; unpack it if you trust it")


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_CHUNK), b"")


def seekable_copy(file: IO[bytes]) -> IO[bytes]:
    copy = tempfile.TemporaryFile(dir=cache_folder("data"))  # noqa: SIM115
    shutil.copyfileobj(file, copy)
    copy.seek(0)
    return copy


class _LimitedReader(io.RawIOBase):
    def __init__(self, path: PathLike, raw: IO[bytes], file: IO[bytes], allowance: int) -> None:
        self._path, self._raw, self._file, self._expanded = path, raw, file, -allowance

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        chunk = self._file.read(min(len(view := memoryview(buffer)), _CHUNK))
        view[: len(chunk)] = chunk
        self._expanded += len(chunk)
        check_expansion(self._path, self._raw.tell(), self._expanded)
        return len(chunk)

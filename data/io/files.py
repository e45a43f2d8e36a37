"""Text files as lines. Only a line feed ends a line, so parallel files stay aligned whatever else a line holds.

A file with no line feed at all may end its lines with carriage returns, as Excel's CSV for Macintosh does.
"""

import codecs
import io
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import PurePath
from typing import IO, Any

from xopen import xopen

from ..errors import UserError
from .cache import cache_folder
from .nesting import parse_json
from .paths import reading

MAX_LINE = 2**20  # characters
MAX_JSON = 2**30  # bytes of a file that is parsed whole
MAX_EXPANSION = 200  # Text compresses some five times over, and tables twenty.
_ALWAYS_EXPANDED, _CHUNK = 2**27, 2**20  # bytes
ENCODING_ADVICE = "Name its encoding, such as --encoding cp1252 for a file from Windows"


def format_suffix(path: str | os.PathLike) -> str:
    """The suffix that says what a file holds, under any compression."""
    return PurePath(re.sub(r"\.(gz|xz|bz2|zst)$", "", os.fspath(path).lower())).suffix


def read_lines(
    path: str | os.PathLike | None, encoding: str = "utf-8", fold: bool = False, errors: str = "strict"
) -> Iterator[list[str]]:
    """The lines of a plain or compressed file, or of standard input if `path` is None, a block at a time.

    A line longer than `MAX_LINE` is refused, or with `fold` cut into several between words.
    """
    name = "standard input" if path is None else os.fspath(path)
    return decode_lines(_read_chunks(path), name, encoding, fold, errors)


def check_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)
    except LookupError:
        raise UserError(f"--encoding: {encoding!r} is not a text encoding; try utf-8, cp1252 or utf-16") from None


def decode_lines(
    chunks: Iterable[bytes], name: str, encoding: str, fold: bool, errors: str = "strict"
) -> Iterator[list[str]]:
    check_encoding(encoding)
    chunks = iter(chunks)
    encoding = _as_marked(head := next(chunks, b""), encoding)
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    number, partial, returns_only = 1, "", False
    for chunk in chain([head] if head else [], chunks, [b""]):
        try:
            text = partial + decoder.decode(chunk, final=not chunk)
        except UnicodeError as error:
            before = chunk[: getattr(error, "start", 0)].decode(encoding, "replace")
            raise _not_text(name, number + before.count("\n"), encoding, binary=b"\0" in chunk) from None
        if "\0" in text:
            raise _not_text(name, number + text.count("\n", 0, text.index("\0")), encoding, binary=True)
        if number == 1:
            text = text.removeprefix("\ufeff")
            returns_only = (not chunk or len(text) > MAX_LINE) and "\n" not in text and text.count("\r") > 1
        if returns_only:
            text = text.replace("\r", "\n")
        if text and not chunk and not text.endswith("\n"):
            text += "\n"
        *lines, partial = text.replace("\r\n", "\n").split("\n")
        ended = len(lines)
        # Only the line that began in an earlier chunk can be too long.
        if len(lines[0] if lines else partial) > MAX_LINE:
            if not fold:
                raise UserError(f"{name}, line {number}: longer than the limit of {MAX_LINE:,} characters")
            if lines:
                lines[:1] = _fold(lines[0], name, number)
            else:
                *lines, partial = _fold(partial, name, number)
        number += ended
        if lines:
            yield lines


@contextmanager
def open_binary(path: str | os.PathLike, what: str = "", allowance: int = 0) -> Iterator[IO[bytes]]:
    """A plain or compressed file, which may expand by `allowance` bytes past the limit. A failure names it."""
    with open_raw(path, what) as raw, decompressed(path, raw, what, allowance) as file:
        yield file


def open_raw(path: str | os.PathLike, what: str = "") -> IO[bytes]:
    """A file as it is stored, on a disk, in a bucket or in an archive."""
    from .archives import open_member  # Archives are themselves read as files.

    with reading(path, what) as place:
        return open_member(os.fspath(path)) or place.open("rb")


@contextmanager
def decompressed(name: str | os.PathLike, raw: IO[bytes], what: str = "", allowance: int = 0) -> Iterator[IO[bytes]]:
    with reading(name, what), xopen(raw, "rb", threads=0) as file:
        yield io.BufferedReader(_Expanding(name, raw, file, allowance)) if raw.seekable() else file


def seekable_copy(file: IO[bytes]) -> IO[bytes]:
    copy = tempfile.TemporaryFile(dir=cache_folder("data"))  # noqa: SIM115
    shutil.copyfileobj(file, copy)
    copy.seek(0)
    return copy


class _Expanding(io.RawIOBase):
    def __init__(self, path: str | os.PathLike, raw: IO[bytes], file: Any, allowance: int) -> None:
        self._path, self._raw, self._file, self._expanded = path, raw, file, -allowance

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._expanded += (count := self._file.readinto(memoryview(buffer)[:_CHUNK]))
        check_expansion(self._path, self._raw.tell(), self._expanded)
        return count


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_CHUNK), b"")


def check_expansion(name: str | os.PathLike, stored: int, expanded: int) -> None:
    if expanded > max(_ALWAYS_EXPANDED, MAX_EXPANSION * stored):
        raise UserError(f"{name} expands past the limit of {MAX_EXPANSION} times its size; unpack it if you trust it")


def check_json_size(name: str, size: int) -> None:
    if size > MAX_JSON:
        raise UserError(f"{name} is over the limit of {MAX_JSON:,} bytes; save it as JSON lines, in a .jsonl file")


def read_json_document(path: str, encoding: str) -> Any:
    with open_raw(path) as raw:
        check_json_size(path, stored_size(raw))
        with decompressed(path, raw) as file:
            return parse_json_document(chunks_of(file), path, encoding)


def stored_size(file: IO[bytes]) -> int:
    """0 for a pipe."""
    return file.seek(0, 2) + file.seek(0) if file.seekable() else 0


def parse_json_document(chunks: Iterable[bytes], name: str, encoding: str, **options: Any) -> Any:
    check_encoding(encoding)
    content = bytearray()
    for chunk in chunks:
        content += chunk
        check_json_size(name, len(content))
    try:
        return parse_json(content.decode(_as_marked(content, encoding)).removeprefix("\ufeff"), name, **options)
    except UnicodeError:
        raise UserError(f"{name} is not valid {encoding}. {ENCODING_ADVICE}") from None
    except json.JSONDecodeError as error:
        raise UserError(f"{name} is not one JSON document ({error}). JSON lines need the suffix .jsonl") from None


def _as_marked(head: bytes | bytearray, encoding: str) -> str:
    return "utf-16" if encoding == "utf-8" and head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else encoding


def _read_chunks(path: str | os.PathLike | None) -> Iterator[bytes]:
    if path is None:
        # `read1` returns what has arrived, so a person at a terminal is answered line by line.
        stdin: Any = sys.stdin.buffer
        yield from iter(lambda: stdin.read1(_CHUNK), b"")
        return
    with open_binary(path) as file:
        yield from chunks_of(file)


def _fold(line: str, name: str, number: int) -> list[str]:
    pieces = []
    while len(line) > MAX_LINE:
        cut = max(line.rfind(space, 0, MAX_LINE) for space in " \t\r") + 1
        if not cut:
            raise UserError(f"{name}, line {number}: over {MAX_LINE:,} characters with no space between them")
        pieces.append(line[:cut])
        line = line[cut:]
    return [*pieces, line]


def _not_text(name: str, line: int, encoding: str, binary: bool) -> UserError:
    if binary:
        return UserError(
            f"{name}, line {line}: a NUL byte, as in a binary file. If it is UTF-16, add --encoding utf-16"
        )
    return UserError(f"{name}, line {line}: not valid {encoding}. {ENCODING_ADVICE}")

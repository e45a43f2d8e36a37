"""Reading text files as lines. Only a line feed ends a line, so that parallel files stay aligned.

A file with no line feed at all may end its lines with carriage returns, as Excel's CSV for Macintosh does.
"""

import codecs
import io
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import IO, cast

from ..errors import UserError
from ..types import Json, PathLike
from .archives import open_member
from .compression import chunks_of, decompressed
from .nesting import parse_json
from .paths import reading

MAX_LINE = 2**20  # characters
MAX_JSON = 2**30  # bytes of a file that is parsed whole
ENCODING_ADVICE = "Name its encoding, such as --encoding cp1252 for a file from Windows"


def read_lines(
    path: PathLike | None, encoding: str = "utf-8", fold: bool = False, errors: str = "strict"
) -> Iterator[list[str]]:
    """The lines of a plain or compressed file, or of standard input if `path` is None, a block at a time.

    A line longer than `MAX_LINE` is refused, or with `fold` split into several at spaces.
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
    encoding = bom_encoding(head := next(chunks, b""), encoding)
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
def open_binary(path: PathLike, what: str = "", allowance: int = 0) -> Iterator[IO[bytes]]:
    """Open a plain or compressed file. It may expand by `allowance` bytes more than the usual limit."""
    with open_raw(path, what) as raw, decompressed(path, raw, what, allowance) as file:
        yield file


def open_raw(path: PathLike, what: str = "") -> IO[bytes]:
    """Open a file on a disk, in a bucket or in an archive, without decompressing it."""
    with reading(path, what) as place:
        return open_member(os.fspath(path)) or place.open("rb")


def check_json_size(name: str, size: int) -> None:
    if size > MAX_JSON:
        raise UserError(f"{name} is over the limit of {MAX_JSON:,} bytes; save it as JSON lines, in a .jsonl file")


def read_json_document(path: str, encoding: str) -> Json:
    with open_raw(path) as raw:
        check_json_size(path, stored_size(raw))
        with decompressed(path, raw) as file:
            return parse_json_document(chunks_of(file), path, encoding)


def stored_size(file: IO[bytes]) -> int:
    """The file's size in bytes, or 0 for a pipe."""
    return file.seek(0, 2) + file.seek(0) if file.seekable() else 0


def parse_json_document(chunks: Iterable[bytes], name: str, encoding: str, numbers_as_text: bool = False) -> Json:
    check_encoding(encoding)
    content = bytearray()
    for chunk in chunks:
        content += chunk
        check_json_size(name, len(content))
    try:
        return parse_json(content.decode(bom_encoding(content, encoding)).removeprefix("\ufeff"), name, numbers_as_text)
    except UnicodeError:
        raise UserError(f"{name} is not valid {encoding}. {ENCODING_ADVICE}") from None
    except json.JSONDecodeError as error:
        raise UserError(f"{name} is not one JSON document ({error}). JSON lines need the suffix .jsonl") from None


def bom_encoding(head: bytes | bytearray, encoding: str) -> str:
    has_bom = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return "utf-16" if has_bom and encoding == "utf-8" else encoding


def _read_chunks(path: PathLike | None) -> Iterator[bytes]:
    if path is None:
        # `read1` returns what has arrived, so a person at a terminal is answered line by line.
        yield from iter(lambda: cast(io.BufferedReader, sys.stdin.buffer).read1(MAX_LINE), b"")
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

"""word2vec's text and binary formats. fastText's .vec is the text format, and GloVe's is that without its header.

Memory follows what a file really holds, whatever its header claims.
"""

import logging
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....data.errors import UserError
from ....data.io.bad_rows import MAX_BAD_FRACTION
from ....data.io.files import ENCODING_ADVICE, open_binary, read_lines
from ....data.io.threads import map_ahead
from .contents import VectorFile

log = logging.getLogger("lexax")

MAX_WORDS, MAX_DIM, MAX_WORD_BYTES = 2**30, 2**16, 2**16
ESCAPED = "backslashreplace"

_HEADER = r"\s*(\d+)[ \t]+(\d+)\s*"
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|nan|inf)", re.IGNORECASE)
_ROWS_AT_ONCE = 8192


def check_sizes(path: Path, words: int, dim: int) -> None:
    if not (0 < words <= MAX_WORDS and 0 < dim <= MAX_DIM):
        raise UserError(
            f"{path}: its header claims {words:,} words of {dim:,} numbers; lexax reads from 1 to {MAX_WORDS:,} words "
            f"of 1 to {MAX_DIM:,}"
        )


def report_undecoded(path: Path, words: list[str], encoding: str) -> None:
    """word2vec and fastText cut words at a byte, so a few end inside a character. They keep it as \\xe9."""
    if not (broken := [n for n, word in enumerate(words) if "\\x" in word and re.search(r"\\x[89a-f][\da-f]", word)]):
        return
    fault = f"{path}, word {broken[0] + 1}: not valid {encoding}. {ENCODING_ADVICE}"
    if len(broken) > MAX_BAD_FRACTION * len(words):
        raise UserError(fault)
    log.warning(f"{fault}. {len(broken):,} of {len(words):,} words are kept with escapes, as {words[broken[0]]}")


def is_binary(head: bytes) -> bool:
    """Whether a header is followed by something other than a line of numbers in print."""
    header, _, rest = head.partition(b"\n")
    if not (sizes := re.fullmatch(_HEADER.encode(), header)) or not rest.strip():
        return False
    dim, after_word = int(sizes[2][:9]), re.split(rb"[ \t]", rest.lstrip(), maxsplit=1)[-1]
    row = rest.lstrip().partition(b"\n")[0].decode("latin-1").split()
    if len(row) > dim and _NUMBER.fullmatch(row[-1]):
        return False
    # The bytes of a very short vector may all be printable, though they hardly spell numbers.
    fits = after_word[4 * dim : 4 * dim + 1] == b"\n" and re.search(rb"[^-+.,\deE\s]", after_word[: 4 * dim])
    return bool(fits or b"\0" in rest or re.search(rb"[^\t\n\r -~]", after_word[: 4 * dim]))


def read_binary(path: Path, encoding: str) -> tuple[list[str], np.ndarray]:
    words: list[str] = []
    rest = b""
    with open_binary(path) as file:
        count, dim = map(int, file.readline().split())
        check_sizes(path, count, dim)
        width = 4 * dim
        # A plain file cannot hold more rows than this. A compressed one can, and the table then grows.
        table = np.empty((min(count, path.stat().st_size // width), width), np.uint8)
        # It captures a word with its space and skips the vector, or else takes the unfinished end as nothing.
        record = re.compile(rb"([^ ]*+ ).{%d}|.+" % width, re.DOTALL)
        for more in iter(lambda: file.read(2**20), b""):
            chunk = rest + more
            heads = list(filter(None, record.findall(chunk)))
            ends = np.cumsum([0, *map(len, heads)]) + width * np.arange(len(heads) + 1)
            if len(rest := chunk[ends[-1] :]) > width + MAX_WORD_BYTES:
                raise UserError(
                    f"{path} is not in word2vec's binary format: word {len(words) + len(heads) + 1} never ends"
                )
            if heads:
                if len(words) + len(heads) > len(table):
                    table.resize((5 * (len(words) + len(heads)) // 4, width), refcheck=False)
                windows = np.lib.stride_tricks.sliding_window_view(np.frombuffer(chunk, np.uint8), width)
                table[len(words) :][: len(heads)] = windows[ends[1:] - width]
                text = b"".join(heads).decode(encoding, ESCAPED)
                words += f" {text}".replace(" \n", " ").split(" ")[1:-1]
    _check_count(path, count, len(words))
    if rest.strip():
        raise UserError(f"{path} goes on after the {count:,} words that its header gives")
    table.resize((len(words), width), refcheck=False)
    return words, table.view("<f4")


def read_text(path: Path, encoding: str) -> tuple[list[str], np.ndarray]:
    blocks = _numbered_blocks(path, encoding)
    numbers, lines = next(blocks, ([], []))
    if not lines:
        raise UserError(f"{path} is empty")
    if header := re.fullmatch(_HEADER, lines[0]):
        count, dim = int(header[1][:99]), int(header[2][:99])
        numbers, lines = numbers[1:], lines[1:]
    else:
        fields = lines[0].split(" ")[1:]
        count, dim = (
            None,
            next((n for n, field in enumerate(fields[::-1]) if not _NUMBER.fullmatch(field)), len(fields)),
        )
        if not dim:
            raise UserError(
                f"{path} is not a word-vector file: its first line is neither two sizes nor a word and numbers"
            )
    check_sizes(path, 1 if count is None else count, dim)

    words: list[str] = []
    table = bytearray()
    for more_words, rows in map_ahead(lambda block: _parse(path, *block, dim), chain([(numbers, lines)], blocks)):
        words += more_words
        table += rows.data
    if count is not None:
        _check_count(path, count, len(words))
    return words, np.frombuffer(table, np.float32).reshape(len(words), dim)


def _numbered_blocks(path: Path, encoding: str) -> Iterator[tuple[list[int], list[str]]]:
    """The lines that are not blank, with their numbers. A word can be any space but a plain one or a tab."""
    before = 0
    for block in read_lines(path, encoding, errors=ESCAPED):
        kept = [(number, line) for number, raw in enumerate(block, before + 1) if (line := raw.rstrip(" \t"))]
        before += len(block)
        if kept:
            yield [number for number, _ in kept], [line.replace("\t", " ") for _, line in kept]


def _parse(path: Path, numbers: list[int], lines: list[str], dim: int) -> tuple[list[str], np.ndarray]:
    """The last `dim` fields of a line are its vector, so a word may hold spaces."""
    fields = pc.split_pattern(pa.array(lines, pa.string()), " ", max_splits=dim, reverse=True)
    try:
        table = pc.list_slice(fields, 1).flatten().cast(pa.float32()).to_numpy().reshape(len(lines), dim)
        words = pc.list_element(fields, 0).to_pylist()
        # A spare number would otherwise pass for the end of a word.
        if not any(" " in word and re.search(r" -?\d+\.\d+(e-?\d+)?$", word) for word in words):
            return words, table.ravel()
    except (pa.ArrowInvalid, ValueError):
        pass
    if len(lines) > 1:
        for number, line in zip(numbers, lines, strict=True):
            _parse(path, [number], [line], dim)
    raise UserError(f"{path}, line {numbers[0]}: expected a word and {dim} numbers; the file is truncated or damaged")


def _check_count(path: Path, promised: int, found: int) -> None:
    fault = f"its header gives {promised:,} words, and it has {found:,}"
    if found < promised:
        raise UserError(f"{path} is truncated: {fault}")
    if found > promised:
        log.warning(f"{path}: {fault}. All are read")


def write(file: IO[bytes], contents: VectorFile, header: bool, binary: bool) -> None:
    """Numbers in print read back to the same bits."""
    if header:
        file.write(b"%d %d\n" % contents.vectors.shape)
    for start in range(0, len(contents.words), _ROWS_AT_ONCE):
        words, block = contents.words[start : start + _ROWS_AT_ONCE], contents.vectors[start : start + _ROWS_AT_ONCE]
        if binary:
            rows = [row.tobytes() for row in np.asarray(block, "<f4")]
        else:
            numbers = pa.array(np.ravel(block)).cast(pa.string())
            lists = pa.ListArray.from_arrays(np.arange(len(block) + 1) * block.shape[1], numbers)
            rows = pc.binary_join(lists, " ").cast(pa.binary()).to_pylist()
        file.write(b"".join(b"%s %s\n" % (word.encode(), row) for word, row in zip(words, rows, strict=True)))

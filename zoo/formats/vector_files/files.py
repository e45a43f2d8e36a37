"""Word-vector files: telling the formats apart by their content, and writing them whole or not at all."""

import logging
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from xopen import xopen

from ....data.errors import UserError
from ....data.io.files import check_encoding, open_binary
from ....data.io.paths import replacing
from . import fasttext, word2vec
from .contents import VectorFile

log = logging.getLogger("lexax")

FORMATS = "word2vec", "word2vec-binary", "glove", "fasttext"
_FOREIGN = {
    rb"\x80[\x02-\x05]": "a pickle, which lexax never opens; in gensim, save it with save_word2vec_format",
    rb"\x93NUMPY": "a NumPy array, which has no words",
    rb"PK\x03\x04": "a zip archive; unpack it first",
}


def read_vectors(path: Path, encoding: str = "utf-8") -> VectorFile:
    """word2vec text or binary, GloVe, or fastText .vec or .bin, plain or compressed."""
    check_encoding(encoding)
    with open_binary(path) as file:
        head = file.read(2**16)
    for signature, cause in _FOREIGN.items():
        if re.match(signature, head):
            raise UserError(f"{path} is not a word-vector file: it is {cause}")
    if fasttext.recognizes(head):
        return fasttext.read(path, encoding)
    read = word2vec.read_binary if word2vec.is_binary(head) else word2vec.read_text
    words, table = read(path, encoding)
    word2vec.report_undecoded(path, words, encoding)
    if not (finite := np.isfinite(np.einsum("wd,wd->w", table, table))).all():
        raise UserError(f"{path}: the vector of {words[finite.argmin()]!r} is not finite")
    if len(set(words)) == len(words):
        return VectorFile(words, table)
    first = sorted(dict(zip(reversed(words), reversed(range(len(words))), strict=True)).values())
    log.warning(f"{path}: {len(words) - len(first)} rows repeat an earlier word, and are left out")
    return VectorFile([words[row] for row in first], table[first])


def write_vectors(plain: VectorFile, with_ngrams: Callable[[], VectorFile], path: Path, format: str) -> None:
    """Only fastText's .bin takes the form `with_ngrams`."""
    if format not in FORMATS:
        raise UserError(f"the format must be one of {', '.join(FORMATS)}, not {format!r}")
    as_fasttext = format == "fasttext" and ".vec" not in path.suffixes
    if unwritable := list(filter(re.compile("\0" if as_fasttext else "[ \t\n]").search, plain.words)):
        raise UserError(
            f"the {format} format cannot hold {len(unwritable)} of the words, such as {unwritable[0]!r}. "
            "Join the parts of such tokens with _, or use fastText's .bin, which takes spaces"
        )
    with replacing(path) as place, xopen(place, "wb", threads=0) as file:
        if as_fasttext:
            fasttext.write(file, with_ngrams())
        else:
            word2vec.write(file, plain, header=format != "glove", binary=format == "word2vec-binary")

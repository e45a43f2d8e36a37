"""Each sentence with the one before and the one after it, as token ids."""

import logging
from typing import NamedTuple

import numpy as np

from ..ragged import Ragged, ranges
from ..readers.prose import Prose
from ..tokenizers.characters import source_tokenizer
from ..tokenizers.learned import Tokenizer
from .encoding import encode_lines

log = logging.getLogger("lexax")


class Triples(NamedTuple):
    sequences: dict[str, Ragged]
    """`sentence`, `previous` and `following`."""
    usable: np.ndarray
    """The triples that lie within one document."""


def encode_triples(prose: Prose, tokenizer: Tokenizer, max_length: int, embedding: str = "table") -> Triples:
    """A sentence over `max_length` tokens becomes several even pieces, which are one another's neighbours."""
    read = encode_lines(prose.sentences, source_tokenizer(tokenizer, embedding))
    written = encode_lines(prose.sentences, tokenizer)
    pieces = -(-np.maximum(read.lengths, written.lengths) // max_length)
    if long := np.count_nonzero(pieces > 1):
        log.info(f"{long:,} of {len(pieces):,} sentences have over {max_length} tokens, and are taken in pieces")
    sentence, place = np.repeat(np.arange(len(pieces)), pieces), ranges(np.zeros_like(pieces), pieces)

    def shifted(side: Ragged, by: int) -> Ragged:
        starts = side.offsets[sentence] + side.lengths[sentence] * place // pieces[sentence]
        return Ragged(side.values, np.append(starts, side.offsets[-1])[by : len(starts) - 1 + by])

    document = np.repeat(np.arange(len(prose.counts)), prose.counts)[sentence]
    sequences = {"previous": shifted(written, 0), "sentence": shifted(read, 1), "following": shifted(written, 2)}
    return Triples(sequences, np.flatnonzero(document[:-2] == document[2:]))

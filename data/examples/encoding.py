"""Lines as token ids in the cache."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import filelock
import numpy as np
import pyarrow as pa

from ..errors import UserError
from ..io.cache import entry_name, open_ragged, write_ragged
from ..io.text import Text
from ..io.threads import cores
from ..io.workers import BYTES_PER_PROCESS, Encode, current_hosts, on_all_cores, on_all_hosts, processes
from ..ragged import Ragged, ranges
from ..tokenizers.base import BaseTokenizer
from ..tokenizers.characters import WORD_LENGTH, CharacterTokenizer
from ..tokenizers.learned import END

log = logging.getLogger("lexax")

_MAX_SAMPLE_LINES = 2_000_000  # for each text


@dataclass(frozen=True)
class _Sample:
    """Lines to learn a vocabulary from, in a file that another process can read."""

    path: Path

    def write(self, texts: tuple[Text, ...]) -> None:
        """Write the lines, or an even sample of two million, to bound memory."""
        with pa.ipc.new_stream(str(self.path), pa.schema({"line": pa.string()})) as file:
            for text in texts:
                for block in text.strings():
                    lines = [line.strip() for line in block[:: -(-len(text) // _MAX_SAMPLE_LINES)]]
                    file.write_batch(pa.record_batch({"line": pa.array(lines, pa.string())}))

    def __iter__(self) -> Iterator[str]:
        with pa.ipc.open_stream(pa.OSFile(str(self.path))) as file:
            for block in file:
                yield from block[0].to_pylist()


def learn_tokenizer[T: BaseTokenizer](texts: tuple[Text, ...], family: type[T], **settings: object) -> T:
    """Learn one tokenizer of the class `family` from all of `texts`, or load it from the cache."""

    def build(folder: Path) -> None:
        (sample := _Sample(folder / "sample")).write(texts)
        if cores() > 1 and sample.path.stat().st_size > 2 * BYTES_PER_PROCESS:
            with processes(1, threads=True) as process:
                learned = process.submit(family.learn, sample, **settings).result()
        else:
            learned = family.learn(sample, **settings)
        sample.path.unlink()
        (folder / "tokenizer.json").write_text(learned.to_json(), encoding="utf-8")

    key = [family.__name__, [text.digest for text in texts], settings]
    return family.load(texts[0].cached(key, build) / "tokenizer.json")


def encode_lines(text: Text, tokenizer: BaseTokenizer | CharacterTokenizer, after_end: bool = False) -> Ragged:
    """A sequence for each line. `after_end` puts an end symbol first, so that there is something to predict from."""
    key, first = [type(tokenizer).__name__, text.digest, tokenizer.to_json(), after_end], [[END]] * after_end
    lines = encode_blocks(key, "lines", text, text.strings, partial(_encode_lines, tokenizer), Ragged.of(first))
    if isinstance(tokenizer, CharacterTokenizer):
        return Ragged(lines.values.reshape(-1, WORD_LENGTH), lines.offsets // WORD_LENGTH)
    return lines


def encode_blocks(
    key: object, stem: str, text: Text, blocks: Callable[[], Iterable[list[str]]], encode: Encode, *first: Ragged
) -> Ragged:
    """The sequences of `first`, and then of each encoded block of `text`. They are cached under `key`."""
    hosts, size = current_hosts.get(), sum(text.block_sizes)

    def write(parts: Iterable[Ragged], folder: Path) -> None:
        with write_ragged(folder / stem) as append:
            for part in chain(first, parts):
                append(part)

    replies = hosts.exchange([entry_name(key), entry_name(text.block_sizes), text.has_cached(key)])
    if not all(isinstance(theirs, list) and theirs[0] == entry_name(key) for theirs in replies):
        raise UserError(f"all hosts must have the same data and settings, but differ in the tokens of {text.name}")
    _, layouts, have_it = zip(*replies, strict=True)
    if hosts.total > 1 and len(set(layouts)) == 1 and not all(have_it):
        parts = on_all_hosts(encode, blocks(), size, hosts)
        # A host that has the entry, or shares its cache with one that is writing it, still does its part.
        with suppress(filelock.Timeout):
            text.cached(key, partial(write, parts), wait=False)
        deque(parts, 0)
    return open_ragged(text.cached(key, lambda folder: write(on_all_cores(encode, blocks(), size), folder)) / stem)


def _encode_lines(tokenizer: BaseTokenizer | CharacterTokenizer, block: list[str]) -> Ragged:
    lines = [line.strip() for line in block]
    if isinstance(tokenizer, CharacterTokenizer):
        return Ragged.of([words.ravel() for words in tokenizer.encode(lines)])
    return Ragged.of(tokenizer.encode(lines))


def truncate(sequences: Ragged, limit: int, what: str) -> Ragged:
    """Keep the first `limit` tokens of each sequence, and warn of how many were longer."""
    if not (long := sequences.lengths > limit).any():
        return sequences
    count = f"{long.sum():,} of {len(long):,} {what}"
    log.warning(f"{count} were truncated to the model's {limit:,} tokens (--model.max-length)")
    return first_tokens(sequences, limit)


def first_tokens(sequences: Ragged, limit: int) -> Ragged:
    lengths = np.minimum(sequences.lengths, limit)
    return Ragged(sequences.values[ranges(sequences.offsets[:-1], lengths)], np.append(0, lengths.cumsum()))


def count_tokens(tokens: np.ndarray, size: int) -> np.ndarray:
    """How often each id occurs, without a copy of `tokens`."""
    counts = np.zeros(size, np.int64)
    np.add.at(counts, tokens, 1)
    return counts

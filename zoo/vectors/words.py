"""Trained word vectors, under the names that gensim's users know."""

import difflib
import logging
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from ...data.errors import UserError
from ...data.examples.words import split_off_punctuation
from ...data.ragged import Ragged
from ...data.scripts import lower, split_unspaced
from ...data.types import PathLike
from ..abilities import Keys, Neighbours, Pipeline
from ..configs.vectors import FastTextConfig
from ..formats import run_folder
from ..formats.saved_run import SavedRun
from ..formats.vector_files.contents import Ngrams, VectorFile
from ..formats.vector_files.files import write_vectors
from ..retrieval.cosines import nearest, normalized
from ..retrieval.searcher import Searcher

if TYPE_CHECKING:
    import flax.linen as nn
    from jaxtyping import PyTree

    from ..formats.stablehlo import Signature

log = logging.getLogger("lexax")

_SUGGESTED_FROM = 100_000  # of the most frequent words


class UnknownWordError(UserError, KeyError):
    def __init__(self, word: str, vocabulary: Sequence[str]) -> None:
        super().__init__(word)
        self._vocabulary = vocabulary

    def __str__(self) -> str:
        # The search waits until here, so that code which catches the error pays nothing for it.
        word = self.args[0]
        close = difflib.get_close_matches(str(word).lower(), self._vocabulary[:_SUGGESTED_FROM], cutoff=0.7)
        return f"{word!r} is not in the vocabulary" + (
            f"; did you mean {', '.join(map(repr, close))}?" if close else ""
        )


class WordVectors(Pipeline, Searcher):
    """Row `i` of `vectors` belongs to `index_to_key[i]`. A run's words go from the most frequent down."""

    params: "PyTree" = None
    _build_module: Callable[[], "nn.Module"] | None = None

    def __init__(
        self,
        words: Sequence[str],
        vectors: np.ndarray,
        lowercase: bool = False,
        counts: np.ndarray | None = None,
        outputs: np.ndarray | None = None,
    ) -> None:
        """With `lowercase`, words are lower-cased before they are looked up. `outputs` lets training go on."""
        self.index_to_key, self.vectors, self.lowercase = list(words), np.asarray(vectors), lowercase
        self.key_to_index = dict(zip(self.index_to_key, range(len(words)), strict=True))
        self.counts, self.outputs = counts, outputs

    @classmethod
    def from_file(cls, file: VectorFile, lowercase: bool = False) -> Self:
        return cls(file.words, file.vectors, lowercase, file.counts, file.outputs)

    @classmethod
    def from_run(cls, run: SavedRun) -> Self:
        vocabulary = run_folder.read_json(run.folder / run_folder.WORDS)
        # The distributed bag of words has no input vectors for words, only those that documents predict them by.
        outputs = run.params.get("outputs")
        inputs, counts = run.params.get("inputs", outputs), np.array(vocabulary["counts"])
        file = VectorFile(vocabulary["words"], inputs[: len(counts)], counts, outputs)
        if "buckets" in vocabulary:
            config, buckets = FastTextConfig(**run.record["config"]), np.array(vocabulary["buckets"], int)
            file = file._replace(ngrams=Ngrams(config, buckets, inputs[len(counts) :]))
        vectors = cls.from_file(file, run.record["lowercase"])
        vectors.params, vectors._build_module = run.params, run.build_module
        return vectors

    def __len__(self) -> int:
        return len(self.index_to_key)

    def __contains__(self, word: str) -> bool:
        return self._key(word) in self.key_to_index

    def __getitem__(self, words: str | Iterable[str]) -> np.ndarray:
        return self._look_up([words])[0] if isinstance(words, str) else self._look_up(list(words))

    @cached_property
    def module(self) -> "nn.Module | None":
        """The Flax module of a run, or None for a file."""
        return self._build_module() if self._build_module else None

    @property
    def vector_size(self) -> int:
        return self.vectors.shape[1]

    @cached_property
    def norms(self) -> np.ndarray:
        return np.sqrt(np.einsum("wd,wd->w", self.vectors, self.vectors))

    def has_vector(self, word: str) -> bool:
        return word in self

    def get_index(self, word: str) -> int:
        if word not in self:
            raise UnknownWordError(word, self.index_to_key)
        return self.key_to_index[self._key(word)]

    def get_vector(self, word: str, norm: bool = False) -> np.ndarray:
        return normalized(self[word]) if norm else self[word]

    def similarity(self, first: str, second: str) -> float:
        """The cosine of two words."""
        return float(np.dot(*normalized(self[[first, second]])))

    def doesnt_match(self, words: Iterable[str]) -> str:
        """The word farthest from the mean of them all."""
        if isinstance(words, str) or not (words := list(words)):
            raise UserError("give a list of words")
        unit = normalized(self[words])
        return words[(unit @ unit.mean(0)).argmin()]

    def most_similar(
        self, positive: Keys = (), negative: Keys = (), topn: int = 10, restrict_vocab: int | None = None
    ) -> Neighbours:
        """The other words nearest by cosine to the sum of the `positive` words or vectors less the `negative` ones."""
        return self.most_similar_batch([positive], [negative], topn, restrict_vocab)[0]

    def most_similar_batch(
        self,
        positives: Iterable[Keys],
        negatives: Iterable[Keys] | None = None,
        topn: int = 10,
        restrict_vocab: int | None = None,
    ) -> list[Neighbours]:
        """`most_similar` for many queries in one pass over the table. `restrict_vocab` searches only its first rows."""
        if isinstance(positives, str) or topn < 1:
            raise UserError("give a list of queries, and a topn of 1 or more")
        added = [_as_list(keys) for keys in positives]
        taken = [[] for _ in added] if negatives is None else [_as_list(keys) for keys in negatives]
        queries, given = np.zeros((len(added), self.vector_size), np.float32), []
        for query, plus, minus in zip(queries, added, taken, strict=True):
            if not plus + minus:
                raise UserError("give at least one word")
            for sign, key in zip([1] * len(plus) + [-1] * len(minus), plus + minus, strict=True):
                query += sign * (self.get_vector(key, norm=True) if isinstance(key, str) else key)
            given.append({self.get_index(key) for key in plus + minus if isinstance(key, str) and key in self})
        count = topn + max(map(len, given), default=0)
        indices, cosines = nearest(queries, self.vectors[:restrict_vocab], self.norms[:restrict_vocab], count)
        return [
            [(self.index_to_key[index], cosine) for index, cosine in zip(*found, strict=True) if index not in skip][
                :topn
            ]
            for skip, *found in zip(given, indices.tolist(), cosines.tolist(), strict=True)
        ]

    def nearest_to_lines(self, lines: Sequence[str], negative: Keys = (), topn: int = 10) -> list[Neighbours]:
        """The neighbours of the sum of each line's words. A blank line, or one with an unknown word, has none."""
        queries = {number: words for number, line in enumerate(lines) if (words := line.split())}
        unknown = [number for number, words in queries.items() if not all(map(self.has_vector, words))]
        if unknown:
            log.warning(
                f"{len(unknown)} of {len(lines)} lines have an unknown word, such as {lines[unknown[0]][:40]!r}"
            )
        for number in unknown:
            del queries[number]
        found = dict(
            zip(queries, self.most_similar_batch(queries.values(), [negative] * len(queries), topn), strict=True)
        )
        return [found.get(number, []) for number in range(len(lines))]

    def embed(self, lines: Iterable[str]) -> np.ndarray:
        """The plain mean of each line's word vectors, or zeros if it has no known word."""
        return self.mean_of(self.encode(lines))

    def identity(self) -> Iterable[object]:
        return self.index_to_key, self.lowercase, self.vectors

    def encode(self, lines: Iterable[str | Sequence[str]]) -> Ragged:
        """The known words of each line. A token that is not one is tried in lower case, then in its parts."""
        if isinstance(lines, str):
            raise UserError("give a list of strings, one for each input")
        index, spelled = self.key_to_index, dict[str, list[int]]()

        def look_up(token: str) -> list[int]:
            for form in self._key(token), token.lower(), lower(token):
                if form in index:
                    return [index[form]]
            parts = split_off_punctuation(token)
            parts = parts if len(parts) > 1 else split_unspaced(token)
            return [number for part in parts for number in look_up(part)] if len(parts) > 1 else []

        def numbers(token: str) -> list[int]:
            return spelled[token] if token in spelled else spelled.setdefault(token, look_up(token))

        return Ragged.of([[n for token in split(line) for n in numbers(token)] for line in lines])

    def mean_of(self, lines: Ragged, weights: np.ndarray | None = None) -> np.ndarray:
        """The mean of each sequence of word numbers, with a weight for each word of the vocabulary."""
        shares = np.repeat(1 / np.maximum(lines.lengths, 1), lines.lengths)
        return sum_rows(self.vectors, lines, shares if weights is None else shares * weights[lines.values])

    def save(self, path: PathLike, format: str = "word2vec") -> None:
        """Write word2vec, word2vec-binary, glove or fasttext. The last is a .bin, or text if the name ends in .vec."""
        write_vectors(VectorFile(self.index_to_key, self.vectors), self._as_fasttext, Path(path), format)

    def save_word2vec_format(self, path: PathLike, binary: bool = False) -> None:
        self.save(path, "word2vec-binary" if binary else "word2vec")

    def forward_pass(self, length: int | None) -> "Signature":
        """For StableHLO: from row numbers to vectors."""
        import jax.numpy as jnp

        return lambda ids: jnp.take(self.vectors, ids, axis=0), [np.zeros((), np.int32)]

    def _as_fasttext(self) -> VectorFile:
        return VectorFile(self.index_to_key, self.vectors, self.counts, self.outputs)

    def _key(self, word: str) -> str:
        if not self.lowercase:
            return word
        return folded if (folded := word.lower()) in self.key_to_index else lower(word)

    def _look_up(self, words: list[str]) -> np.ndarray:
        return self.vectors[[self.get_index(word) for word in words]]


def split(line: str | Sequence[str]) -> Sequence[str]:
    """A list of tokens stays as given."""
    if not isinstance(line, Iterable):
        raise UserError(f"each input must be a string or a list of tokens, not {line!r:.40}")
    return line.split() if isinstance(line, str) else line


def sum_rows(table: np.ndarray, rows: Ragged, weights: np.ndarray | None = None) -> np.ndarray:
    """For each sequence of `rows`, the weighted sum of those rows of `table`."""
    from scipy.sparse import csr_array

    weights = np.ones(len(rows.values)) if weights is None else weights
    return csr_array((weights.astype(np.float32), rows.values, rows.offsets), (len(rows), len(table))) @ table


def _as_list(keys: Keys | None) -> list[str | np.ndarray]:
    if isinstance(keys, str) or (isinstance(keys, np.ndarray) and keys.ndim == 1 and keys.dtype.kind == "f"):
        return [keys]
    return [] if keys is None else list(keys)

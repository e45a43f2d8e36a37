"""Trained document vectors, and vectors for new documents."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Self

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, PyTree

from ...data.batching.negatives import NegativeSampler
from ...data.batching.windows import document_blocks, keep_probabilities
from ...data.errors import UserError
from ...data.examples.words import split_lines
from ...data.io.text import Text
from ...data.io.threads import map_ahead
from ...data.ragged import Ragged
from ...data.readers.sources import append_corpus
from ..abilities import Keys, Neighbours
from ..formats import run_folder
from ..formats.saved_run import SavedRun
from ..kernels.negative_sampling import descend
from ..retrieval.cosines import normalized
from .words import WordVectors

_CENTRES, _UPDATES = 16, 16  # Words of each document in an update, and updates in one call to the device.


class DocumentVectors(WordVectors):
    """The training documents' vectors, with their ids for keys. `words` has the word vectors."""

    def __init__(self, run: SavedRun) -> None:
        super().__init__(run_folder.read_json(run.folder / run_folder.DOCUMENTS), run.params["documents"])
        self.words, self.params, self._training = WordVectors.from_run(run), run.params, run.record["inference"]
        self.module: nn.Module = run.module

    @classmethod
    def from_run(cls, run: SavedRun) -> Self:
        return cls(run)

    def encode(self, lines: Iterable[str | Sequence[str]]) -> Ragged:
        """Split as in training."""
        if isinstance(lines, str):
            raise UserError("give a list of documents")
        text, parts = Text("the documents"), []
        append_corpus(text, lines)
        split = partial(
            split_lines,
            lowercase=self.words.lowercase,
            split_punctuation=self._training["split_punctuation"],
            **self._training.get("splitting", {"plain_i": False}),
        )
        for words, block in map_ahead(split, text.blocks()):
            numbers = np.array([self.words.key_to_index.get(word, -1) for word in words], np.int32)
            parts.append(Ragged(numbers.take(block.values), block.offsets).without_negatives())
        return Ragged.joined(parts)

    def embed(self, lines: Iterable[str | Sequence[str]], epochs: int | None = None) -> np.ndarray:
        """Train a vector for each new document, a string or a list of tokens, for as many epochs as the model had.

        A document's vector does not depend on the others, and is zero if it has no known word.
        """
        documents, settings = self.encode(lines), self._training
        epochs = epochs or settings["epochs"]
        assert self.words.counts is not None
        keep = keep_probabilities(self.words.counts, settings["threshold"], settings["subsampling"]).astype(np.float32)
        noise = NegativeSampler(self.words.counts)
        tables = jax.device_put({name: table for name, table in self.params.items() if name != "documents"})
        rows = 128 if len(documents) > 32 else 8

        def infer(chosen: np.ndarray) -> np.ndarray:
            batch, vectors = documents.select(chosen), np.zeros((rows, self.vector_size), np.float32)
            for epoch in range(epochs):
                blocks = document_blocks(batch, keep, rows, self.module.window, _CENTRES, seed=epoch)
                rate = np.float32(settings["learning_rate"] * (1 - epoch / epochs))
                for start in range(0, len(blocks["words"]), _UPDATES):
                    count = min(_UPDATES, len(blocks["words"]) - start)
                    part = {
                        name: np.resize(array[start:][:count], (_UPDATES, *array.shape[1:]))
                        for name, array in blocks.items()
                    }
                    part["noise"] = noise.draw(epoch * 2**32 + start, (_UPDATES, 1, settings["noise_words"]))
                    vectors = _train_documents(self.module, tables, vectors, part, count, rate)
            return np.asarray(vectors)[: len(chosen)]

        by_length = np.argsort(documents.lengths, kind="stable")
        batches = [by_length[start : start + rows] for start in range(0, len(documents), rows)]
        vectors = np.zeros((len(documents), self.vector_size), np.float32)
        for chosen, inferred in zip(batches, map_ahead(infer, batches), strict=True):
            vectors[chosen] = inferred
        return vectors

    def identity(self) -> Iterable[object]:
        return *self.words.identity(), self.module.config, self._training, *jax.tree.leaves(self.params)

    def infer_vector(self, document: str | Sequence[str], epochs: int | None = None) -> np.ndarray:
        return self.embed([document], epochs)[0]

    def nearest_to_lines(
        self, lines: Sequence[str | Sequence[str]], negative: Keys = (), topn: int = 10
    ) -> list[Neighbours]:
        """The training documents nearest to each new one. One with no known word has none."""
        vectors = self.embed(lines)
        found = self.most_similar_batch(normalized(vectors), [negative] * len(vectors), topn)
        return [neighbours if vector.any() else [] for vector, neighbours in zip(vectors, found, strict=True)]


@partial(jax.jit, static_argnums=0)
def _train_documents(
    module: nn.Module, tables: PyTree, vectors: Array, blocks: PyTree, count: Array, rate: Array
) -> Array:
    """Block `i` of each update belongs to document `i`."""

    def update(index: Array, vectors: Array) -> Array:
        part = {name: array[index] for name, array in blocks.items()}
        documents = np.broadcast_to(np.arange(len(vectors))[:, None], part["words"].shape)
        _, moves = module.gradients(tables | {"documents": vectors}, part | {"documents": documents})
        return descend(vectors, *moves["documents"], rate)

    return jax.lax.fori_loop(0, count, update, vectors)

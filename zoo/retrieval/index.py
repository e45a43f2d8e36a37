"""A corpus with its vectors, which stay in the cache until the corpus or the model changes."""

import hashlib
import json
import logging
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Protocol

import numpy as np
import xxhash

from ...data.errors import UserError
from ...data.io.cache import cache_folder, cached
from ...data.io.progress import with_progress
from ...data.io.text import Text
from ...data.readers.documents import read_documents
from ...data.readers.retrieval.beir import corpus_of
from ...data.readers.sources import as_paths, as_strings
from ...data.tallies import tallies_summed
from ...data.types import Source
from ..abilities import Classifies, Hit, SearchSettings
from .cosines import normalized
from .top_k import BLOCK, top_k

log = logging.getLogger("lexax")

RERANKED = 50
"""A reranker scores at least this many documents for each query."""
MAX_TOP = 10_000
_LEAST_EMBEDDED = 1024  # documents at once


class _Embedder(Protocol):
    def search_settings(self) -> SearchSettings: ...
    def embed_after(self, prompt: str, lines: list[str]) -> np.ndarray: ...
    def identity(self) -> Iterable[object]: ...


class Index:
    """`model.index(corpus)` makes one. `ids` and `texts` are the documents', on disk."""

    def __init__(
        self,
        model: _Embedder,
        corpus: Source,
        prompts: Sequence[str] | None = None,
        encoding: str = "utf-8",
        fields: Sequence[str] = (),
        cache: bool = True,
    ) -> None:
        self._model, (own, self._similarity) = model, model.search_settings()
        if self._similarity not in ("cosine", "dot"):
            raise UserError(f"this model's similarity_fn_name is {self._similarity!r}, and lexax has cosine and dot")
        if prompts is not None and len(as_strings(prompts)) != 2:
            raise UserError("prompts takes two texts: one for queries, and one for documents")
        self._query_prompt, self._document_prompt = prompts or own
        if self._query_prompt or self._document_prompt:
            log.info(f"Queries start with {self._query_prompt!r}, and documents with {self._document_prompt!r}")
        corpus, fields = corpus_of(corpus, fields)
        self.ids, self.texts = _documents(corpus, encoding, fields)
        self._vectors = self._open_vectors(list(model.identity()) if cache else [])
        weakref.finalize(self, self._vectors.close)

    def __len__(self) -> int:
        return len(self.texts)

    def search(self, queries: Iterable[str], top: int = 10, rerank: Classifies | None = None) -> list[list[Hit]]:
        """For each query, the `top` documents, best first. A query that is blank, or has no known word, finds none.

        `rerank` is a cross-encoder, which puts the best 50, or `top`, in a new order and gives them its own scores.
        """
        check_search(top, rerank)
        queries = as_strings(queries)
        found: list[list[Hit]] = [[] for _ in queries]
        if not (asked := [number for number, query in enumerate(queries) if query.strip()]):
            return found
        vectors = self._embed(self._query_prompt, [queries[number] for number in asked])
        count = min(max(top, RERANKED if rerank else 0), len(self))
        scores, rows = top_k(vectors, self._blocks(vectors.shape[1]), count)
        distinct, places = np.unique(rows, return_inverse=True)
        ids, texts = self.ids.take(distinct), self.texts.take(distinct)
        for number, vector, *best in zip(asked, vectors, places.reshape(rows.shape), scores.tolist(), strict=True):
            if vector.any():
                found[number] = [Hit(id=ids[i], score=score, text=texts[i]) for i, score in zip(*best, strict=True)]
        return [hits[:top] for hits in (_reranked(rerank, queries, found) if rerank else found)]

    def _embed(self, prompt: str, lines: list[str]) -> np.ndarray:
        vectors = np.asarray(self._model.embed_after(prompt, lines), np.float32)
        return np.ascontiguousarray(normalized(vectors) if self._similarity == "cosine" else vectors)

    def _open_vectors(self, identity: Sequence[object]) -> IO[bytes]:
        def write(file: IO[bytes]) -> None:
            log.log(
                logging.INFO if len(self) > _LEAST_EMBEDDED else logging.DEBUG, f"Embedding {len(self):,} documents"
            )
            lines = (line for block in self.texts.strings() for line in block)
            with tallies_summed():
                for block in with_progress(lines, len(self), "documents", _LEAST_EMBEDDED):
                    file.write(self._embed(self._document_prompt, block).data)

        def build(folder: Path) -> None:
            with (folder / "vectors").open("wb") as file:
                write(file)

        if identity:
            model = type(self._model).__name__, _digest(identity), self._document_prompt
            return (cached(["vectors", model, self.texts.digest], build) / "vectors").open("rb")
        write(temporary := tempfile.TemporaryFile(dir=cache_folder("data")))  # noqa: SIM115
        temporary.flush()
        return temporary

    def _blocks(self, dim: int) -> Iterator[np.ndarray]:
        """They are read and not mapped, so that memory does not grow with the corpus."""
        for start in range(0, len(self), BLOCK):
            self._vectors.seek(4 * dim * start)
            yield np.frombuffer(self._vectors.read(4 * dim * BLOCK), np.float32).reshape(-1, dim)


def check_search(top: int, rerank: object) -> None:
    """It comes before a corpus is embedded, which can take long."""
    if not 0 < top <= MAX_TOP:
        raise UserError(f"top must be from 1 to {MAX_TOP:,}, not {top}")
    if rerank is not None and not (
        isinstance(rerank, Classifies) and rerank.pairs is not False and len(rerank.labels or ()) in (0, 2)
    ):
        raise UserError(
            "rerank takes a cross-encoder: a model that gives a pair of texts a number, or one of two classes"
        )


def _reranked(model: Classifies, queries: list[str], found: list[list[Hit]]) -> list[list[Hit]]:
    pairs = [(query, hit["text"]) for query, hits in zip(queries, found, strict=True) for hit in hits]
    if model.labels:
        log.info(f"Reranking by the probability of {model.labels[1]!r}")
    scores = iter(model.probabilities(pairs)[:, 1].tolist() if model.labels else model.classify(pairs))
    for hit in (hit for hits in found for hit in hits):
        hit["score"] = float(next(scores))  # type: ignore[arg-type]
    return [sorted(hits, key=lambda hit: -hit["score"]) for hits in found]


def _documents(corpus: Source, encoding: str, fields: Sequence[str]) -> tuple[Text, Text]:
    """Ids and texts. Local files are parsed once, and known again by their bytes."""

    def read() -> tuple[Text, Text]:
        names, texts = read_documents(corpus, encoding, fields)
        (ids := Text(texts.name)).extend(names)
        return ids, texts

    def build(folder: Path) -> None:
        described = [text.save(folder / name) for name, text in zip(("ids", "texts"), read(), strict=True)]
        (folder / "described.json").write_text(json.dumps(described))

    def file_digest(path: str) -> str:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()

    if not (paths := as_paths(corpus)) or not all(map(os.path.isfile, paths)):
        return read()
    folder = cached(["documents", [(path, file_digest(path)) for path in paths], encoding, fields], build)
    ids, texts = json.loads((folder / "described.json").read_text())
    return Text.open(folder / "ids", ids), Text.open(folder / "texts", texts)


def _digest(values: Iterable[object]) -> str:
    digest = xxhash.xxh3_128()
    for value in values:
        if isinstance(value, np.ndarray):
            digest.update(f"{value.dtype} {value.shape}".encode())
            digest.update(value.ravel().view(np.uint8).data)
        else:
            digest.update(str(value).encode(errors="surrogatepass"))
    return digest.hexdigest()

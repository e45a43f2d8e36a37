"""`search`, for every model that has `embed`."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...data.types import Source
from ..abilities import Classifies, Embeds, Hit, SearchSettings

if TYPE_CHECKING:
    from .index import Index


class Searcher:
    """A subclass defines `embed`. If it also defines `identity`, the vectors of a corpus are cached."""

    def embed(self, lines: Iterable[str]) -> np.ndarray:
        raise NotImplementedError

    def search(
        self,
        queries: Iterable[str],
        corpus: Source,
        top: int = 10,
        *,
        rerank: Classifies | None = None,
        prompts: Sequence[str] | None = None,
        encoding: str = "utf-8",
        fields: Sequence[str] = (),
    ) -> list[list[Hit]]:
        """For each query, the best documents of `corpus`. The keywords are those of `index` and `Index.search`."""
        from .index import check_search

        check_search(top, rerank)
        return self.index(corpus, prompts=prompts, encoding=encoding, fields=fields).search(queries, top, rerank)

    def index(
        self,
        corpus: Source,
        *,
        prompts: Sequence[str] | None = None,
        encoding: str = "utf-8",
        fields: Sequence[str] = (),
    ) -> "Index":
        """Embed a corpus, or find its vectors in the cache. `prompts` replace the model's for queries and documents."""
        from .index import Index  # It needs jax and Arrow, for which word vectors should not wait.

        return Index(self, corpus, prompts, encoding, fields)

    def search_settings(self) -> SearchSettings:
        return SearchSettings()

    def embed_after(self, prompt: str, lines: list[str]) -> np.ndarray:
        return self.embed([prompt + line for line in lines])

    def identity(self) -> Iterable[object]:
        """Arrays and other values that decide what `embed` gives. It is empty if they are not known."""
        return ()


class _Wrapped(Searcher):
    """Wraps a pipeline of your own that has only `embed`."""

    def __init__(self, model: Embeds) -> None:
        self._model = model

    def embed(self, lines: Iterable[str]) -> np.ndarray:
        return self._model.embed(lines)


def as_searcher(model: Embeds) -> Searcher:
    return model if isinstance(model, Searcher) else _Wrapped(model)

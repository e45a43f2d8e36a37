"""A trained sequence-to-sequence model."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import PyTree

from ....data.errors import UserError
from ....data.tallies import Tally
from ....data.tokenizers.base import BaseTokenizer
from ....data.tokenizers.characters import WORD_LENGTH, CharacterTokenizer, source_tokenizer
from ... import decoding
from ...configs.search import Search
from ...formats.saved_run import SavedRun
from .generator import Generator
from .requests import Generation, Tokens

LENGTH_SLACK = 10  # An output may have this many tokens, and `length_ratio` more for each token of the source.


class Alignment(NamedTuple):
    source: list[str]
    target: list[str]
    weights: np.ndarray
    """The decoder's attention to the source, of shape (layers, heads, target, source)."""


class Translator(Generator):
    """`module.apply({"params": params}, source, target)` is the pure function underneath."""

    def __init__(self, module: nn.Module, params: PyTree, tokenizer: BaseTokenizer, length_ratio: float = 2.0) -> None:
        super().__init__(module, params, tokenizer)
        self.source_tokenizer, self.length_ratio = source_tokenizer(tokenizer, module.config.embedding), length_ratio

    @classmethod
    def from_run(cls, run: SavedRun) -> Self:
        return cls(run.module, run.params, cls.load_tokenizer(run), run.record["length_ratio"]).with_generation_config(
            run
        )

    def align(self, source: str, target: str) -> Alignment:
        """The model's attention to `source` as it generates `target`."""
        if not self._attends_to_source():
            raise UserError("this model has no attention to show")
        (source_ids,) = self._truncate([source], self.source_tokenizer.encode([source.strip()]))
        (target_ids,) = self._truncate([target], self.tokenizer.encode([target.strip()]))
        inputs = np.array([source_ids]), np.array([[self.special.start, *target_ids[:-1]]])
        _, seen = jax.jit(partial(self.module.apply, mutable="intermediates"))({"params": self.params}, *inputs)
        if isinstance(self.source_tokenizer, CharacterTokenizer):
            words = self.source_tokenizer.split(source)[: len(source_ids) - 1]
        else:
            words = self._labels(source_ids[:-1])
        generated = self._labels(target_ids[:-1])
        return Alignment([*words, "</s>"], [*generated, "</s>"], np.stack(decoding.source_weights(seen))[:, 0])

    def _labels(self, ids: Tokens) -> list[str]:
        return self.tokenizer.decode([token] for token in ids)

    def _attends_to_source(self) -> bool:
        return self.module.config.attends

    def _tokenize(self, lines: list[str]) -> Sequence[Tokens]:
        encoded = self._truncate(lines, self.source_tokenizer.encode([line.strip() for line in lines]))
        return [ids if len(ids) > 1 else [] for ids in encoded]

    def _limit(self, length: int, search: Search) -> int:
        expected = max(math.ceil(self.length_ratio * length), search.min_new_tokens or 0)
        return search.max_new_tokens or min(self.max_length, expected + LENGTH_SLACK)

    def _capacity(self, width: int, generation: Generation) -> int:
        return self._limit(width, generation.search)

    def _truncate(self, lines: list[str], encoded: Sequence[Tokens]) -> list[Tokens]:
        """The end token stays."""
        most = self.max_length
        long = [repr(line[:40]) for line, ids in zip(lines, encoded, strict=True) if len(ids) > most]
        problem = f"inputs were truncated to the model's {most} tokens"
        Tally(len(long), len(lines), problem, "".join(long[:1])).report()
        return [ids if len(ids) <= most else [*ids[: most - 1], ids[-1]] for ids in encoded]

    def _example_inputs(self, length: int | None) -> list[np.ndarray]:
        (ids,) = super()._example_inputs(length)
        return [np.tile(ids[:, None], WORD_LENGTH) if self.module.config.embedding == "char-cnn" else ids, ids]

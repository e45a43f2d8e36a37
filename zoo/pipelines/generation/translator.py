"""A trained sequence-to-sequence model, ready for text."""

import logging
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, PyTree

from ....data.errors import UserError
from ....data.tokenizers.characters import CharacterTokenizer, source_tokenizer
from ....data.tokenizers.learned import END, START, Tokenizer
from ... import decoding
from ...configs.search import Search
from ...formats import run_folder
from .generator import Generator, Hypothesis, Output, Writing, check_new_tokens

log = logging.getLogger("lexax")

LENGTH_SLACK = 10  # An output may have this many tokens, and `length_ratio` more for each token of the source.


class Alignment(NamedTuple):
    source: list[str]
    target: list[str]
    weights: np.ndarray
    """The decoder's attention to the source, of shape (layers, heads, target, source)."""


class Translator(Generator):
    """`module.apply({"params": params}, source, target)` is the pure function underneath."""

    def __init__(self, module: Any, params: PyTree, tokenizer: Tokenizer, length_ratio: float = 2.0) -> None:
        super().__init__(module, params, tokenizer)
        self.source_tokenizer = source_tokenizer(tokenizer, module.config.embedding)
        self.length_ratio = length_ratio

    @classmethod
    def from_run(cls, folder: Path, saved: dict[str, Any], module: Any, params: PyTree) -> Self:
        return cls(module, params, Tokenizer.load(folder / run_folder.TOKENIZER), saved["length_ratio"])

    def align(self, source: str, target: str) -> Alignment:
        """Where the model looks in `source` as it writes `target`."""
        if not self.module.config.attends:
            raise UserError("this model has no attention to show")
        (source_ids,), (target_ids,) = self._encode([source], self.source_tokenizer), self._encode([target])
        inputs = np.array([source_ids]), np.array([[START, *target_ids[:-1]]])
        _, seen = jax.jit(partial(self.module.apply, mutable="intermediates"))({"params": self.params}, *inputs)
        if isinstance(self.source_tokenizer, CharacterTokenizer):
            words = self.source_tokenizer.split(source)[: len(source_ids) - 1]
        else:
            words = self.tokenizer.decode([token] for token in source_ids[:-1])
        written = self.tokenizer.decode([token] for token in target_ids[:-1])
        return Alignment([*words, "</s>"], [*written, "</s>"], np.stack(decoding.source_weights(seen))[:, 0])

    def _settle(self, search: Search) -> Search:
        config = self.module.config
        check_new_tokens(search, config.max_length)
        if search.coverage_penalty and not config.attends:
            raise UserError("--coverage-penalty needs a model with attention")
        return search

    def _inputs(self, lines: list[str]) -> Sequence[Any]:
        return [source if len(source) > 1 else [] for source in self._encode(lines, self.source_tokenizer)]

    def _limit(self, length: int, search: Search) -> int:
        most = self.module.config.max_length
        return search.max_new_tokens or min(most, math.ceil(self.length_ratio * length) + LENGTH_SLACK)

    def _task(self, steps: int, tokens: Array, lengths: Array) -> tuple[decoding.Decoder, Any]:
        return decoding.decoder_of(self.module, steps, START, END), tokens

    def _room(self, width: int, writing: Writing) -> int:
        return self._limit(width, writing.search)

    def _output(self, tokens: Any, hypothesis: Hypothesis) -> Output:
        return Output(self.tokenizer.decode([hypothesis.tokens])[0], hypothesis.score, END not in hypothesis.tokens)

    def _encode(self, lines: list[str], tokenizer: Any = None) -> list[Any]:
        encoded = (tokenizer or self.tokenizer).encode([line.strip() for line in lines])
        most = self.module.config.max_length
        if long := [line for line, tokens in zip(lines, encoded, strict=True) if len(tokens) > most]:
            log.warning(
                f"{len(long)} of {len(lines)} inputs were cut to the model's {most} tokens, such as {long[0][:40]!r}"
            )
        return [tokens if len(tokens) <= most else [*tokens[: most - 1], tokens[-1]] for tokens in encoded]

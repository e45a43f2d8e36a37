"""A trained language model, ready to continue text."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import jax.numpy as jnp
from jaxtyping import Array, PyTree

from ..data.errors import UserError
from ..data.tokenizer import END, PAD, START, Tokenizer
from . import decoding, run_folder
from .configs import Search
from .generator import Generator, Output

_NEW_TOKENS = 100


class LanguageModel(Generator):
    """`generate` gives each line's continuation. `module.apply({"params": params}, ids)` gives logits."""

    @classmethod
    def from_run(cls, folder: Path, saved: dict[str, Any], module: Any, params: PyTree) -> Self:
        return cls(module, params, Tokenizer.load(folder / run_folder.TOKENIZER))

    def _settle(self, search: Search) -> Search:
        if search.coverage_penalty:
            raise UserError("--coverage-penalty needs a translator with attention")
        return replace(search, beam=search.beam or 1)

    def _inputs(self, lines: list[str], search: Search) -> Sequence[Any]:
        # A prompt follows the end of a line, as every line did in training.
        return [[END, *tokens[:-1]] for tokens in self.tokenizer.encode([line.strip() for line in lines])]

    def _limit(self, length: int, search: Search) -> int:
        return search.max_new_tokens or _NEW_TOKENS

    def _task(self, steps: int, tokens: Array, lengths: Array) -> tuple[decoding.Decoder, Any]:
        read = jnp.maximum(lengths - 1, 0)
        last = tokens[jnp.arange(len(tokens)), read]
        return decoding.decoder_of(self.module, steps, last, END, never=(PAD, START)), (tokens, read)

    def _output(self, tokens: Any, written: list[int], score: float) -> Output:
        # Whether a space comes first shows only beside the prompt.
        prompt, whole = self.tokenizer.decode([tokens, tokens + written])
        return Output(whole[len(prompt) :], score, END not in written)

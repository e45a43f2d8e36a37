"""Sentence vectors from a trained Skip-Thought encoder."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from ...data.readers.sources import as_strings
from ...data.tokenizers.characters import source_tokenizer
from ...data.tokenizers.learned import Tokenizer
from ..formats import run_folder
from .batching import padded_batches
from .placement import shard_batch, to_host


class ThoughtVectors:
    def __init__(self, module: Any, params: Any, tokenizer: Tokenizer) -> None:
        self.module, self.params, self.tokenizer = module, jax.device_put(params), tokenizer

    @classmethod
    def from_run(cls, folder: Path, saved: dict[str, Any], module: Any, params: Any) -> Self:
        return cls(module, params, Tokenizer.load(folder / run_folder.TOKENIZER))

    def embed(self, lines: Iterable[str]) -> np.ndarray:
        """One vector for each line, of any length, or zeros if it is blank."""
        reader = source_tokenizer(self.tokenizer, self.module.config.embedding)
        encoded = reader.encode([line.strip() for line in as_strings(lines)])
        vectors = np.zeros((len(encoded), self.module.config.hidden), np.float32)
        for chosen, tokens, _ in padded_batches([each if len(each) > 1 else [] for each in encoded], narrowest=16):
            vectors[chosen] = to_host(_apply(self.module, self.params, shard_batch(self.params, tokens)))[: len(chosen)]
        return vectors


@partial(jax.jit, static_argnums=0)
def _apply(module: Any, params: Any, tokens: jax.Array) -> jax.Array:
    return module.apply({"params": params}, tokens)

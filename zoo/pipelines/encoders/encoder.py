"""What every trained BERT can do, whatever its head."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import Array, PyTree

from ....data.batching.batches import Batches
from ....data.errors import UserError
from ....data.readers.sources import as_strings
from ....data.tokenizers.bert import BertInputs, BertTokenizer
from ...inspection import Inspection, inspect_row
from ...layers.positions import positions_in_segments
from ..batching import in_few_heights, overlapped
from ..placement import shard_batch, to_host

Input = str | tuple[str, str]

_POOLS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mean": lambda states: states.mean(0),
    "cls": lambda states: states[0],
    "max": lambda states: states.max(0),
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / len(states) ** 0.5,
    "lasttoken": lambda states: states[-1],
}


@dataclass(frozen=True)
class Pooling:
    """How a text's states become one vector, in the terms of sentence-transformers."""

    mode: Literal["mean", "cls", "max", "mean_sqrt_len_tokens", "lasttoken"] = "mean"
    normalize: bool = False
    max_length: int | None = None
    lowercase: bool = False
    truncate_dim: int | None = None

    def __post_init__(self) -> None:
        if self.mode not in _POOLS:
            raise UserError(f"the pooling mode {self.mode!r} is not supported, only {', '.join(_POOLS)}")


class Encoder:
    """`module.apply({"params": params}, ids, mask, types)` is the pure function underneath."""

    def __init__(self, module: Any, params: PyTree, tokenizer: BertTokenizer, pooling: Pooling | None = None) -> None:
        self.module, self.params, self.tokenizer, self.pooling = module, jax.device_put(params), tokenizer, pooling

    def embed(self, lines: Iterable[str]) -> np.ndarray:
        """One vector for each line: as the checkpoint pools, or else the mean of the last states."""
        pooling = self.pooling or Pooling()
        texts = [line.lower() if pooling.lowercase else line for line in as_strings(lines)]
        framed = self.frame([text.strip() for text in texts] if self.pooling else texts, pooling.max_length)
        vectors = np.zeros((len(texts), self.module.config.dim), np.float32)
        for number, states in self.read(framed):
            vectors[number] = _POOLS[pooling.mode](states)
        if pooling.normalize:
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        return vectors[:, : pooling.truncate_dim]

    def inspect(self, text: Input) -> Inspection:
        """The tokens of a text or a pair, with every layer's states and attention weights."""
        tokens, (second,) = self.frame([text])
        labels = [self.tokenizer.backend.id_to_token(token) or "" for token in tokens[0]]
        types = np.arange(len(labels)) >= second
        return inspect_row(self.module, self.params, labels, tokens[0], np.ones(len(labels), np.int32), types)

    def save(self, path: str | os.PathLike, format: str = "hf") -> None:
        """Write a folder that transformers opens."""
        from ...formats.huggingface.export import export

        export(self, path, format)

    def frame(self, inputs: Iterable[Input], max_length: int | None = None) -> BertInputs:
        examples = [[each] if isinstance(each, str) else each for each in ([] if isinstance(inputs, str) else inputs)]
        if isinstance(inputs, str) or not all(
            isinstance(each, list | tuple) and len(each) in (1, 2) for each in examples
        ):
            raise UserError("give a list with a string, or a pair of strings, for each input")
        encoded = iter(self.tokenizer.ids(as_strings([text for example in examples for text in example])))
        limit = min(max_length or math.inf, self.module.config.max_length)
        return self.tokenizer.build_inputs(([next(encoded) for _ in each] for each in examples), int(limit), "inputs")

    def read(self, framed: BertInputs, head: str | None = None) -> Iterator[tuple[int, np.ndarray]]:
        """Each example's number and last states, or what the method `head` makes of them, in no particular order."""
        if not len(framed.second):
            return
        numbers, few = np.arange(len(framed.second)), len(framed.tokens.values) <= 32
        room = 2048 if jax.default_backend() == "cpu" else 32768
        batches = packed(framed, room, {"number": numbers}, narrowest=32 if few else None)

        def run(batch: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], np.ndarray]:
            return batch, to_host(_apply(self.module, head, self.params, shard_batch(self.params, batch)))

        for batch, outputs in overlapped(run, in_few_heights(batches), self.params):
            segments = batch["tokens_segments"]
            for row, start in zip(*np.nonzero((segments != 0) & (np.diff(segments, prepend=0) != 0)), strict=True):
                number = batch["number"][row, start]
                yield number, outputs[row, start : start + len(framed.tokens[number])]


def packed(
    framed: BertInputs, tokens: int, values: dict[str, np.ndarray], narrowest: int | None = None, **options: Any
) -> Batches:
    """Rows of about four examples each: in narrower ones too little fits, and in wider ones attention costs more."""
    narrowest = narrowest or min(4 * int(framed.tokens.lengths.mean()), tokens // 4, 512)
    values = values | {"second": framed.second}
    return Batches({"tokens": framed.tokens}, tokens, narrowest=narrowest, values=values, **options)


def encode_packed(model: Any, batch: dict[str, Array], train: bool = False) -> Array:
    """The last states of a batch from `packed`."""
    segments = batch["tokens_segments"]
    return model.encode(batch["tokens"], segments, positions_in_segments(segments) >= batch["second"], train)


@partial(jax.jit, static_argnums=(0, 1))
def _apply(module: Any, head: str | None, params: PyTree, batch: dict[str, Array]) -> Array:
    def outputs(model: Any) -> Array:
        states = encode_packed(model, batch)
        return states if head is None else getattr(model, head)(states)

    return module.apply({"params": params}, method=outputs)

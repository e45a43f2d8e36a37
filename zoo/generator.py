"""What every trained model that writes text can do: lines in, the best or sampled outputs out."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PyTree

from ..data.errors import UserError
from ..data.sources import as_strings
from . import decoding
from .batching import padded_batches
from .configs import Search

log = logging.getLogger("lexax")


class Output(NamedTuple):
    text: str
    score: float
    """The log-probability, to which beam search applies its penalties."""
    cut: bool = False
    """Whether it reached its length limit before it ended."""


class Generator:
    """A subclass says how lines become a search's inputs, and how its tokens become text."""

    def __init__(self, module: Any, params: PyTree, tokenizer: Any) -> None:
        self.module, self.params, self.tokenizer = module, jax.device_put(params), tokenizer
        self._find = jax.jit(partial(_find, self._task), static_argnums=(0, 1, 2))

    def generate(self, lines: Iterable[str], **search: Any) -> list[str]:
        """One output for each line, in order. The keywords are the fields of `Search`."""
        return [outputs[0].text for outputs in self.n_best(lines, 1, **search)]

    def n_best(self, lines: Iterable[str], n: int, *, first_line: int = 0, **search: Any) -> list[list[Output]]:
        """The `n` best outputs for each line, with their scores.

        A sample depends on the seed and the line's number. `first_line` numbers a stream that comes in several calls.
        """
        found = self.search(lines, as_search(search), n, first_line)
        if cut := sum(outputs[0].cut for outputs in found):
            log.warning(f"{cut} of {len(found)} outputs were cut at their length limit (--max-new-tokens)")
        return found

    def search(self, lines: Iterable[str], search: Search, n: int = 1, first_line: int = 0) -> list[list[Output]]:
        """`n_best`, leaving it to the caller to report outputs that were cut."""
        search = self._settle(search)
        if not 1 <= n <= search.width:
            raise UserError(f"n-best must be between 1 and the beam's width ({search.width}), not {n}")
        inputs = self._inputs(as_strings(lines), search)
        results = [[Output("", 0.0)] for _ in inputs]
        for chosen, tokens, lengths in padded_batches(inputs, narrowest=32, copies=search.width):
            limits = np.array([self._limit(length, search) if length else 0 for length in lengths.tolist()], np.int32)
            numbers = np.resize(chosen + first_line, len(tokens)).astype(np.int32)
            steps, batch = self._limit(tokens.shape[1], search), (tokens, lengths, limits, numbers)
            found = self._find(replace(search, seed=0), n, steps, self.params, jax.random.key(search.seed), *batch)
            for line, *hypotheses in zip(chosen, *(part.tolist() for part in found), strict=False):
                results[line] = [
                    self._output(inputs[line], ids[:length], score)
                    for ids, length, score in zip(*hypotheses, strict=True)
                    if score > -math.inf
                ]
        return results

    def _settle(self, search: Search) -> Search:
        """`search` with this model's defaults, once it is known to suit the model."""
        raise NotImplementedError

    def _inputs(self, lines: list[str], search: Search) -> Sequence[Any]:
        """Each line's tokens. A line that has none gives a blank output."""
        raise NotImplementedError

    def _limit(self, length: int, search: Search) -> int:
        """The most tokens to write for an input of this length."""
        raise NotImplementedError

    def _task(self, steps: int, tokens: Array, lengths: Array) -> tuple[decoding.Decoder, Any]:
        """The decoder for a padded batch, and what its `start` takes."""
        raise NotImplementedError

    def _output(self, tokens: Any, written: list[int], score: float) -> Output:
        raise NotImplementedError


def as_search(settings: dict[str, Any]) -> Search:
    try:
        return Search(**settings)
    except (TypeError, ValueError) as error:
        raise UserError(str(error)) from None


def _find(task: Any, search: Search, n: int, steps: int, params: PyTree, key: Array, *batch: Array) -> Any:
    tokens, lengths, limits, numbers = batch
    decoder, inputs = task(steps, tokens, lengths)
    if search.samples:
        keys, temperature = jax.vmap(partial(jax.random.fold_in, key))(numbers), search.temperature or 1.0
        choice = {"temperature": temperature, "top_k": search.top_k, "top_p": search.top_p}
        return decoding.sample(decoder, params, inputs, keys, limits, **choice)
    if search.width == 1:
        return decoding.greedy(decoder, params, inputs, limits)
    return decoding.beam_search(
        decoder,
        params,
        inputs,
        limits,
        beam=search.width,
        n_best=n,
        length_penalty=search.length_penalty,
        coverage_penalty=search.coverage_penalty or 0.0,
        source_mask=np.arange(tokens.shape[1]) < lengths[:, None],
    )

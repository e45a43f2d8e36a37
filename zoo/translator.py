"""A trained sequence-to-sequence model, ready for text."""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import Array, PyTree

from ..data.errors import UserError
from ..data.tokenizer import END, START, Tokenizer
from . import decoding, run_folder
from .configs import Search

log = logging.getLogger("lexax")

LENGTH_SLACK = 10  # An output may have this many tokens, and `length_ratio` more for each token of the source.


class Translation(NamedTuple):
    text: str
    score: float
    """The log-probability, which beam search divides by its length penalty."""
    cut: bool = False
    """Whether it reached its length limit before it ended."""


class Alignment(NamedTuple):
    source: list[str]
    target: list[str]
    weights: np.ndarray
    """The decoder's attention to the source, of shape (layers, heads, target, source)."""


class Translator:
    """`module.apply({"params": params}, source, target)` is the pure function underneath."""

    def __init__(self, module: Any, params: PyTree, tokenizer: Tokenizer, length_ratio: float = 2.0) -> None:
        self.module, self.params, self.tokenizer = module, jax.device_put(params), tokenizer
        self.length_ratio = length_ratio

    @classmethod
    def from_run(cls, folder: Path, saved: dict[str, Any], module: Any, params: PyTree) -> Self:
        return cls(module, params, Tokenizer.load(folder / run_folder.TOKENIZER), saved["length_ratio"])

    def generate(self, lines: Iterable[str], **search: Any) -> list[str]:
        """One output for each line, in order. The keywords are the fields of `Search`."""
        return [outputs[0].text for outputs in self.n_best(lines, 1, **search)]

    def n_best(self, lines: Iterable[str], n: int, *, first_line: int = 0, **search: Any) -> list[list[Translation]]:
        """The `n` best outputs for each line, with their scores.

        A sample depends on the seed and the line's number. `first_line` numbers a stream that comes in several calls.
        """
        try:
            settings = Search(**search)
        except (TypeError, ValueError) as error:
            raise UserError(str(error)) from None
        translations = self.search(lines, settings, n, first_line)
        if cut := sum(outputs[0].cut for outputs in translations):
            log.warning(f"{cut} of {len(translations)} outputs were cut at their length limit (--max-new-tokens)")
        return translations

    def search(self, lines: Iterable[str], search: Search, n: int = 1, first_line: int = 0) -> list[list[Translation]]:
        """`n_best`, leaving it to the caller to report outputs that were cut."""
        if not 1 <= n <= search.width:
            raise UserError(f"n-best must be between 1 and the beam's width ({search.width}), not {n}")
        sources = self._encode(lines)
        lengths = np.array([len(source) for source in sources], int)
        most = self.module.config.max_length
        if (search.max_new_tokens or 0) > most:
            raise UserError(f"--max-new-tokens is {search.max_new_tokens}, but this model writes at most {most}")

        def limit(length: int) -> int:
            return search.max_new_tokens or min(most, math.ceil(self.length_ratio * length) + LENGTH_SLACK)

        results = [[Translation("", 0.0)] for _ in sources]
        for chosen, rows, width in _batches(lengths, search.width):
            tokens, limits, numbers = np.zeros((rows, width), np.int32), *np.zeros((2, rows), np.int32)
            for row, line in enumerate(chosen):
                tokens[row, : lengths[line]], limits[row], numbers[row] = sources[line], limit(lengths[line]), line
            keys = jax.vmap(partial(jax.random.fold_in, jax.random.key(search.seed)))(numbers + first_line)
            found = _decode(self.module, replace(search, seed=0), n, limit(width), self.params, tokens, limits, keys)
            for line, outputs, scores in zip(chosen, found.tokens.tolist(), found.scores.tolist(), strict=False):
                results[line] = [
                    Translation(text, score, END not in ids)
                    for text, score, ids in zip(self.tokenizer.decode(outputs), scores, outputs, strict=True)
                    if score > -math.inf
                ]
        return results

    def align(self, source: str, target: str) -> Alignment:
        """Where the model looks in `source` as it writes `target`."""
        source_ids, target_ids = self._encode([source, target])
        inputs = jnp.array([source_ids]), jnp.array([[START, *target_ids[:-1]]])
        _, seen = jax.jit(partial(self.module.apply, mutable="intermediates"))({"params": self.params}, *inputs)
        layers = {
            path[0]: sown[0][0]
            for path, sown in flatten_dict(seen["intermediates"]).items()
            if "source_attention" in path
        }
        weights = np.stack([layers[name] for name in sorted(layers, key=lambda name: (len(name), name))])
        labels = ([*self.tokenizer.decode([[token] for token in ids[:-1]]), "</s>"] for ids in (source_ids, target_ids))
        return Alignment(next(labels), next(labels), weights)

    def _encode(self, lines: Iterable[str]) -> list[list[int]]:
        texts = [] if isinstance(lines, str) else list(lines)
        if isinstance(lines, str) or not all(isinstance(text, str) for text in texts):
            raise UserError("give a list of strings, one for each input")
        sources, most = self.tokenizer.encode([text.strip() for text in texts]), self.module.config.max_length
        if long := [text for text, source in zip(texts, sources, strict=True) if len(source) > most]:
            log.warning(
                f"{len(long)} of {len(texts)} inputs were cut to the model's {most} tokens, such as {long[0][:40]!r}"
            )
        return [source if len(source) <= most else [*source[: most - 1], END] for source in sources]


def _batches(lengths: np.ndarray, beam: int) -> Iterator[tuple[np.ndarray, int, int]]:
    """The lines that are not blank, as (indices, rows, width). Shapes are few, because each costs a compilation."""
    # Beyond this many source tokens, a CPU's caches no longer hold a batch.
    tokens = 4096 if jax.default_backend() == "cpu" else 65536
    waiting = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths > 1)]
    while len(waiting):
        width = max(32, 2 ** math.ceil(math.log2(lengths[waiting[0]])))
        most_rows = max(1, tokens // (width * beam))
        rows = min(most_rows, 4 ** math.ceil(math.log(np.count_nonzero(lengths > 1), 4)))
        yield waiting[:rows], rows, width
        waiting = waiting[rows:]


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _decode(
    module: Any, search: Search, n: int, steps: int, params: PyTree, source: Array, limits: Array, keys: Array
) -> decoding.Hypotheses:
    task = decoding.decoder_of(module, steps, START, END), params, source
    if search.samples:
        temperature = search.temperature or 1.0
        return decoding.sample(*task, keys, limits, temperature=temperature, top_k=search.top_k, top_p=search.top_p)
    if search.width == 1:
        return decoding.greedy(*task, limits)
    return decoding.beam_search(*task, limits, beam=search.width, n_best=n, length_penalty=search.length_penalty)

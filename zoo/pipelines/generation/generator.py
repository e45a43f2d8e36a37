"""What every trained model that writes text can do: lines in, the best or sampled outputs out."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from ....data.errors import UserError
from ....data.readers.sources import as_strings
from ... import decoding
from ...configs.search import Search
from ...decoding import sampling
from ..batching import Padded, padded_batches
from ..placement import shard_batch, to_host

log = logging.getLogger("lexax")

_TOKENS_BETWEEN_LOOKS = 4  # for a stop string

type Memory = Callable[[jax.ShapeDtypeStruct], int]


class Output(NamedTuple):
    text: str
    score: float
    """The log-probability, to which beam search applies its penalties."""
    cut: bool = False
    """Whether it reached its length limit before it ended."""


class Hypothesis(NamedTuple):
    tokens: list[int]
    score: float


class Request(NamedTuple):
    line: int
    tokens: Any
    limit: int


class Writing(NamedTuple):
    """What the requests of one call have in common."""

    search: Search
    n: int
    steps: int
    """No limit is above this."""
    key: PRNGKeyArray
    pace: int | None
    """Tokens to write between reports of progress."""
    stopped: Callable[[int, list[int]], bool]


class Generator:
    """A subclass says how lines become a search's inputs, and how its tokens become text."""

    def __init__(self, module: Any, params: PyTree, tokenizer: Any) -> None:
        self.module, self.params, self.tokenizer = module, jax.device_put(params), tokenizer
        self._beam = jax.jit(partial(_beam, self._task), static_argnums=(0, 1, 2))
        self._begin = jax.jit(partial(_begin, self._task), static_argnums=0)
        self._follow = jax.jit(partial(_follow, self._task), static_argnums=(0, 1), donate_argnums=2)

    def generate(self, lines: Iterable[Any], **search: Any) -> list[str]:
        """One output for each line, in order. The keywords are the fields of `Search`."""
        return [outputs[0].text for outputs in self.n_best(lines, 1, **search)]

    def n_best(self, lines: Iterable[str], n: int, *, first_line: int = 0, **search: Any) -> list[list[Output]]:
        """The `n` best outputs for each line, with their scores.

        A sample depends on the seed and the line's number. `first_line` numbers a stream that comes in several calls.
        """
        return _reporting_cuts(self.search(lines, as_search(search), n, first_line))

    def stream(self, line: str, *, first_line: int = 0, **search: Any) -> Iterator[str]:
        """The output for one line, in pieces as it is written. Beam search gives it in one piece."""
        settings, shown, outputs = as_search(search), 0, [Output("", 0.0)]
        # The last characters could be the start of a stop string, or part of a character.
        unsure = max(map(len, settings.stop), default=1) - 1
        for _, outputs in self._progress([line], settings, 1, first_line, pace=1):
            if (sure := len(outputs[0].text.rstrip("\ufffd")) - unsure) > shown:
                yield outputs[0].text[shown:sure]
                shown = sure
        if rest := _reporting_cuts([outputs])[0][0].text[shown:]:
            yield rest

    def search(self, lines: Iterable[str], search: Search, n: int = 1, first_line: int = 0) -> list[list[Output]]:
        """`n_best`, leaving it to the caller to report outputs that were cut."""
        return self._search(as_strings(lines), search, n, first_line)

    def _search(self, lines: list[Any], search: Search, n: int, first_line: int) -> list[list[Output]]:
        found = dict(self._progress(lines, search, n, first_line, _TOKENS_BETWEEN_LOOKS if search.stop else None))
        return [found.get(first_line + index, [Output("", 0.0)]) for index in range(len(lines))]

    def _progress(
        self, lines: list[str], search: Search, n: int, first_line: int, pace: int | None
    ) -> Iterator[tuple[int, list[Output]]]:
        """A line's number with its outputs so far. The last report for each line is final."""
        search = self._settle(search)
        if not 1 <= n <= search.width:
            raise UserError(f"n-best must be between 1 and the beam's width ({search.width}), not {n}")
        inputs = dict(enumerate(self._inputs(lines), first_line))

        def until_stop(line: int, hypothesis: Hypothesis) -> tuple[Output, bool]:
            output = self._output(inputs[line], hypothesis)
            stops = [output.text.index(stop) for stop in search.stop if stop in output.text]
            return (Output(output.text[: min(stops)], output.score), True) if stops else (output, False)

        def stopped(line: int, tokens: list[int]) -> bool:
            return bool(search.stop) and until_stop(line, Hypothesis(tokens, 0.0))[1]

        requests = [Request(line, ids, self._limit(len(ids), search)) for line, ids in inputs.items() if len(ids)]
        steps = max((request.limit for request in requests), default=0)
        for line, hypotheses in self._write(
            requests, Writing(search, n, steps, jax.random.key(search.seed), pace, stopped)
        ):
            yield line, [until_stop(line, hypothesis)[0] for hypothesis in hypotheses]

    def _write(self, requests: list[Request], writing: Writing) -> Iterator[tuple[int, list[Hypothesis]]]:
        # These four need no new compilation.
        search = replace(
            writing.search, seed=0, stop=(), max_new_tokens=None, temperature=1.0 if writing.search.samples else None
        )
        noise = writing.key, np.float32(writing.search.temperature or 1)
        inputs = [each.tokens for each in requests]
        for chosen, tokens, lengths in self._batches(inputs, search.width, partial(self._memory, writing)):
            lines, limits = np.zeros((2, len(tokens)), np.int32)
            for row, index in enumerate(chosen):
                lines[row], _, limits[row] = requests[index]
            steps, numbers = self._room(tokens.shape[1], writing), lines[: len(chosen)]
            tokens, lengths, lines, limits = shard_batch(self.params, (tokens, lengths, lines, limits))
            batch = self.params, tokens, lengths
            if search.width > 1:
                yield from _drafts(numbers, self._beam(search, writing.n, steps, *batch, limits))
                continue
            (context, path), until, live = self._begin(steps, *batch, limits), 0, to_host(limits) > 0
            while live.any():
                until, path = until + (writing.pace or steps), path._replace(live=shard_batch(self.params, live))
                path = self._follow(search, steps, path, context, until, noise, lines, *batch)
                written = _drafts(numbers, path.hypotheses())
                yield from (written[row] for row in np.flatnonzero(live))
                live = np.array(to_host(path.live))
                live[: len(chosen)] &= [not writing.stopped(line, hypotheses[0].tokens) for line, hypotheses in written]

    def _batches(self, inputs: list[Any], copies: int, memory: Memory) -> Iterator[Padded]:
        # One more shape costs a compilation, which only many inputs repay.
        return padded_batches(inputs, 16 if len(inputs) * copies > 1000 else 32, copies, memory=memory)

    def _memory(self, writing: Writing, tokens: jax.ShapeDtypeStruct) -> int:
        """Bytes that a search needs for a batch of this shape."""
        (rows, width, *_), steps = tokens.shape, self._room(tokens.shape[1], writing)
        counts = jax.ShapeDtypeStruct((rows,), np.int32)
        context, path = self._begin.eval_shape(steps, self.params, tokens, counts, counts)
        fixed, carried = (sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(part)) for part in (context, path))
        logits = 4 * rows * self.module.vocab_size
        scores = 4 * rows * getattr(self.module.config, "heads", 1) * width * (width + steps)
        # A step may hold two carries, and a few arrays like its logits. Reading the input holds a layer's scores.
        return fixed + 2 * scores + writing.search.width * (2 * carried + 4 * logits)

    def _room(self, width: int, writing: Writing) -> int:
        """The tokens to compile room for, in a batch of this width."""
        return -(-writing.steps // 32) * 32

    def _settle(self, search: Search) -> Search:
        """`search` with this model's defaults, once it is known to suit the model."""
        raise NotImplementedError

    def _inputs(self, lines: list[str]) -> Sequence[Any]:
        """Each line's tokens. A line that has none gives a blank output."""
        raise NotImplementedError

    def _limit(self, length: int, search: Search) -> int:
        """The most tokens to write for an input of this length."""
        raise NotImplementedError

    def _task(self, steps: int, tokens: Array, lengths: Array) -> tuple[decoding.Decoder, Any]:
        """The decoder for a padded batch, and what its `start` takes."""
        raise NotImplementedError

    def _output(self, tokens: Any, hypothesis: Hypothesis) -> Output:
        raise NotImplementedError


def as_search(settings: dict[str, Any]) -> Search:
    try:
        return Search(**settings)
    except (TypeError, ValueError) as error:
        raise UserError(str(error)) from None


def check_new_tokens(search: Search, most: int) -> None:
    if (search.max_new_tokens or 0) > most:
        raise UserError(f"--max-new-tokens is {search.max_new_tokens}, but this model writes at most {most}")


def _reporting_cuts(found: list[list[Output]]) -> list[list[Output]]:
    if cut := sum(outputs[0].cut for outputs in found):
        log.warning(f"{cut} of {len(found)} outputs were cut at their length limit (--max-new-tokens)")
    return found


def _drafts(lines: np.ndarray, found: decoding.Hypotheses) -> list[tuple[int, list[Hypothesis]]]:
    return [
        (line, [Hypothesis(ids[:length], score) for ids, length, score in zip(*row, strict=True) if score != -math.inf])
        for line, *row in zip(lines.tolist(), *(part.tolist() for part in to_host(found)), strict=False)
    ]


def _begin(task: Any, steps: int, params: PyTree, tokens: Array, lengths: Array, limits: Array) -> Any:
    decoder, inputs = task(steps, tokens, lengths)
    return sampling.begin(decoder, params, inputs, limits)


def _follow(task: Any, search: Search, steps: int, path: sampling.Path, *arguments: Any) -> sampling.Path:
    context, until, (key, temperature), lines, params, tokens, lengths = arguments
    choose: sampling.Choose = sampling.argmax
    if search.samples:
        keys = jax.vmap(partial(jax.random.fold_in, key))(lines)
        choose = sampling.at_random(keys, temperature, search.top_k, search.top_p)
    return sampling.follow(task(steps, tokens, lengths)[0], params, context, path, choose, until)


def _beam(task: Any, search: Search, n: int, steps: int, params: PyTree, *batch: Array) -> decoding.Hypotheses:
    tokens, lengths, limits = batch
    decoder, inputs = task(steps, tokens, lengths)
    return decoding.beam_search(
        decoder,
        params,
        inputs,
        limits,
        beam=search.width,
        n_best=n,
        length_penalty=search.length_penalty,
        coverage_penalty=search.coverage_penalty,
        source_mask=lengths[:, None] > np.arange(tokens.shape[1]),
    )

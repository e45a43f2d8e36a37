"""What the pipelines that generate text share: from lines to batches, through a search, and back to text."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, NamedTuple, Unpack, cast

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from ....data.errors import UserError
from ....data.readers.sources import as_strings
from ....data.tokenizers.base import BaseTokenizer, SpecialTokens
from ... import decoding
from ...abilities import Output
from ...configs.search import Search, SearchOptions
from ...decoding import sampling
from ..batching import Batcher
from ..network import TextNetwork
from ..placement import shard_batch, to_host

log = logging.getLogger("lexax")

_STOP_CHECK_INTERVAL = 4  # tokens

type Tokens = Sequence[int] | np.ndarray
type MakeDecoder = Callable[[int, Array, Array], tuple[decoding.Decoder, PyTree]]


class Hypothesis(NamedTuple):
    tokens: list[int]
    score: float


class Request(NamedTuple):
    line: int
    tokens: Tokens
    limit: int
    """The most new tokens."""


class Generation(NamedTuple):
    """What the requests of one call share."""

    search: Search
    n: int
    steps: int
    """The largest limit."""
    key: PRNGKeyArray
    interval: int | None
    """New tokens between partial results."""
    stopped: Callable[[int, list[int]], bool]
    """Whether a line's new tokens hold a stop string."""


class Generator(TextNetwork):
    """A subclass says how lines become the inputs of a search, and how its tokens become text."""

    cpu_tokens: ClassVar[int] = 4096

    def __init__(self, module: nn.Module, params: PyTree, tokenizer: BaseTokenizer) -> None:
        super().__init__(module, params, tokenizer)
        self._beam = jax.jit(partial(_beam, self._decoder), static_argnums=(0, 1, 2))
        self._prefill = jax.jit(partial(_prefill, self._decoder), static_argnums=0)
        self._extend = jax.jit(partial(_extend, self._decoder), static_argnums=(0, 1), donate_argnums=2)

    @property
    def special(self) -> SpecialTokens:
        return self.tokenizer.special

    def generate(self, lines: Iterable[object], **search: Unpack[SearchOptions]) -> list[str]:
        """One output for each line, in order. The keywords are the fields of `Search`."""
        return [outputs[0].text for outputs in self.n_best(lines, 1, **search)]

    def n_best(
        self, lines: Iterable[object], n: int, *, first_line: int = 0, **search: Unpack[SearchOptions]
    ) -> list[list[Output]]:
        """The `n` best outputs for each line, with their scores.

        A sample depends on the seed and the line's number. Set `first_line` if the lines come in several calls.
        """
        return _warn_if_truncated(self.decode(lines, as_search(search), n, first_line))

    def stream(self, line: object, *, first_line: int = 0, **search: Unpack[SearchOptions]) -> Iterator[str]:
        """The output for one line, in pieces as it is generated. Beam search gives it in one piece."""
        settings, shown, outputs = as_search(search), 0, [Output("", 0.0)]
        # The last characters could be the start of a stop string, or part of a character.
        held_back = max(map(len, settings.stop), default=1) - 1
        for _, outputs in self._partial_outputs(self._inputs([line]), settings, 1, first_line, interval=1):
            if (final := len(outputs[0].text.rstrip("\ufffd")) - held_back) > shown:
                yield outputs[0].text[shown:final]
                shown = final
        if rest := _warn_if_truncated([outputs])[0][0].text[shown:]:
            yield rest

    def decode(self, lines: Iterable[object], search: Search, n: int = 1, first_line: int = 0) -> list[list[Output]]:
        """`n_best`, with no warning about outputs that were truncated."""
        return self._decode(self._inputs(lines), search, n, first_line)

    def _decode(self, inputs: Sequence[Tokens], search: Search, n: int, first_line: int) -> list[list[Output]]:
        found = dict(
            self._partial_outputs(inputs, search, n, first_line, _STOP_CHECK_INTERVAL if search.stop else None)
        )
        return [found.get(first_line + index, [Output("", 0.0)]) for index in range(len(inputs))]

    def _partial_outputs(
        self, inputs: Sequence[Tokens], search: Search, n: int, first_line: int, interval: int | None
    ) -> Iterator[tuple[int, list[Output]]]:
        """A line's number with its outputs so far. The last for each line is final."""
        if search.coverage_penalty and not self._attends_to_source():
            raise UserError("--coverage-penalty needs a translator with attention to its source")
        search = self._with_defaults(search)
        if not 1 <= n <= search.width:
            raise UserError(f"n-best must be between 1 and the beam's width ({search.width}), not {n}")

        def until_stop(line: int, hypothesis: Hypothesis) -> tuple[Output, bool]:
            output = self._output(inputs[line - first_line], hypothesis)
            stops = [output.text.index(stop) for stop in search.stop if stop in output.text]
            return (Output(output.text[: min(stops)], output.score), True) if stops else (output, False)

        def stopped(line: int, tokens: list[int]) -> bool:
            return bool(search.stop) and until_stop(line, Hypothesis(tokens, 0.0))[1]

        numbered = enumerate(inputs, first_line)
        requests = [Request(line, ids, self._limit(len(ids), search)) for line, ids in numbered if len(ids)]
        steps = max((request.limit for request in requests), default=0)
        generation = Generation(search, n, steps, jax.random.key(search.seed), interval, stopped)
        for line, hypotheses in self._search(requests, generation):
            yield line, [until_stop(line, hypothesis)[0] for hypothesis in hypotheses]

    def _search(self, requests: list[Request], generation: Generation) -> Iterator[tuple[int, list[Hypothesis]]]:
        asked = generation.search
        # A change to these four needs no new compilation.
        search = replace(asked, seed=0, stop=(), max_new_tokens=None, temperature=1.0 if asked.samples else None)
        noise = generation.key, np.float32(asked.temperature or 1)
        memory = partial(self._memory, generation, requests)
        batcher = Batcher(memory, self.cpu_tokens // search.width, self._min_width(len(requests) * search.width))
        for tokens, examples, segments in batcher([request.tokens for request in requests]):
            chosen = [requests[index] for index in examples[:, 0] if index >= 0]
            lines, limits = np.zeros((2, len(tokens)), np.int32)
            for row, request in enumerate(chosen):
                lines[row], _, limits[row] = request
            steps, lengths = self._capacity(tokens.shape[1], generation), segments.sum(1, np.int32)
            tokens, lengths, lines, limits = shard_batch(self.params, (tokens, lengths, lines, limits))
            batch = self.params, tokens, lengths
            if search.width > 1:
                yield from _by_line(chosen, self._beam(search, generation.n, steps, *batch, limits))
                continue
            (context, path), until, live = self._prefill(steps, *batch, limits), 0, to_host(limits) > 0
            while live.any():
                until, path = until + (generation.interval or steps), path._replace(live=shard_batch(self.params, live))
                path = self._extend(search, steps, path, context, until, noise, lines, *batch)
                so_far = _by_line(chosen, path.hypotheses())
                yield from (so_far[row] for row in np.flatnonzero(live))
                live = np.array(to_host(path.live))
                live[: len(chosen)] &= [not generation.stopped(line, best.tokens) for line, (best, *_) in so_far]

    def _memory(self, generation: Generation, requests: list[Request], rows: int, width: int) -> int:
        """Bytes that a search needs for a batch of this shape."""
        steps, example = self._capacity(width, generation), np.asarray(requests[0].tokens)
        tokens = jax.ShapeDtypeStruct((rows, width, *example.shape[1:]), jax.dtypes.canonicalize_dtype(example.dtype))
        counts = jax.ShapeDtypeStruct((rows,), np.int32)
        context, path = self._prefill.eval_shape(steps, self.params, tokens, counts, counts)
        fixed, carried = (sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(part)) for part in (context, path))
        logits = 4 * rows * self.module.vocab_size
        scores = 4 * rows * vars(self.module.config).get("heads", 1) * width * (width + steps)
        # A step may hold two carries, and a few arrays like its logits. Reading the input holds a layer's scores.
        return fixed + 2 * scores + generation.search.width * (2 * carried + 4 * logits)

    def _min_width(self, hypotheses: int) -> int:
        """One more width costs a compilation, which only many inputs repay."""
        return 16 if hypotheses > 1000 else 32

    def _capacity(self, width: int, generation: Generation) -> int:
        """The new tokens to compile for, in a batch of this width."""
        return -(-generation.steps // 32) * 32

    def _attends_to_source(self) -> bool:
        return False

    def _with_defaults(self, search: Search) -> Search:
        """`search` with this model's defaults. What does not suit the model is refused."""
        if (search.max_new_tokens or 0) > self.max_length:
            raise UserError(
                f"--max-new-tokens is {search.max_new_tokens}, but this model writes at most {self.max_length}"
            )
        return search

    def _inputs(self, lines: Iterable[object]) -> Sequence[Tokens]:
        """Each line's tokens. A line that has none gives a blank output."""
        return self._tokenize(as_strings(cast("Iterable[str]", lines)))

    def _tokenize(self, lines: list[str]) -> Sequence[Tokens]:
        raise NotImplementedError

    def _limit(self, length: int, search: Search) -> int:
        """The most new tokens for an input of this length."""
        raise NotImplementedError

    def _decoder(self, steps: int, tokens: Array, lengths: Array) -> tuple[decoding.Decoder, PyTree]:
        """The decoder for a padded batch, and what its `start` takes."""
        special = self.special
        assert special.start is not None
        return decoding.decoder_of(self.module, steps, special.start, special.ends, special.suppressed), tokens

    def _output(self, tokens: Tokens, hypothesis: Hypothesis) -> Output:
        ended = hypothesis.tokens[-1:] and hypothesis.tokens[-1] in self.special.ends
        return Output(self.tokenizer.decode([hypothesis.tokens])[0], hypothesis.score, not ended)


def as_search(options: SearchOptions) -> Search:
    try:
        return Search(**options)  # type: ignore[arg-type]  # It makes a tuple of `stop`.
    except (TypeError, ValueError) as error:
        raise UserError(str(error)) from None


def _warn_if_truncated(found: list[list[Output]]) -> list[list[Output]]:
    if count := sum(outputs[0].truncated for outputs in found):
        log.warning(f"{count} of {len(found)} outputs were truncated at their length limit (--max-new-tokens)")
    return found


def _by_line(requests: list[Request], found: decoding.Hypotheses) -> list[tuple[int, list[Hypothesis]]]:
    return [
        (request.line, [Hypothesis(ids[:n], score) for ids, n, score in zip(*row, strict=True) if score != -math.inf])
        for request, *row in zip(requests, *(part.tolist() for part in to_host(found)), strict=False)
    ]


def _prefill(
    make: MakeDecoder, steps: int, params: PyTree, tokens: Array, lengths: Array, limits: Array
) -> tuple[PyTree, sampling.Path]:
    decoder, inputs = make(steps, tokens, lengths)
    return sampling.begin(decoder, params, inputs, limits)


def _extend(make: MakeDecoder, search: Search, steps: int, path: sampling.Path, *arguments: PyTree) -> sampling.Path:
    context, until, (key, temperature), lines, params, tokens, lengths = arguments
    choose: sampling.Choose = sampling.argmax
    if search.samples:
        keys = jax.vmap(partial(jax.random.fold_in, key))(lines)
        choose = sampling.at_random(keys, temperature, search.top_k, search.top_p)
    return sampling.follow(make(steps, tokens, lengths)[0], params, context, path, choose, until)


def _beam(make: MakeDecoder, search: Search, n: int, steps: int, params: PyTree, *batch: Array) -> decoding.Hypotheses:
    tokens, lengths, limits = batch
    decoder, inputs = make(steps, tokens, lengths)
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

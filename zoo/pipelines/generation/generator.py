"""What the pipelines that generate text share: from lines to batches, through a search, and back to text."""

import logging
import math
from collections.abc import Generator as Generating
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, Self, Unpack, cast

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, PyTree

from ....data.errors import UserError
from ....data.readers.sources import as_strings
from ....data.tallies import Tally
from ....data.tokenizers.base import BaseTokenizer, SpecialTokens
from ....data.types import Json
from ... import decoding
from ...abilities import Output
from ...configs.search import BeamRule, Search, SearchOptions
from ...decoding import sampling
from ...formats.huggingface.checkpoint import Checkpoint
from ...formats.huggingface.generation_config import GenerationConfig
from ...formats.saved_run import SavedRun
from ..batching import Batcher
from ..network import TextNetwork
from ..placement import shard_batch, to_host
from . import programs
from .partial_text import REPLACEMENT, PartialText
from .requests import SAMPLE_STRIDE, Generation, Hypothesis, Request, Tokens, controls_for

log = logging.getLogger("lexax")

_STOP_CHECK_INTERVAL = 4  # tokens


class Generator(TextNetwork):
    """A subclass says how lines become the inputs of a search, and how its tokens become text."""

    cpu_tokens: ClassVar[int] = 4096
    beam_rule: ClassVar[BeamRule] = "gnmt"
    decoder_only: ClassVar[bool] = False
    """Whether the output continues the input. The input then counts for repetitions, and in a checkpoint's lengths."""
    generation_config = GenerationConfig()
    """A checkpoint's defaults. A run that starts from this model keeps them."""

    def __init__(self, module: nn.Module, params: PyTree, tokenizer: BaseTokenizer) -> None:
        super().__init__(module, params, tokenizer)
        self._beam = jax.jit(partial(programs.beam, self._decoder), static_argnums=(0, 1))
        self._prefill = jax.jit(partial(programs.prefill, self._decoder), static_argnums=0)
        self._extend = jax.jit(partial(programs.extend, self._decoder), static_argnums=0, donate_argnums=1)

    @classmethod
    def from_run(cls, run: SavedRun) -> Self:
        return super().from_run(run).with_generation_config(run)

    def with_generation_config(self, source: SavedRun | Checkpoint) -> Self:
        """This model, with the defaults of what it was loaded from. Each `from_run` and `from_checkpoint` calls it."""
        if isinstance(source, SavedRun):
            self.generation_config = GenerationConfig.from_record(source.record)
        else:
            self.generation_config = GenerationConfig.from_checkpoint(source)
        return self

    def exported_generation_config(self) -> dict[str, Json]:
        """What `save` writes to generation_config.json."""
        start = {} if self.decoder_only else {"decoder_start_token_id": self.special.start}
        return start | self.generation_config.exported(self.tokenizer.special)

    @property
    def special(self) -> SpecialTokens:
        special = self.generation_config.special_tokens(self.tokenizer.special)
        # transformers rules tokens out after the softmax, so there they are among the controls.
        banned = () if self.beam_rule == "transformers" else self.generation_config.banned
        return replace(special, suppressed=(*special.suppressed, *banned))

    def generate(self, lines: Iterable[object], **search: Unpack[SearchOptions]) -> list[str]:
        """One output for each line, in order. The keywords are the fields of `Search`."""
        return [outputs[0].text for outputs in self.n_best(lines, 1, **search)]

    def n_best(
        self, lines: Iterable[object], n: int | None = None, *, first_line: int = 0, **search: Unpack[SearchOptions]
    ) -> list[list[Output]]:
        """The `n` best outputs for each line, or `n` samples in the order drawn, with their scores.

        By default `n` is the checkpoint's `num_return_sequences`, or 1.
        A sample depends on the seed and the line's number. Set `first_line` if the lines come in several calls.
        """
        theirs = self.generation_config.outputs
        if (n := theirs if n is None else n) == 1 < theirs:
            log.info(f"Giving one output a line. For the checkpoint's num_return_sequences, add --n-best {theirs}")
        return _warn_if_truncated(self.decode(lines, as_search(search), n, first_line))

    def stream(self, line: object, *, first_line: int = 0, **search: Unpack[SearchOptions]) -> Iterator[str]:
        """The output for one line, in pieces as it is generated. Beam search gives it in one piece."""
        settings, shown, outputs = self._resolved(as_search(search)), 0, [Output("", 0.0)]
        # The last characters could be the start of a stop string, or part of a character.
        held_back = max(map(len, settings.stop or ()), default=1) - 1
        for _, outputs in self._partial_outputs(self._inputs([line]), settings, 1, first_line, interval=1):
            if (final := len(self._settled(outputs[0].text)) - held_back) > shown:
                yield outputs[0].text[shown:final]
                shown = final
        if rest := _warn_if_truncated([outputs])[0][0].text[shown:]:
            yield rest

    def decode(self, lines: Iterable[object], search: Search, n: int = 1, first_line: int = 0) -> list[list[Output]]:
        """`n_best`, with no warning about outputs that were truncated."""
        return self._decode(self._inputs(lines), search, n, first_line)

    def _decode(self, inputs: Sequence[Tokens], search: Search, n: int, first_line: int) -> list[list[Output]]:
        search = self._resolved(search)
        found = dict(
            self._partial_outputs(inputs, search, n, first_line, _STOP_CHECK_INTERVAL if search.stop else None)
        )
        return [
            [output for sample in range(n) for output in found.get(line + sample * SAMPLE_STRIDE, ())]
            or [Output("", 0.0)]
            for line in range(first_line, first_line + len(inputs))
        ]

    def _resolved(self, asked: Search) -> Search:
        """What the user asked for, then the checkpoint's defaults, and then the model's."""
        if asked.coverage_penalty and not self._attends_to_source():
            raise UserError("--coverage-penalty needs a translator with attention to its source")
        if asked.early_stopping is not None and self.beam_rule != "transformers":
            raise UserError("--early-stopping is for T5, BART and Llama. This model searches until no beam can win")
        if asked.max_new_tokens and (asked.min_new_tokens or 0) > asked.max_new_tokens:
            raise UserError(f"--min-new-tokens is {asked.min_new_tokens}, which is more than --max-new-tokens")
        return self._with_defaults(self.generation_config.applied_to(asked, self.decoder_only, self.beam_rule))

    def _partial_outputs(
        self, inputs: Sequence[Tokens], search: Search, n: int, first_line: int, interval: int | None
    ) -> Iterator[tuple[int, list[Output]]]:
        """A request's number with its outputs so far, for a resolved `search`. The last for each request is final."""
        if n < 1 or (n > search.width and not search.samples):
            raise UserError(f"n-best must be between 1 and the beam's width ({search.width}), not {n}; or sample")
        samples, stops, ends = n if search.samples else 1, search.stop or (), self.special.ends
        first_tokens = self._first_tokens(search)
        requests = {
            number: self._request(number, ids, search, first_tokens)
            for line, ids in enumerate(inputs, first_line)
            for number in range(line, line + samples * SAMPLE_STRIDE, SAMPLE_STRIDE)
            if len(ids)
        }
        texts = {line: self._partial_text(request.tokens) for line, request in requests.items()} if interval else {}

        def stopped(line: int, tokens: list[int]) -> bool:
            return bool(stops) and _first_stop(texts[line](tokens), stops) is not None

        def output_of(request: Request, hypothesis: Hypothesis) -> Output:
            tokens = hypothesis.tokens
            if texts and search.width == 1 and len(tokens) < request.limit and tokens[-1] not in ends:
                output = Output(texts[request.line](tokens), hypothesis.score)
            else:
                output = self._output(request.tokens, hypothesis)
            if (stop := _first_stop(output.text, stops)) is not None:
                return Output(output.text[:stop], output.score)
            return output._replace(truncated=True) if len(tokens) == request.end_at else output

        steps = max((request.limit for request in requests.values()), default=0)
        generation = Generation(search, n // samples, steps, jax.random.key(search.seed), interval, stopped)
        for line, hypotheses in self._search(list(requests.values()), generation):
            yield line, [output_of(requests[line], hypothesis) for hypothesis in hypotheses]

    def _request(self, line: int, tokens: Tokens, search: Search, first_tokens: Sequence[int]) -> Request:
        fewest, most = self.generation_config.length_bounds(len(tokens)) if self.decoder_only else (0, None)
        if search.max_new_tokens or most is None:
            most = None
        elif most < 1:
            raise UserError(
                f"a prompt has {len(tokens)} tokens, which fills the checkpoint's max_length; give --max-new-tokens"
            )
        limit = self._limit(len(tokens), replace(search, max_new_tokens=most) if most else search)
        minimum = fewest if search.min_new_tokens is None else search.min_new_tokens
        return Request(line, tokens, limit, minimum, first_tokens, limit if search.force_end else 0)

    def _first_tokens(self, search: Search) -> Sequence[int]:
        tokens = *(search.first_tokens or ()), *(self._prefix_tokens(search.prefix) if search.prefix else ())
        if max(tokens, default=0) >= self.module.vocab_size:
            raise UserError(f"--first-tokens has {max(tokens)}, but the model has {self.module.vocab_size} tokens")
        return tokens

    def _partial_text(self, tokens: Tokens) -> PartialText:
        return PartialText(
            lambda ids: self._output(tokens, Hypothesis(ids, 0.0)).text, lambda ids: self.tokenizer.decode([ids])[0]
        )

    def _search(self, requests: list[Request], generation: Generation) -> Iterator[tuple[int, list[Hypothesis]]]:
        search, memory = generation.search, partial(self._memory, generation, requests)
        batcher = Batcher(memory, self.cpu_tokens // search.width, self._min_width(len(requests) * search.width))
        for tokens, examples, segments in batcher([request.tokens for request in requests]):
            chosen = [requests[index] for index in examples[:, 0] if index >= 0]
            limits = np.pad(np.array([request.limit for request in chosen], np.int32), (0, len(tokens) - len(chosen)))
            steps, lengths = self._capacity(tokens.shape[1], generation), segments.sum(1, np.int32)
            tokens, lengths, limits = shard_batch(self.params, (tokens, lengths, limits))
            batch = self.params, tokens, lengths
            if search.width == 1:
                context, path = self._prefill(steps, *batch, limits)
                yield from self._follow(chosen, generation, steps, context, path, tokens, lengths)
                continue
            early_stopping, renormalize = search.early_stopping or False, self.generation_config.renormalizes
            settings = programs.BeamSettings(search.width, generation.n, self.beam_rule, early_stopping, renormalize)
            penalties = {"length_penalty": np.float32(1 if search.length_penalty is None else search.length_penalty)}
            if search.coverage_penalty:
                penalties["coverage_penalty"] = np.float32(search.coverage_penalty)
            controls = self._controls(chosen, search, tokens)
            yield from _by_line(chosen, self._beam(settings, steps, penalties, controls, *batch, limits))

    def _follow(
        self,
        requests: list[Request],
        generation: Generation,
        steps: int,
        context: PyTree,
        path: sampling.Path,
        tokens: Array,
        lengths: Array,
    ) -> Generating[tuple[int, list[Hypothesis]], None, sampling.Path]:
        """Decode one prefilled batch greedily or by sampling. It returns the last path, which holds the cache."""
        search, until, live = generation.search, 0, np.array(to_host(path.live))
        controls, noise = self._controls(requests, search, tokens), None
        if search.samples:
            numbers = np.pad([request.line for request in requests], (0, len(tokens) - len(requests)))
            draws = shard_batch(
                self.params, tuple(part.astype(np.uint32) for part in np.divmod(numbers, SAMPLE_STRIDE))
            )
            top_p, min_p = (np.float32(share) if share else None for share in (search.top_p, search.min_p))
            top_k = np.int32(search.top_k) if search.top_k else None
            noise = generation.key, draws, (np.float32(search.temperature or 1), top_k, top_p, min_p)
        while live.any():
            until, path = until + (generation.interval or steps), path._replace(live=shard_batch(self.params, live))
            path = self._extend(steps, path, context, until, noise, controls, self.params, tokens, lengths)
            so_far = _by_line(requests, path.hypotheses())
            yield from (so_far[row] for row in np.flatnonzero(live))
            live = np.array(to_host(path.live))
            for row in np.flatnonzero(live):
                line, (best, *_) = so_far[row]
                live[row] = not generation.stopped(line, best.tokens)
        return path

    def _controls(self, requests: list[Request], search: Search, tokens: Array) -> decoding.Controls:
        config, histories = (
            self.generation_config,
            [request.tokens for request in requests] if self.decoder_only else None,
        )
        banned = config.banned if self.beam_rule == "transformers" else ()
        end = self.special.ends[0] if config.forced_end is None else config.forced_end
        controls = controls_for(requests, search, (len(tokens), tokens.shape[1]), histories, banned, end)
        return shard_batch(self.params, controls) if jax.tree.leaves(controls) else controls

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

    def _settled(self, text: str) -> str:
        """The start of a partial output, which later tokens cannot change."""
        return text.rstrip(REPLACEMENT)

    def _tokenize(self, lines: list[str]) -> Sequence[Tokens]:
        raise NotImplementedError

    def _prefix_tokens(self, text: str) -> Sequence[int]:
        """The tokens of the start of an output."""
        return self.tokenizer.ids([text])[0]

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


def _first_stop(text: str, stops: Sequence[str]) -> int | None:
    return min((text.index(stop) for stop in stops if stop in text), default=None)


def _warn_if_truncated(found: list[list[Output]]) -> list[list[Output]]:
    count = sum(outputs[0].truncated for outputs in found)
    Tally(count, len(found), "outputs were truncated at their length limit (--max-new-tokens)").report()
    return found


def _by_line(requests: list[Request], found: decoding.Hypotheses) -> list[tuple[int, list[Hypothesis]]]:
    return [
        (request.line, [Hypothesis(ids[:n], score) for ids, n, score in zip(*row, strict=True) if score != -math.inf])
        for request, *row in zip(requests, *(part.tolist() for part in to_host(found)), strict=False)
    ]

"""Trained language models, ready to continue text."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from ....data.errors import UserError
from ....data.tokenizers.gpt2 import GPT2Tokenizer
from ....data.tokenizers.learned import END, Tokenizer
from ... import decoding
from ...configs.search import Search
from ...formats import run_folder
from ...formats.huggingface.generation_config import GenerationConfig
from ...inspection import Inspection, inspect_row
from ...kernels.int8 import Int8Matrix
from .generator import Generator, Hypothesis, Output, Request, Writing

log = logging.getLogger("lexax")

_NEW_TOKENS = 100


class _Spaced(list[int]):
    """The tokens of a prompt that ended in a space, which only the next token can stand for."""


class LanguageModel(Generator):
    """`generate` gives each line's continuation. `module.apply({"params": params}, ids)` gives logits."""

    generation_config = GenerationConfig()

    @property
    def end(self) -> int:
        return self.tokenizer.end if self.generation_config.end is None else self.generation_config.end

    @classmethod
    def from_run(cls, folder: Path, saved: dict[str, Any], module: Any, params: PyTree) -> Self:
        return cls(module, params, Tokenizer.load(folder / run_folder.TOKENIZER))

    def _settle(self, search: Search) -> Search:
        if search.coverage_penalty:
            raise UserError("--coverage-penalty needs a translator that attends to its source")
        search = self.generation_config.applied_to(search)
        return replace(search, beam=search.beam or 1)

    def _room(self, width: int, writing: Writing) -> int:
        return max(32, 1 << (writing.steps - 1).bit_length())

    def _inputs(self, lines: list[str]) -> Sequence[Any]:
        # A prompt follows the end of a line, as every line did in training.
        by_character = self.tokenizer.backend.pre_tokenizer is None
        texts = [line.lstrip().rstrip("\r\n" if by_character else None) for line in lines]
        kinds = [
            _Spaced if text and line.endswith(" ") and not by_character else list
            for text, line in zip(texts, lines, strict=True)
        ]
        return [kind([END, *ids]) for kind, ids in zip(kinds, self.tokenizer.ids(texts), strict=True)]

    def _limit(self, length: int, search: Search) -> int:
        return search.max_new_tokens or _NEW_TOKENS

    def _task(self, steps: int, tokens: Array, lengths: Array) -> tuple[decoding.Decoder, Any]:
        read = jnp.maximum(lengths - 1, 0)
        last, tokenizer = tokens[jnp.arange(len(tokens)), read], self.tokenizer
        never = (*tokenizer.never, *self.generation_config.never, *range(len(tokenizer), self.module.vocab_size))
        return decoding.decoder_of(self.module, steps, last, self.end, never), (tokens, read)

    def _output(self, tokens: Any, hypothesis: Hypothesis) -> Output:
        # Whether a space comes first shows only beside the prompt.
        prompt, whole = self.tokenizer.decode([tokens, tokens + hypothesis.tokens])
        return Output(whole[len(prompt) :].removeprefix(" " * isinstance(tokens, _Spaced)), hypothesis.score)


class GPT2Model(LanguageModel):
    """When its context fills up, it goes on from the latter half."""

    pairs = False

    @classmethod
    def from_run(cls, folder: Path, saved: dict[str, Any], module: Any, params: PyTree) -> Any:
        tokenizer = GPT2Tokenizer.load(folder / run_folder.TOKENIZER)
        return (GPT2Translator if saved.get("pairs") else cls)(module, params, tokenizer)

    def quantize(self) -> None:
        """Round the matrices of its layers, and of its output, to 8 bits."""
        params = jax.device_get(self.params)
        self.params = jax.tree.map_with_path(
            lambda path, leaf: Int8Matrix.of(leaf) if path[-1].key.endswith("kernel") else jnp.asarray(leaf),
            params | {"output_kernel": params["embedding"].T},
        )

    def inspect(self, text: str) -> Inspection:
        """The tokens of a text, with every layer's states and attention weights."""
        (ids,) = self._inputs([text])
        ids = ids[-self.module.config.context :] or self.tokenizer.empty_prompt_ids
        return inspect_row(self.module, self.params, self.tokenizer.decode([token] for token in ids), ids)

    def save(self, path: str | os.PathLike, format: str = "hf") -> None:
        """Write a folder that transformers opens."""
        from ...formats.huggingface.export import export

        if "output_kernel" in self.params:
            raise UserError("a model with 8-bit weights cannot be saved; load it in float32")
        export(self, path, format)

    def _inputs(self, lines: list[str]) -> Sequence[Any]:
        prompts, context = self._prompts(lines), self.module.config.context
        if long := sum(len(prompt) > context for prompt in prompts):
            log.warning(f"{long} of {len(lines)} prompts are over the model's {context} tokens; it reads their ends")
        return prompts

    def _prompts(self, lines: list[str]) -> list[list[int]]:
        return [ids or self.tokenizer.empty_prompt_ids for ids in self.tokenizer.ids(lines)]

    def _output(self, tokens: Any, hypothesis: Hypothesis) -> Output:
        return Output(self.tokenizer.decode([hypothesis.tokens])[0], hypothesis.score)

    def _write(self, requests: list[Request], writing: Writing) -> Iterator[tuple[int, list[Hypothesis]]]:
        context, so_far = self.module.config.context, {request.line: Hypothesis([], 0.0) for request in requests}

        def fitted(request: Request) -> Request:
            written = so_far[request.line].tokens
            tokens, left = request.tokens + written, request.limit - len(written)
            if len(tokens) > context:
                tokens = tokens[min(left - 1, context // 2) - context :]
            return Request(request.line, tokens, min(left, context + 1 - len(tokens)))

        def stopped(line: int, tokens: list[int]) -> bool:
            return writing.stopped(line, so_far[line].tokens + tokens)

        while requests:
            latest, now = {}, writing._replace(steps=min(writing.steps, context), stopped=stopped)
            for line, hypotheses in super()._write(list(map(fitted, requests)), now):
                latest[line] = [
                    Hypothesis(so_far[line].tokens + ids, so_far[line].score + score) for ids, score in hypotheses
                ]
                yield line, latest[line]
            so_far |= {line: hypotheses[0] for line, hypotheses in latest.items()}
            requests = [
                request
                for request in requests
                if len(written := so_far[request.line].tokens) < request.limit
                and written[-1] != self.end
                and not writing.stopped(request.line, written)
            ]
            writing = writing._replace(key=jax.random.split(writing.key)[0])


class GPT2Translator(GPT2Model):
    """A GPT-2 that was trained on pairs: a source, a line end, and then the target."""

    pairs = True

    def _limit(self, length: int, search: Search) -> int:
        context = self.module.config.context
        return search.max_new_tokens or max(context + 1 - length, context // 4)

    def _prompts(self, lines: list[str]) -> list[list[int]]:
        return [ids and ids + self.tokenizer.line_end for ids in self.tokenizer.ids([line.strip() for line in lines])]

    def _output(self, tokens: Any, hypothesis: Hypothesis) -> Output:
        return super()._output(tokens, hypothesis)._replace(cut=self.end not in hypothesis.tokens)

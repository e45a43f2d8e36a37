"""Trained language models, which continue text."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from ....data.errors import UserError
from ....data.tallies import Tally
from ....data.tokenizers.gpt2 import GPT2Tokenizer
from ....data.types import Json, PathLike
from ... import decoding
from ...abilities import Inspection, Output, TextOrPair
from ...configs.search import Search
from ...formats.huggingface.checkpoint import Checkpoint
from ...formats.huggingface.export import export
from ...formats.huggingface.tokenizer import tokenizer_settings
from ...formats.saved_run import SavedRun
from ...inspection import inspect_row
from .generator import Generator
from .requests import Generation, Hypothesis, Request, Tokens

_NEW_TOKENS = 100


class _EndsInSpace(list[int]):
    """The tokens of a prompt that ended in a space. That space belongs to the next token."""


class LanguageModel(Generator):
    """`generate` gives each line's continuation. `module.apply({"params": params}, ids)` gives logits."""

    decoder_only = True

    @property
    def max_length(self) -> int:
        return self.module.config.window

    def _with_defaults(self, search: Search) -> Search:
        return replace(search, beam=search.beam or 1)

    def _capacity(self, width: int, generation: Generation) -> int:
        return max(32, 1 << (generation.steps - 1).bit_length())

    def _tokenize(self, lines: list[str]) -> Sequence[Tokens]:
        by_character = self.tokenizer.backend.pre_tokenizer is None
        texts = [line.lstrip().rstrip("\r\n" if by_character else None) for line in lines]
        # A prompt follows an end token, as every line did in training.
        return [
            (_EndsInSpace if text and line.endswith(" ") and not by_character else list)([self.tokenizer.end, *ids])
            for line, text, ids in zip(lines, texts, self.tokenizer.ids(texts), strict=True)
        ]

    def _limit(self, length: int, search: Search) -> int:
        return search.max_new_tokens or _NEW_TOKENS + (search.min_new_tokens or 0)

    def _decoder(self, steps: int, tokens: Array, lengths: Array) -> tuple[decoding.Decoder, PyTree]:
        read = jnp.maximum(lengths - 1, 0)
        suppressed = *self.special.suppressed, *range(len(self.tokenizer), self.module.vocab_size)
        last = tokens[jnp.arange(len(tokens)), read]
        return decoding.decoder_of(self.module, steps, last, self.special.ends, suppressed), (tokens, read)

    def _output(self, tokens: Tokens, hypothesis: Hypothesis) -> Output:
        # Only beside the prompt does the tokenizer show whether a space comes first.
        prompt, whole = self.tokenizer.decode([list(tokens), [*tokens, *hypothesis.tokens]])
        return Output(whole[len(prompt) :].removeprefix(" " * isinstance(tokens, _EndsInSpace)), hypothesis.score)


class GPT2Model(LanguageModel):
    """When its context is full, it goes on from the second half."""

    tokenizer_class = GPT2Tokenizer
    tokenizer: GPT2Tokenizer
    pairs = False

    @classmethod
    def from_run(cls, run: SavedRun) -> "GPT2Model":
        model = (GPT2Translator if run.record.get("pairs") else cls)(run.module, run.params, cls.load_tokenizer(run))
        return model.with_generation_config(run)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> "GPT2Model":
        if checkpoint.pooling:
            raise UserError("sentence-transformers pooling is not supported on GPT-2")
        module, tokenizer = checkpoint.module, GPT2Tokenizer(checkpoint.tokenizer(is_decoder=True))
        model = (GPT2Translator if checkpoint.settings.get("lexax_pairs") else cls)(
            module, checkpoint.params, tokenizer
        )
        return model.with_generation_config(checkpoint)

    def inspect(self, text: TextOrPair) -> Inspection:
        """The tokens of a text, with every layer's states and attention weights."""
        ids = list(self._inputs([text])[0][-self.max_length :]) or self.tokenizer.empty_prompt_ids
        return Inspection(self.tokenizer.decode([token] for token in ids), *inspect_row(self.module, self.params, ids))

    def save(self, path: PathLike, format: str = "hf") -> None:
        """Write a folder that transformers opens; or with the format `peft`, a LoRA run's adapters."""
        backend, (ends, names) = self.tokenizer.backend, self._exported_tokens()
        files = {
            "config.json": ends | {"lexax_pairs": self.pairs},
            "generation_config.json": ends | self.exported_generation_config(),
            "tokenizer_config.json": tokenizer_settings(backend, self.max_length) | names,
        }
        export(path, format, self.module, self.params, self.tokenizer, files, self.adapter)

    def _exported_tokens(self) -> tuple[dict[str, Json], dict[str, Json]]:
        """Their ids for config.json, and their names for tokenizer_config.json."""
        ids = {"bos_token_id": self.tokenizer.end, "eos_token_id": self.special.ends[0]}
        return ids, dict.fromkeys(("bos_token", "eos_token"), self.tokenizer.backend.id_to_token(self.tokenizer.end))

    def _tokenize(self, lines: list[str]) -> Sequence[Tokens]:
        prompts, context = self._prompts(lines), self.max_length
        long = sum(len(prompt) > context for prompt in prompts)
        Tally(long, len(lines), f"prompts are over the model's {context} tokens; it reads their ends").report()
        return prompts

    def _prompts(self, lines: list[str]) -> list[list[int]]:
        return [ids or self.tokenizer.empty_prompt_ids for ids in self.tokenizer.ids(lines)]

    def _output(self, tokens: Tokens, hypothesis: Hypothesis) -> Output:
        output = Generator._output(self, tokens, hypothesis)
        return output._replace(truncated=self.pairs and output.truncated)

    def _search(self, requests: list[Request], generation: Generation) -> Iterator[tuple[int, list[Hypothesis]]]:
        context, so_far = self.max_length, {request.line: Hypothesis([], 0.0) for request in requests}

        def fitted(request: Request) -> Request:
            generated = so_far[request.line].tokens
            tokens, left = [*request.tokens, *generated], request.limit - len(generated)
            if len(tokens) > context:
                tokens = tokens[min(left - 1, context // 2) - context :]
            return request.after(len(generated))._replace(tokens=tokens, limit=min(left, context + 1 - len(tokens)))

        def stopped(line: int, tokens: list[int]) -> bool:
            return generation.stopped(line, so_far[line].tokens + tokens)

        while requests:
            latest, now = {}, generation._replace(steps=min(generation.steps, context), stopped=stopped)
            for line, hypotheses in super()._search(list(map(fitted, requests)), now):
                before = so_far[line]
                latest[line] = [Hypothesis(before.tokens + ids, before.score + score) for ids, score in hypotheses]
                yield line, latest[line]
            so_far |= {line: hypotheses[0] for line, hypotheses in latest.items()}
            requests = [
                request
                for request in requests
                if len(generated := so_far[request.line].tokens) < request.limit
                and generated[-1] not in self.special.ends
                and not generation.stopped(request.line, generated)
            ]
            generation = generation._replace(key=jax.random.split(generation.key)[0])

    def _example_inputs(self, length: int | None) -> list[np.ndarray]:
        return super()._example_inputs(length) * 2


class GPT2Translator(GPT2Model):
    """A GPT-2 that was trained on pairs: a source, a newline, and then the target."""

    pairs = True

    def _limit(self, length: int, search: Search) -> int:
        return search.max_new_tokens or max(self.max_length + 1 - length, self.max_length // 4)

    def _prompts(self, lines: list[str]) -> list[list[int]]:
        return [ids and ids + self.tokenizer.line_end for ids in self.tokenizer.ids([line.strip() for line in lines])]

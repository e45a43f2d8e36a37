"""Llama and its kin, which continue text and reply to conversations."""

import bisect
import logging
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import Unpack, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from ....data.errors import UserError
from ....data.readers.sources import as_strings
from ....data.readers.tabular.tables import is_frame
from ....data.tokenizers.chat import Conversation, as_conversation
from ....data.tokenizers.llama import LlamaTokenizer
from ....data.types import Json, Message
from ... import decoding
from ...abilities import Output
from ...configs.search import Search, SearchOptions
from ...formats.huggingface.checkpoint import Checkpoint
from ...formats.huggingface.llama_tokenizer import read_llama_tokenizer
from ...formats.saved_run import SavedRun
from .chat import PAST, Chat, with_room
from .generator import Generator, as_search
from .language_model import GPT2Model, LanguageModel
from .requests import Hypothesis, Request, Tokens

log = logging.getLogger("lexax")

_REPLY_TOKENS = 512


class _ChatPrompt(list[int]):
    """The tokens of a conversation, which end where the assistant's reply begins."""


class LlamaModel(GPT2Model):
    """A string is continued. A list of `{"role", "content"}` gets a reply, through the chat template."""

    tokenizer_class = LlamaTokenizer
    tokenizer: LlamaTokenizer
    beam_rule = "transformers"

    @classmethod
    def from_run(cls, run: SavedRun) -> "LlamaModel":
        model = (LlamaAssistant if run.record.get("pairs") else cls)(run.module, run.params, cls.load_tokenizer(run))
        return model.with_generation_config(run)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> "LlamaModel":
        if checkpoint.pooling:
            raise UserError("sentence-transformers pooling is not supported on Llama")
        kind = LlamaAssistant if checkpoint.settings.get("lexax_pairs") else cls
        model = kind(checkpoint.module, checkpoint.params, read_llama_tokenizer(checkpoint))
        return model.with_generation_config(checkpoint)

    def chat(self, system: str | None = None, **search: Unpack[SearchOptions]) -> Chat:
        """Start a conversation that keeps its key-value cache between turns."""
        messages = [] if system is None else [Message(role="system", content=system)]
        # What is wrong is refused now, before anyone has typed.
        self._inputs([[*messages, Message(role="user", content="Hello")]])
        options = cast(SearchOptions, asdict(self._resolved(as_search(search))))
        return Chat(self.as_kind(_FromCache), self.chat_prompt, messages, options)

    def as_kind[Kind: LlamaModel](self, kind: type[Kind]) -> Kind:
        """The same model and the same arrays, as another class."""
        other = kind(self.module, {}, self.tokenizer)
        other.params, other.generation_config = self.params, self.generation_config
        return other

    def chat_prompt(self, conversation: Conversation) -> list[int]:
        """The conversation's tokens. Its oldest turns are dropped until the context has room for a reply."""
        messages, context = as_conversation(conversation), self.max_length
        if messages[-1]["role"] == "assistant":
            raise UserError("the conversation ends with the assistant's own message, so there is nothing to reply to")
        first, room = int(messages[0]["role"] == "system"), context - min(_REPLY_TOKENS, context // 4)

        def tokens_from(start: int) -> list[int]:
            return self.tokenizer.chat.prompt(messages[:first] + messages[start:])

        starts = [index for index in range(first + 1, len(messages)) if messages[index]["role"] == "user"]
        if len(tokens := tokens_from(first)) > room and starts:
            start = starts[bisect.bisect(starts[:-1], False, key=lambda start: len(tokens_from(start)) <= room)]
            log.warning(f"The context of {context} tokens is full: dropped the oldest {start - first} messages")
            tokens = tokens_from(start)
        if len(tokens) > context:
            raise UserError(f"this message needs {len(tokens)} tokens, but the model's context has {context}")
        return _ChatPrompt(tokens)

    def _inputs(self, lines: Iterable[object]) -> Sequence[Tokens]:
        if isinstance(lines, str) or is_frame(lines):
            return super()._inputs(lines)  # It refuses them.
        inputs = list(lines)
        if any(isinstance(each, dict) for each in inputs):
            raise UserError("give a list of inputs, so one conversation is [[message, ...]]")
        texts = iter(self._tokenize(as_strings(each for each in inputs if isinstance(each, str))))
        return [next(texts) if isinstance(each, str) else self.chat_prompt(as_conversation(each)) for each in inputs]

    def _prompts(self, lines: list[str]) -> list[list[int]]:
        return [ids or self.tokenizer.empty_prompt_ids for ids in self.tokenizer.encode(lines)]

    def _limit(self, length: int, search: Search) -> int:
        """A model with a chat template ends its replies itself, so it may write more."""
        if search.max_new_tokens or not self.tokenizer.has_chat_template:
            return super()._limit(length, search)
        return min(_REPLY_TOKENS, self.max_length) + (search.min_new_tokens or 0)

    def _request(self, line: int, tokens: Tokens, search: Search, first_tokens: Sequence[int]) -> Request:
        """A reply stops when the context is full, since going on would cut the template in the middle."""
        request = super()._request(line, tokens, search, first_tokens)
        if not isinstance(tokens, _ChatPrompt):
            return request
        limit = min(request.limit, self.max_length + 1 - len(tokens))
        return request._replace(limit=limit, end_at=min(request.end_at, limit))

    def _output(self, tokens: Tokens, hypothesis: Hypothesis) -> Output:
        return (Generator if isinstance(tokens, _ChatPrompt) else LanguageModel)._output(self, tokens, hypothesis)

    def _exported_tokens(self) -> tuple[dict[str, Json], dict[str, Json]]:
        ids = {"bos_token_id": self.tokenizer.special.start, "eos_token_id": self.special.ends[0]}
        return ids, dict(self.tokenizer.settings)


class LlamaAssistant(LlamaModel):
    """A Llama that was trained on replies. A string is a user's message."""

    pairs = True

    def _tokenize(self, lines: list[str]) -> Sequence[Tokens]:
        texts = (line.strip() for line in lines)
        return [self.chat_prompt([Message(role="user", content=text)]) if text else [] for text in texts]


class _FromCache(LlamaModel):
    """Its search does not read the prompt. It starts from the caches in `params[PAST]`, which already hold it."""

    def _inputs(self, lines: Iterable[object]) -> Sequence[Tokens]:
        return cast("list[Tokens]", lines)

    def _min_width(self, hypotheses: int) -> int:
        return Chat.min_capacity

    def _decoder(self, steps: int, tokens: Array, lengths: Array) -> tuple[decoding.Decoder, PyTree]:
        def start(params: PyTree, _: PyTree) -> tuple[None, PyTree]:
            # On a mesh, the one prompt is padded to a row for each device.
            return None, jax.tree.map(lambda leaf: jnp.repeat(leaf, len(tokens), 0), with_room(params[PAST], steps))

        decoder, inputs = super()._decoder(steps, tokens, lengths)
        return replace(decoder, start=start), inputs

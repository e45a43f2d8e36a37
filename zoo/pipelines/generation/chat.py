"""A conversation that keeps its key-value cache, so that each turn reads only what is new."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import takewhile

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from ....data.tokenizers.chat import Conversation
from ....data.types import Message
from ...configs.search import SearchOptions
from ...kernels.attention import KeyValueCache
from .generator import Generator

PAST = "past"
"""The key of the caches among the writer's parameters."""
_CHUNK = 64  # tokens. With one size, every message is read by the same compiled program.


class Chat:
    """Each reply equals that of `generate([messages])`. You may edit `messages` between turns."""

    min_capacity = 512
    """Tokens. The cache doubles when it is full, and only that needs a new compilation."""

    def __init__(
        self,
        writer: Generator,
        prompt_of: Callable[[Conversation], list[int]],
        messages: list[Message],
        search: SearchOptions,
    ) -> None:
        """`writer` starts its search from `params[PAST]`, and from the tokens that `prompt_of` gives."""
        self.messages, self._writer, self._prompt_of, self._search = messages, writer, prompt_of, search
        self._params = writer.params
        empty = nn.apply(lambda model: model.empty_caches(1, 0), writer.module)({"params": self._params})
        self._cached: tuple[list[int], list[KeyValueCache]] = [], empty
        self.tokens_read = 0
        """How many tokens of prompts the model has read so far."""

    def send(self, text: str) -> Iterator[str]:
        """The reply to a user's message, in pieces. If you stop early, `messages` keeps what you were given."""
        asked, reply = [*self.messages, Message(role="user", content=text)], ""
        prompt = self._prompt_of(asked)
        self._writer.params = self._params | {PAST: self._read(prompt[:-1])}  # The search reads the last token.
        for piece in self._writer.stream(prompt, **self._search):
            reply += piece
            self.messages[:] = [*asked, Message(role="assistant", content=reply)]
            yield piece
        self.messages[:] = [*asked, Message(role="assistant", content=reply)]

    def _read(self, tokens: list[int]) -> list[KeyValueCache]:
        """The caches of `tokens`. What matches the last prompt is kept, since a template may rewrite earlier turns."""
        known, caches = self._cached
        kept = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(known, tokens, strict=False)))
        capacity = max(self.min_capacity, 1 << len(tokens).bit_length()) + _CHUNK
        if more := max(capacity - caches[0].filled.shape[1], 0):
            caches = with_room(caches, more)
        for start in range(kept, len(tokens), _CHUNK) or [kept]:
            chunk = np.array(tokens[start : start + _CHUNK], np.int32)
            bounds = np.array([[start], [start + len(chunk)]], np.int32)
            caches = _read(self._writer.module, self._params, caches, np.pad(chunk, (0, _CHUNK - len(chunk))), *bounds)
        self._cached, self.tokens_read = (tokens, caches), self.tokens_read + len(tokens) - kept
        return caches


@partial(jax.jit, static_argnums=1)
def with_room(caches: list[KeyValueCache], more: int) -> list[KeyValueCache]:
    """The caches with `more` empty slots."""

    def padded(array: Array) -> Array:
        return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, more)])

    return [KeyValueCache(padded(keys), padded(values), padded(filled), used) for keys, values, filled, used in caches]


@partial(jax.jit, static_argnums=0)
def _read(
    module: nn.Module, params: PyTree, caches: list[KeyValueCache], chunk: Array, start: Array, end: Array
) -> list[KeyValueCache]:
    before = [cache.truncate(start) for cache in caches]
    _, after = nn.apply(lambda model: model.read(chunk[None], before), module)({"params": params})
    return [cache.truncate(end) for cache in after]

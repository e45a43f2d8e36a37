"""The tokenizer of a Llama: GPT-2's, with any start and end tokens, and perhaps a chat template."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Self

import tokenizers

from ..errors import UserError
from ..io.paths import as_path, reading
from ..types import PathLike
from .base import BaseTokenizer, SpecialTokens
from .chat import ChatTemplate
from .gpt2 import GPT2Tokenizer
from .learned import END, has_reserved_ids

_SETTINGS = "tokenizer_config.json"
_TURNS = (
    "{% for message in messages %}{{ message.role + ':\\n' + message.content + eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'assistant:\\n' }}{% endif %}"
)


class LlamaTokenizer(GPT2Tokenizer):
    """`settings` has `chat_template`, `eos_token`, `bos_token` and the like, under transformers' names."""

    def __init__(self, backend: tokenizers.Tokenizer, settings: Mapping[str, str] | None = None) -> None:
        self._learned = has_reserved_ids(backend)
        defaults = {"eos_token": str(backend.id_to_token(END))} if self._learned else {}
        self.settings = defaults | dict(settings or {})
        around = backend.encode("a")
        self.start_ids = around.ids[: around.special_tokens_mask.index(0)]
        if self._learned:
            super().__init__(backend)
            return
        BaseTokenizer.__init__(self, backend)
        start, end = (backend.token_to_id(self.settings.get(name, "")) for name in ("bos_token", "eos_token"))
        if end is None:
            raise UserError("its tokenizer has no eos_token")
        self.special = SpecialTokens(end, start, (end,))
        self.empty_prompt_ids = [end if start is None else start]

    @classmethod
    def load(cls, path: PathLike) -> Self:
        beside = as_path(path).with_name(_SETTINGS)
        with reading(beside):
            settings = json.loads(beside.read_bytes()) if beside.exists() else {}
        return cls(BaseTokenizer.load(path).backend, settings)

    def other_files(self) -> dict[str, str]:
        return {_SETTINGS: json.dumps(self.settings, indent=2)}

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        """Each line's ids, with the special tokens that transformers would add."""
        return [encoding.ids for encoding in self.backend.encode_batch_fast(list(lines))]

    @property
    def has_chat_template(self) -> bool:
        return "chat_template" in self.settings

    def with_chat_template(self) -> Self:
        """If it has no template, it gets a plain one: each turn is its role, a colon, its text and the end token."""
        start = "".join(f"{{{{ {self.backend.id_to_token(token)!r} }}}}" for token in self.start_ids)
        return type(self)(self.backend, {"chat_template": start + _TURNS} | self.settings)

    @functools.cached_property
    def chat(self) -> ChatTemplate:
        if not self.has_chat_template:
            raise UserError(
                "this model has no chat template, so it can only continue text. "
                "Use its instruction-tuned version, or train it on conversations"
            )
        backend, names = self.backend, dict(self.settings)
        if self._learned:
            backend = tokenizers.Tokenizer.from_str(self.to_json())
            backend.add_special_tokens([names["eos_token"]])
        return ChatTemplate(names.pop("chat_template"), backend, names)

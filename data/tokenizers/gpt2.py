"""GPT-2's tokenizer, for which the end of a line is a character like any other."""

from collections.abc import Iterable, Sequence
from typing import Self

import tokenizers
from tokenizers import decoders

from ..errors import UserError
from .base import BaseTokenizer, SpecialTokens
from .learned import END, PAD, START, UNKNOWN, Kind, Tokenizer, has_reserved_ids, lower_casing

_END_OF_TEXT = "<|endoftext|>"


class GPT2Tokenizer(BaseTokenizer):
    """Either a checkpoint's tokenizer, or one that lexax learned, which has the four reserved ids."""

    start_ids: Sequence[int] = ()
    """What comes before every document."""

    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        super().__init__(backend)
        ours = has_reserved_ids(backend)
        if (end := END if ours else backend.token_to_id(_END_OF_TEXT)) is None:
            raise UserError(f"this tokenizer has no {_END_OF_TEXT}")
        self.special = (
            SpecialTokens(PAD, None, (END,), (PAD, START, UNKNOWN)) if ours else SpecialTokens(end, end, (end,))
        )
        (self.line_end,) = self.ids(["\n"])
        self.empty_prompt_ids = self.line_end if ours else [end]

    @classmethod
    def learn(
        cls, lines: Iterable[str], kind: Kind = "bpe", size: int = 8000, min_count: int = 2, lowercase: bool = False
    ) -> Self:
        ended = (f"{line}\n" for line in lines) if kind == "char" else lines
        backend = Tokenizer.learn(ended, kind, size, min_count, lowercase).backend
        if kind == "bpe":
            # A stream has no starts of lines to put a space before.
            backend.normalizer = lower_casing() if lowercase else None
            backend.decoder = decoders.ByteLevel()
        return cls(backend)

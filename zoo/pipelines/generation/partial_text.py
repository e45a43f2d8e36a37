"""The text of an output that grows token by token, at a cost that does not grow with it."""

from collections.abc import Callable

REPLACEMENT = "\ufffd"
"""What a tokenizer gives for the bytes of an unfinished character."""

_MAX_TAIL, _MIN_TAIL = 48, 8  # tokens
_CHARACTER_BYTES = 4

type Decode = Callable[[list[int]], str]


class PartialText:
    """Keeps the text of the earlier tokens, and decodes only the last few again.

    A token's text depends on its neighbours, so the tail moves on only to where it decodes as it does in the whole.
    """

    def __init__(self, decode_whole: Decode, decode_tail: Decode) -> None:
        self._decode_whole, self._decode_tail = decode_whole, decode_tail
        self._head, self._start = "", 0

    def __call__(self, tokens: list[int]) -> str:
        """`tokens` must begin with those of the previous call."""
        text = self._head + self._tail(tokens, self._start) if self._start else self._decode_whole(tokens)
        if len(tokens) - self._start > _MAX_TAIL:
            for start in range(len(tokens) - _MIN_TAIL - _CHARACTER_BYTES, len(tokens) - _MIN_TAIL):
                if (tail := self._tail(tokens, start)) and REPLACEMENT not in tail and text.endswith(tail):
                    self._head, self._start = text.removesuffix(tail), start
                    break
        return text

    def _tail(self, tokens: list[int], start: int) -> str:
        # Some tokenizers drop a text's first space, so it always belongs to the head.
        return self._decode_tail(tokens[start:]).lstrip()

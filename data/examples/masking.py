"""BERT's pretraining examples. The masks are drawn again at each step, as a pure function of the seed and step."""

import numpy as np

from ..batching.shares import WHOLE, Share
from ..batching.streams import StreamBatches
from ..tokenizers.bert import BertTokenizer
from ..types import Arrays

_MASK_RATE = 0.15
_SENTENCE_ENDS = ".", "!", "?", "。", "।"


class MaskedBatches:
    """Call it with a step. A batch has `tokens`, `segments` and `types`; the `places` to predict, with their `target`
    and whether each is `scored`; and with `next_sentence`, whether the second text is `unrelated`.

    Of the chosen tokens, 80% become the mask, 10% a random token, and 10% stay.
    """

    def __init__(
        self,
        stream: np.ndarray,
        tokenizer: BertTokenizer,
        length: int,
        tokens: int,
        next_sentence: bool = False,
        seed: int = 0,
        row_multiple: int = 1,
    ) -> None:
        self._stream, self._tokenizer, self._length = stream, tokenizer, length
        self._next_sentence, self._seed = next_sentence, seed
        self._width = tokenizer.max_text_length(length, next_sentence)
        self._windows = StreamBatches(stream, self._width, max(1, tokens // length) * self._width, seed, row_multiple)
        self._ends = [token for token in map(tokenizer.backend.token_to_id, _SENTENCE_ENDS) if token is not None]
        special = [*tokenizer.prefix_ids, *tokenizer.separator_ids, *tokenizer.suffix_ids, tokenizer.mask]
        self._ordinary = np.setdiff1d(np.arange(len(tokenizer)), special)
        self.steps_per_epoch = self._windows.steps_per_epoch

    def __call__(self, step: int, share: Share = WHOLE) -> Arrays:
        windows, width, tokenizer = self._windows(step, share), self._width, self._tokenizer
        text, lengths, index = windows["target"], windows["scored"].sum(1, keepdims=True), np.arange(width)
        order, action, noise, chances = self._draws(step, share)
        cut, separator, batch = lengths, [], {}
        if self._next_sentence:
            unrelated, separator = (chances[:, :1] < 0.5) & (lengths > 0), tokenizer.separator_ids
            cut = np.minimum(self._sentence_boundary(text, lengths, chances[:, 1:2]), lengths)
            start = 1 + (chances[:, 2:3] * max(1, len(self._stream) - 2 * width - 1)).astype(int)
            start += self._sentence_boundary(self._stream.take(start + index, mode="clip"), width, chances[:, 3:4])
            text = np.where(unrelated & (index >= cut), self._stream.take(start + index - cut, mode="clip"), text)
            batch = {"unrelated": unrelated[:, 0].astype(np.int32)}

        # The words with the lowest draws are chosen. Each draw carries its index, so sorting needs no second array.
        ranked = np.sort(np.where(index < lengths, order * 2**20, 2**21).astype(np.int64) * width + index, axis=1)
        chosen = ranked[:, : action.shape[1]] % width
        scored = np.arange(action.shape[1]) < np.where(lengths, np.maximum(1, np.rint(_MASK_RATE * lengths)), 0)
        row, true = np.arange(len(text))[:, None], np.take_along_axis(text, chosen, 1)
        replaced = np.where(action < 0.8, tokenizer.mask, self._ordinary[(noise * len(self._ordinary)).astype(int)])
        text[row, chosen] = np.where(scored & (action < 0.9), replaced, true)

        offset, tokens = len(tokenizer.prefix_ids), np.zeros((len(text), self._length), np.int32)
        places = offset + index + len(separator) * (index >= cut)
        tokens[:, :offset], tokens[row, places] = tokenizer.prefix_ids, text
        for start, marks in (cut, separator), (lengths + len(separator), tokenizer.suffix_ids):
            tokens[row, offset + start + np.arange(len(marks))] = marks
        columns = np.arange(self._length)
        real = (columns < lengths + self._length - width) & (lengths > 0)
        second = real & (columns >= offset + cut + len(separator)) & self._next_sentence
        arrays = {"tokens": tokens * real, "segments": real, "types": second}
        arrays |= {"places": places[row, chosen] * scored, "target": true * scored}
        return {name: array.astype(np.int32) for name, array in arrays.items()} | {"scored": scored} | batch

    def _draws(self, step: int, share: Share) -> list[np.ndarray]:
        """Uniform random numbers for each row, which do not depend on the number of devices."""
        most, height = max(1, round(_MASK_RATE * self._width)), self._windows.rows
        edges = np.cumsum([self._width, most, most, 4])
        draws = np.random.default_rng([self._seed, step, 1]).random((height, edges[-1]))
        return np.split(draws[share.rows(height)], edges[:-1], axis=1)

    def _sentence_boundary(self, text: np.ndarray, lengths: np.ndarray | int, chance: np.ndarray) -> np.ndarray:
        """For each row, a random position between two sentences, or anywhere if there is none."""
        inner = np.arange(self._width) < np.maximum(lengths - 1, 1)
        ends = np.isin(text, self._ends) & inner
        so_far = np.where(ends.any(1, keepdims=True), ends, inner).cumsum(1)
        return 1 + (so_far > chance * so_far[:, -1:]).argmax(1, keepdims=True)

"""BERT's pretraining examples, drawn afresh at each step as a pure function of the seed and the step."""

from typing import Any

import numpy as np

from .framing import FramingTokenizer
from .streams import Batch, StreamBatches

_SHARE = 0.15
_SENTENCE_ENDS = ".", "!", "?", "。", "।"


class MaskedBatches:
    """Call it with a step. A batch has `tokens`, `segments` and `types`; the `places` to predict, with their `target`
    and whether each is `scored`; and with `next_sentence`, whether the second text is `unrelated`.

    Of the chosen tokens, 80% become the mask, 10% a random token, and 10% stay.
    """

    def __init__(
        self,
        stream: np.ndarray,
        tokenizer: FramingTokenizer,
        length: int,
        tokens: int,
        next_sentence: bool = False,
        seed: int = 0,
        row_multiple: int = 1,
    ) -> None:
        self._stream, self._tokenizer, self._length = stream, tokenizer, length
        self._next_sentence, self._seed = next_sentence, seed
        self._room = tokenizer.room(length, next_sentence)
        self._windows = StreamBatches(stream, self._room, max(1, tokens // length) * self._room, seed, row_multiple)
        self._ends = [token for token in map(tokenizer.backend.token_to_id, _SENTENCE_ENDS) if token is not None]
        special = [*tokenizer.before, *tokenizer.between, *tokenizer.after, tokenizer.mask]
        self._ordinary = np.setdiff1d(np.arange(len(tokenizer)), special)
        self.steps_per_epoch = self._windows.steps_per_epoch

    def __call__(self, step: int) -> Batch:
        windows = self._windows(step)
        rows, most = len(windows["target"]), max(1, round(_SHARE * self._room))
        tokens, segments, types = np.zeros((3, rows, self._length), np.int32)
        places, target = np.zeros((2, rows, most), np.int32)
        scored, unrelated = np.zeros((rows, most), bool), np.zeros(rows, np.int32)
        # One generator serves the rows in turn, and empty ones take nothing, so the count of devices changes nothing.
        random = np.random.default_rng([self._seed, step, 1])
        for row in np.flatnonzero(windows["scored"].any(1)):
            parts = [windows["target"][row, windows["scored"][row]]]
            if self._next_sentence:
                unrelated[row] = random.integers(2)
                parts = self._two_texts(parts[0], unrelated[row], random)
            framed, second = self._tokenizer.frame(*parts)
            tokens[row, : len(framed)], segments[row, : len(framed)], types[row, second : len(framed)] = framed, 1, 1

            index = np.arange(sum(map(len, parts)))
            words = np.where(index < len(parts[0]), len(self._tokenizer.before), second - len(parts[0])) + index
            chosen = random.choice(words, max(1, round(_SHARE * len(words))), replace=False)
            count, true, fate = len(chosen), tokens[row, chosen], random.random(len(chosen))
            places[row, :count], target[row, :count], scored[row, :count] = chosen, true, True
            noise = random.choice(self._ordinary, count)
            tokens[row, chosen] = np.select([fate < 0.8, fate < 0.9], [self._tokenizer.mask, noise], true)
        batch = {"tokens": tokens, "segments": segments, "types": types, "places": places, "target": target}
        return batch | {"scored": scored} | ({"unrelated": unrelated} if self._next_sentence else {})

    def _two_texts(self, window: np.ndarray, unrelated: bool, random: Any) -> list[np.ndarray]:
        cut = self._after_a_sentence(window, random)
        if not unrelated:
            return [window[:cut], window[cut:]]
        start = random.integers(1, max(2, len(self._stream) - 2 * self._room))
        start += self._after_a_sentence(self._stream[start : start + self._room], random)
        return [window[:cut], self._stream[start : start + len(window) - cut]]

    def _after_a_sentence(self, window: np.ndarray, random: Any) -> int:
        """A random place between two sentences, or anywhere if there is none."""
        ends = np.flatnonzero(np.isin(window[:-1], self._ends))
        return 1 + int(random.choice(ends) if len(ends) else random.integers(max(1, len(window) - 1)))

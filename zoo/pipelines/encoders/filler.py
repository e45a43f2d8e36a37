"""A BERT that fills in masked words."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count, islice

import numpy as np
import tokenizers

from ....data.errors import UserError
from ....data.readers.sources import as_strings
from ....data.tallies import Tally
from ....data.tokenizers.base import BaseTokenizer
from ...abilities import MaskPrediction
from ..classification import softmax
from .encoder import Encoder


class Filler(Encoder):
    def fill(self, lines: Iterable[str]) -> list[list[str]]:
        """For each line, the most probable word for each `[MASK]` or `<mask>` in it."""
        return [[guesses[0].word for guesses in masks] for masks in self.guesses(lines, 1)]

    def guesses(self, lines: Iterable[str], top: int = 5) -> list[list[list[MaskPrediction]]]:
        """For each mask of each line, the `top` most probable words. A long line is read in windows."""
        if top < 1:
            raise UserError(f"top must be at least 1, not {top}")
        encoded = self._with_masks(as_strings(lines))
        table, bias = (np.asarray(self.params[name])[: len(self.tokenizer)] for name in ("embedding", "words_bias"))

        def top_words(logits: np.ndarray) -> list[MaskPrediction]:
            probabilities, best = softmax(logits), np.argsort(-logits)[:top].tolist()
            return [
                MaskPrediction(self.tokenizer.backend.decode([i], False).strip(), float(probabilities[i])) for i in best
            ]

        features = self._features(encoded)
        blocks = np.array_split(features, len(features) // 256 + 1)
        found = (top_words(logits) for block in blocks for logits in block @ table.T + bias)
        return [list(islice(found, ids.count(self.tokenizer.mask))) for ids in encoded]

    def _with_masks(self, lines: list[str]) -> list[list[int]]:
        if (mask := self.tokenizer.mask_token) is None:
            raise UserError("this model's tokenizer has no mask token")
        # In a vocabulary that lexax learned, a special token's name is plain text everywhere but here.
        backend = tokenizers.Tokenizer.from_str(self.tokenizer.to_json())
        if self.tokenizer.mask not in backend.get_added_tokens_decoder():
            backend.add_special_tokens([mask])
        texts = [line.replace("<mask>", mask).replace("[MASK]", mask) for line in lines]
        Tally(sum(mask not in text for text in texts if text.strip()), len(texts), f"lines have no {mask}").report()
        return BaseTokenizer(backend).ids(texts)

    def _features(self, encoded: list[list[int]]) -> np.ndarray:
        """A row for each mask, in order, from a window with the mask as near its middle as the line allows."""
        length = self.module.config.max_length
        room, rows = self.tokenizer.max_text_length(length, pair=False), count()
        masks: dict[tuple[int, int], dict[int, int]] = defaultdict(dict)
        for line, ids in enumerate(encoded):
            for place in (place for place, token in enumerate(ids) if token == self.tokenizer.mask):
                start = max(0, min(place - room // 2, len(ids) - room))
                masks[line, start][next(rows)] = len(self.tokenizer.prefix_ids) + place - start
        windows = ([encoded[line][start : start + room]] for line, start in masks)
        features, places = np.zeros((next(rows), self.module.config.dim), np.float32), list(masks.values())
        inputs = self.tokenizer.build_inputs(windows, length, "windows")
        for window, outputs in self.token_outputs(inputs, type(self.module).word_features):
            features[list(places[window])] = outputs[list(places[window].values())]
        return features

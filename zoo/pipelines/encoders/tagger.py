"""A BERT that finds labelled spans, such as names, in text of any length."""

from collections.abc import Iterable, Sequence
from typing import Self

import flax.linen as nn
import numpy as np
from jaxtyping import PyTree

from ....data.errors import UserError
from ....data.examples.tags import Words, split_words, tag_windows
from ....data.readers.sources import as_strings
from ....data.readers.tabular.tables import is_frame
from ....data.readers.tagging.schemes import spans_of, tags_every_word
from ....data.tokenizers.base import BaseTokenizer
from ....data.types import Json
from ...abilities import Entity
from ...formats.huggingface.checkpoint import Checkpoint
from ...formats.huggingface.family import label_settings, labels_of
from ...formats.saved_run import SavedRun
from ..classification import softmax
from .encoder import Encoder

WINDOW = 512  # tokens


class Tagger(Encoder):
    def __init__(
        self,
        module: nn.Module,
        params: PyTree,
        tokenizer: BaseTokenizer,
        tags: Sequence[str] = (),
        window: int | None = None,
    ) -> None:
        """`window` is the length that lexax trained it on. Its tags are then known to be strict BIO."""
        super().__init__(module, params, tokenizer)
        self.tags, self.window = tags, window

    @classmethod
    def from_run(cls, run: SavedRun) -> Self:
        return cls(run.module, run.params, cls.load_tokenizer(run), run.record["tags"], run.record["window"])

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        model = super().from_checkpoint(checkpoint)
        model.tags, model.window = labels_of(checkpoint.settings), checkpoint.settings.get("lexax_window")
        return model

    def tag(self, texts: Iterable[str | Sequence[str]]) -> list[list[Entity]]:
        """The labelled spans of each text. A list of words stands for those words with a space between them."""
        if isinstance(texts, str) or is_frame(texts):
            raise UserError("give a list of strings, one for each input")
        given = list(texts)
        own = [as_strings(each) if isinstance(each, list | tuple) else None for each in given]
        strings = as_strings(each if words is None else " ".join(words) for each, words in zip(given, own, strict=True))  # type: ignore[misc]
        split, every_word, found = list(split_words(strings, self.tokenizer, own)), tags_every_word(self.tags), []
        for text, words, logits in zip(strings, split, self._word_logits(split), strict=True):
            probabilities = softmax(logits)
            best = best_path(logits, self.tags) if self.window else logits.argmax(1)
            sure, entities = probabilities[np.arange(len(best)), best], []
            for first, stop, label in spans_of((self.tags[index] for index in best), every_word):
                start, end, score = int(words.places[first, 0]), int(words.places[stop - 1, 1]), sure[first:stop].mean()
                entities.append(Entity(start=start, end=end, text=text[start:end], label=label, score=float(score)))
            found.append(entities)
        return found

    def _word_logits(self, texts: list[Words]) -> list[np.ndarray]:
        """A word that is in two windows is read in the one where it is farther from an edge."""
        windows = tag_windows(texts, self.tokenizer, min(self.window or WINDOW, self.max_length))
        logits = [np.zeros((len(text.first_tokens), len(self.tags)), np.float32) for text in texts]
        margins = [np.full(len(text.first_tokens), -1.0) for text in texts]
        for window, outputs in self.token_outputs(windows.inputs, type(self.module).tag_logits):
            number, start, outputs = (
                windows.text[window],
                windows.start[window],
                outputs[len(self.tokenizer.prefix_ids) : -1],
            )
            words = np.arange(*np.searchsorted(texts[number].first_tokens, [start, start + len(outputs)]))
            places = texts[number].first_tokens[words] - start
            margin = np.minimum(places + 0.5, len(outputs) - 1 - places)
            better = margin > margins[number][words]
            logits[number][words[better]], margins[number][words[better]] = outputs[places[better]], margin[better]
        return logits

    def _head_settings(self) -> dict[str, Json]:
        return label_settings(self.tags) | {"lexax_window": self.window}


def best_path(logits: np.ndarray, tags: Sequence[str]) -> np.ndarray:
    """The likeliest tags in which each I follows a B or an I of its label, by Viterbi's algorithm."""
    best, labels = logits.argmax(1), np.array([tag[2:] for tag in tags])
    opens = np.array([not tag.startswith("I-") for tag in tags])
    allowed = opens | (labels[:, None] == labels)
    if not len(best) or (opens[best[0]] and allowed[best[:-1], best[1:]].all()):
        return best
    scores, back = np.where(opens, logits[0].astype(float), -np.inf), []
    for row in logits[1:]:
        reaching = np.where(allowed, scores[:, None], -np.inf)
        back.append(reaching.argmax(0))
        scores = reaching.max(0) + row
    path = [scores.argmax()]
    for previous in reversed(back):
        path.append(previous[path[-1]])
    return np.array(path[::-1])

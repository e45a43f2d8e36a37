"""A BERT that finds the answer to a question in a context."""

import math
from collections.abc import Iterable

import numpy as np

from ....data.errors import UserError
from ....data.examples.spans import question_windows
from ....data.readers.questions import Question
from ...abilities import Span, TextOrPair
from .encoder import Encoder

WINDOW, _LONGEST_ANSWER = 384, 30  # tokens


class Reader(Encoder):
    def answer(self, inputs: Iterable[TextOrPair]) -> list[str]:
        """An input is (question, context), or a line with a tab between the two."""
        return [span.text for span in self.spans(inputs)]

    def spans(self, inputs: Iterable[TextOrPair]) -> list[Span]:
        """Each input's best span over all the windows of its context."""
        questions = [_question(each) for each in ([None] if isinstance(inputs, str) else inputs)]
        windows = question_windows(questions, self.tokenizer, min(WINDOW, self.max_length))
        best: dict[int, Span] = {}
        for window, logits in self.token_outputs(windows.inputs, type(self.module).span_logits):
            number, offsets = windows.question[window], windows.offsets[window]
            starts, ends = logits[windows.inputs.second[window] :][: len(offsets)].T
            reach = np.lib.stride_tricks.sliding_window_view(
                np.append(ends, [-math.inf] * _LONGEST_ANSWER), _LONGEST_ANSWER
            )
            scores = starts[:, None] + reach[: len(starts)]
            first, extent = np.unravel_index(scores.argmax(), scores.shape)
            if number not in best or scores[first, extent] > best[number].score:
                start, end = int(offsets[first, 0]), int(offsets[first + extent, 1])
                best[number] = Span(questions[number].context[start:end], start, end, float(scores[first, extent]))
        return [best.get(number, Span("", 0, 0, 0.0)) for number in range(len(questions))]


def _question(given: object) -> Question:
    parts = (given.split("\t", 1) if given.strip() else ["", ""]) if isinstance(given, str) else given
    if not isinstance(parts, list | tuple) or len(parts) != 2 or not all(isinstance(part, str) for part in parts):
        raise UserError(f"each input must be a question and its context, with a tab between them, not {given!r:.60}")
    return Question(*parts)

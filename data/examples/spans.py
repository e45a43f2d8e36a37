"""Questions as windows of tokens, with the span of each answer."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..batching.shapes import window_starts
from ..ragged import Ragged
from ..readers.questions import Question
from ..tokenizers.bert import BertInputs, BertTokenizer

log = logging.getLogger("lexax")


class QuestionWindows(NamedTuple):
    inputs: BertInputs
    question: np.ndarray
    """The question that each window belongs to."""
    offsets: Ragged
    """The characters that each of its context tokens covers, as (start, end)."""


def question_windows(questions: Sequence[Question], tokenizer: BertTokenizer, length: int) -> QuestionWindows:
    """Windows of at most `length` tokens, question included. They overlap by a third of that."""
    room = tokenizer.max_text_length(length, pair=True)
    contexts = list(dict.fromkeys(each.context for each in questions))
    encodings = tokenizer.backend.encode_batch(contexts, add_special_tokens=False)
    encoded = dict(zip(contexts, ((each.ids, np.array(each.offsets, np.int32)) for each in encodings), strict=True))
    asked = tokenizer.ids([each.question.strip() for each in questions])
    if truncated := sum(len(ids) > room // 2 for ids in asked):
        log.warning(f"{truncated:,} of {len(asked):,} questions were truncated to {room // 2} tokens")
    examples, owners, offsets = [], [], []
    for number, (question, ids) in enumerate(zip(questions, asked, strict=True)):
        (context, places), ids = encoded[question.context], ids[: room // 2]
        size = room - len(ids)
        overlap = min(length // 3, size // 2)
        for top in window_starts(len(context), size, overlap):
            examples.append((ids, context[top : top + size]))
            owners.append(number)
            offsets.append(places[top : top + size])
    spans = Ragged(np.concatenate([np.zeros((0, 2), np.int32), *offsets]), np.cumsum([0, *map(len, offsets)]))
    return QuestionWindows(tokenizer.build_inputs(examples, length, "windows"), np.array(owners, int), spans)


def answer_tokens(questions: Sequence[Question], windows: QuestionWindows) -> np.ndarray:
    """The first and last token of the answer in each window, or the window's first if it lacks the whole answer."""
    ends = np.zeros((len(windows.question), 2), np.int32)
    for window, number in enumerate(windows.question):
        question, offsets = questions[number], windows.offsets[window]
        answer = question.answers[0]
        start, end = question.start + len(answer) - len(answer.lstrip()), question.start + len(answer.rstrip())
        inside = np.flatnonzero((offsets[:, 1] > start) & (offsets[:, 0] < end))
        if len(inside) and offsets[0, 0] <= start and end <= offsets[-1, 1]:
            ends[window] = windows.inputs.second[window] + inside[[0, -1]]
    return ends

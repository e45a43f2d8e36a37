"""Questions whose answers are spans of a context, in the SQuAD format, and the windows that a reader sees."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import UserError
from ..framing import Framed, FramingTokenizer
from ..io.files import read_json_document
from ..io.nesting import parse_json
from ..ragged import Ragged
from .records import as_list, has_records, read_records
from .sources import as_paths, as_records
from .tables import Column, NoHeaderError, format_suffix, pick, spool

log = logging.getLogger("lexax")


_FIELDS = "question", "context", "answers/text", "answers/answer_start"


class Question(NamedTuple):
    question: str
    context: str
    answers: Sequence[str] = ()
    start: int = 0
    """Of the first answer, in characters."""


class Windows(NamedTuple):
    framed: Framed
    question: np.ndarray
    """The question that each window belongs to."""
    offsets: Ragged
    """The characters that each of its context tokens covers, as (start, end)."""


def read_questions(data: Any, encoding: str = "utf-8", fields: Sequence[str] = ()) -> list[Question]:
    """SQuAD's JSON; or JSON lines, TFDS, TFRecords or dicts, each with `question`, `context` and `answers`."""
    if len(fields) not in (0, 4):
        raise UserError("--fields takes four: the question, the context, the answers' text and their start")
    columns = [Column([name]) for name in fields or _FIELDS]
    paths = as_paths(data)
    name, questions = ", ".join(paths) or "the data", []
    try:
        for record in (each for path in paths for each in _records(path, encoding)) if paths else as_records(data):
            questions.append(_question(record, columns))
    except NoHeaderError as error:
        raise UserError(f"{name}, question {len(questions) + 1}: {error}") from None
    except UserError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise UserError(
            f"{name}, question {len(questions) + 1}: not in the SQuAD format, where each has a question, a context, "
            f"and answers with text and answer_start ({type(error).__name__}: {str(error)[:100]})"
        ) from None
    answerable = [question for question in questions if question.answers]
    if not answerable:
        raise UserError(f"{name} has no question with an answer")
    if len(answerable) < len(questions):
        log.warning(
            f"{name}: {len(questions) - len(answerable):,} of {len(questions):,} have no answer, and are left out"
        )
    return answerable


def _records(path: str, encoding: str) -> Iterator[Any]:
    if has_records(path):
        yield from read_records(path)
    elif format_suffix(path) in (".jsonl", ".ndjson"):
        yield from (parse_json(line, path) for line in spool(path, encoding) if line.strip())
    else:
        whole = read_json_document(path, encoding)
        for paragraph in (paragraph for article in whole["data"] for paragraph in article["paragraphs"]):
            yield from (each | {"context": paragraph["context"]} for each in paragraph["qas"])


def _question(record: Mapping[str, Any], columns: list[Column]) -> Question:
    def text(value: Any) -> str:
        return value if isinstance(value, str) else value.decode()

    listed = record.get("answers")
    if isinstance(listed, list | tuple | np.ndarray) and all(isinstance(each, Mapping) for each in listed):
        record = {**record, "answers": {key: [each[key] for each in listed] for key in ("text", "answer_start")}}
    question, context, answers, starts = pick(record, columns, "not in the SQuAD format")
    context, texts = text(context), [text(answer) for answer in as_list(answers)]
    start = int(as_list(starts)[0]) if texts else 0
    if texts and not (texts[0].strip() and start >= 0 and context.startswith(texts[0], start)):
        raise UserError(f"the answer {texts[0][:40]!r} is not at character {start} of its context, {context[:40]!r}")
    return Question(text(question), context, texts, start)


def windows_of(questions: Sequence[Question], tokenizer: FramingTokenizer, length: int) -> Windows:
    """Windows of at most `length` tokens, the question's included. They overlap by a third of that."""
    room, contexts = tokenizer.room(length, pair=True), list(dict.fromkeys(each.context for each in questions))
    encodings = tokenizer.backend.encode_batch(contexts, add_special_tokens=False)
    encoded = {
        context: (each.ids, np.array(each.offsets, np.int32)) for context, each in zip(contexts, encodings, strict=True)
    }
    asked = tokenizer.ids([each.question.strip() for each in questions])
    if cut := sum(len(ids) > room // 2 for ids in asked):
        log.warning(f"{cut:,} of {len(asked):,} questions were cut to {room // 2} tokens")
    examples, owners, offsets = [], [], []
    for number, (question, ids) in enumerate(zip(questions, asked, strict=True)):
        (context, places), ids = encoded[question.context], ids[: room // 2]
        size = room - len(ids)
        overlap = min(length // 3, size // 2)
        for top in range(0, max(len(context) - overlap, bool(context)), size - overlap):
            examples.append((ids, context[top : top + size]))
            owners.append(number)
            offsets.append(places[top : top + size])
    spans = Ragged(np.concatenate([np.zeros((0, 2), np.int32), *offsets]), np.cumsum([0, *map(len, offsets)]))
    return Windows(tokenizer.frame_all(examples, length, "windows"), np.array(owners, int), spans)


def answer_tokens(questions: Sequence[Question], windows: Windows) -> np.ndarray:
    """The first and last token of the answer in each window, or the window's first if it lacks the whole answer."""
    ends = np.zeros((len(windows.question), 2), np.int32)
    for window, number in enumerate(windows.question):
        question, offsets = questions[number], windows.offsets[window]
        answer = question.answers[0]
        start, end = question.start + len(answer) - len(answer.lstrip()), question.start + len(answer.rstrip())
        inside = np.flatnonzero((offsets[:, 1] > start) & (offsets[:, 0] < end))
        if len(inside) and offsets[0, 0] <= start and end <= offsets[-1, 1]:
            ends[window] = windows.framed.second[window] + inside[[0, -1]]
    return ends

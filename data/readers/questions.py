"""Questions whose answers are spans of a context, as in SQuAD."""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import UserError
from ..io.bad_rows import BadRows
from ..types import Source
from .sources import as_paths
from .tabular.columns import recording_columns
from .tabular.rows import Rows
from .tabular.schemas import QUESTIONS
from .tabular.values import as_list, as_name, as_text, is_missing, is_numeric, strings_in

log = logging.getLogger("lexax")

_NEAR = 10  # characters
_MAX_MISPLACED = 0.05


class Question(NamedTuple):
    question: str
    context: str
    answers: Sequence[str] = ()
    start: int = 0
    """The first answer's offset in the context, in characters."""


@recording_columns()
def read_questions(data: Source, encoding: str = "utf-8", fields: Sequence[str] = ()) -> list[Question]:
    """SQuAD's JSON, or any table with a question, a context and answers. An answer's start is optional."""
    paths, rows = as_paths(data), Rows(QUESTIONS, encoding, fields)
    name = ", ".join(paths) or "the data"
    questions, bad, moved = list[Question](), BadRows(name, "questions", _MAX_MISPLACED), 0
    for where, values in rows.of_source(data, paths):
        if where is None:
            raise UserError(f"each item must have a question, a context and answers, but one is {values!r:.80}")
        asked, context = as_text(values[0], where), as_text(values[1], where)
        answers = [] if is_missing(values[2]) else strings_in(values[2], where)
        answers *= answers != [""] or not isinstance(values[2], str)
        given = next((as_name(start, where) for column in values[3:] for start in as_list(column)), "")
        start = int(float(given)) if is_numeric(given) and "," not in given and len(given) < 16 else None
        if answers and (found := _start_of(answers[0], context, start)) is None:
            place = "found once in" if start is None else f"at character {start} of"
            bad.add(f"{where}: the answer {answers[0][:40]!r} is not {place} its context, {context[:40]!r}")
            continue
        moved += bool(answers) and start is not None and found != start
        questions.append(Question(asked, context, answers, (found or 0) if answers else 0))
    bad.finish(len(questions) + bad.count)
    if moved:
        log.warning(f"{name}: {moved:,} answers were not where their offsets say, and were found in their contexts")
    answerable = [question for question in questions if question.answers]
    if not answerable:
        raise UserError(f"{name} has no question with an answer")
    if len(answerable) < len(questions):
        skipped = len(questions) - len(answerable)
        log.warning(f"{name}: {skipped:,} of {len(questions):,} have no answer, and are left out")
    return answerable


def _start_of(answer: str, context: str, given: int | None) -> int | None:
    """The `given` offset if it is right. Otherwise the answer's only occurrence, or its only one near `given`."""
    if not answer.strip():
        return None
    if given is not None and given >= 0 and context.startswith(answer, given):
        return given
    places = [match.start() for match in re.finditer(re.escape(answer), context)]
    if len(places) > 1 and given is not None:
        places = [place for place in places if abs(place - given) <= _NEAR]
    return places[0] if len(places) == 1 else None

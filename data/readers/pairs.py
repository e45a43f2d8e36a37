"""Sources with their targets: parallel files, a table, JSON lines, TFDS, TFRecords or Python objects."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ..errors import UserError
from ..io.text import Text
from .records import as_text, has_records, read_records, strings_in
from .sources import append_corpus, append_file, as_paths, as_records, in_blocks, not_empty
from .tables import Column, NoHeaderError, format_suffix, is_table, pick, read_table
from .tokenized import open_tokenized

_SOURCES = "source", "src", "input", "article", "document", "dialogue", "prompt", "question", "text"
_TARGETS = "target", "tgt", "output", "summary", "highlights", "response", "reply", "completion", "answer", "answers"
_QUESTION_COLUMNS = [Column(["question"]), Column(["context"]), Column(["answers/text", *_TARGETS], first_wins=True)]

Example = tuple[Any, list[Any]]


class Examples(NamedTuple):
    name: str
    items: Iterable[Example]
    """Each source, with one or more targets."""

    def as_pairs(self) -> tuple[Text, Text]:
        """A source is repeated for each of its targets."""
        sources, targets = Text(self.name), Text(self.name)
        for block in in_blocks((source, target) for source, several in self.items for target in several):
            sources.append([source for source, _ in block])
            targets.append([target for _, target in block])
        return not_empty(sources), targets


def read_pairs(data: Any, encoding: str = "utf-8", fields: Sequence[str] = ()) -> tuple[Text, Text]:
    """Parallel text. The last of `fields` is the target, and those before it are joined into the source."""
    if isinstance(data, tuple) and [type(side) for side in data] == [Text, Text]:
        return data
    if tokenized := open_tokenized(data, "pairs"):
        source, target = tokenized[1]
        return source, target
    paths = as_paths(data)
    if not _are_parallel_files(paths, encoding, fields):
        return read_examples(data, encoding, fields).as_pairs()
    if len(paths) > 2:
        raise _not_parallel(paths)
    source, target = _read_parallel_files(paths, encoding)
    return source, target


def read_examples(data: Any, encoding: str = "utf-8", fields: Sequence[str] = ()) -> Examples:
    """The same with several references: more files after SOURCE TARGET, or a list in the target's field."""
    paths = as_paths(data)
    if _are_parallel_files(paths, encoding, fields):
        lines = zip(*_read_parallel_files(paths, encoding), strict=True)
        return Examples(paths[0], ((source, targets) for source, *targets in lines))
    name, columns = ", ".join(paths) or "the data", _columns(fields)

    def rows(path: str) -> Iterable[Any]:
        if has_records(path):
            return (each if fields else _with_context(each, path) for each in read_records(path, fields, count=2))
        return (row for _, row in read_table(path, columns, encoding))

    def examples() -> Iterator[Example]:
        for record in (row for path in paths for row in rows(path)) if paths else as_records(data):
            if isinstance(record, Mapping):
                record = pick(record, columns, name)
            elif not isinstance(record, tuple | list | np.ndarray) or len(record) not in (2, len(columns)):
                raise UserError(f"each item must be a (source, target) pair, as from zip(), but one is {record!r:.80}")
            source = " ".join(text for part in record[:-1] for text in strings_in(part, name))
            yield source, strings_in(record[-1], name) or [""]

    return Examples(name, examples())


def _columns(fields: Sequence[str]) -> list[Column]:
    if len(fields) == 1:
        raise UserError("--fields takes the source's fields, and then the target's")
    return [Column(names, first_wins=True, lists=True) for names in [[name] for name in fields] or (_SOURCES, _TARGETS)]


def _with_context(record: Any, path: str) -> Any:
    """A question that comes with a context, as in SQuAD, cannot be answered without it."""
    if not (isinstance(record, dict) and record.keys() >= {"question", "context"}):
        return record
    question, context, answers = pick(record, _QUESTION_COLUMNS, path)
    return [as_text(question, path), as_text(context, path)], answers


def _are_parallel_files(paths: list[str], encoding: str, fields: Sequence[str]) -> bool:
    if not paths or any(map(has_records, paths)) or (fields and len(paths) == 1):
        return False
    if not all(map(is_table, paths)):
        if len(paths) == 1:
            raise _not_parallel(paths)
        return True
    # Two columns, each saved from a spreadsheet by itself, have a table's suffix and no header.
    if len(paths) == 2 and not fields and format_suffix(paths[0]) in (".csv", ".tsv"):
        try:
            next(read_table(paths[0], _columns(()), encoding), None)
        except NoHeaderError:
            return True
    return False


def _not_parallel(paths: list[str]) -> UserError:
    return UserError(
        f"parallel text is two files, SOURCE and TARGET, or a .csv, .tsv or .jsonl table, "
        f"but got {len(paths)}: {', '.join(paths)}"
    )


def _read_parallel_files(paths: list[str], encoding: str) -> list[Text]:
    texts = list(map(Text, paths))
    for text in texts:
        append_file(text, text.name, encoding, fold=False)
    if not (others := [text for text in texts if len(text) != len(texts[0])]):
        return texts
    # An editor may leave blank lines at the end of one file.
    ends = {max((number for number, line in enumerate(text, 1) if line.strip()), default=0) for text in texts}
    if len(ends) > 1 or ends == {0}:
        raise UserError(
            f"parallel files must be equally long: {texts[0].name} has {len(texts[0])} lines, "
            f"and {others[0].name} has {len(others[0])}"
        )
    trimmed = list(map(Text, paths))
    for short, text in zip(trimmed, texts, strict=True):
        append_corpus(short, islice(text, max(ends)), ())
    return trimmed

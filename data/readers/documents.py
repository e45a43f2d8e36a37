"""Documents with ids: lines, a table, JSON lines, a folder or an archive of files, or Python objects."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..errors import UserError
from ..io.files import read_lines
from ..io.folders import files_in, is_collection, join_lines
from ..io.text import Text
from .records import TEXT_NAMES, as_name, as_text, has_records, read_records
from .sources import append_corpus, as_paths, as_records, not_empty
from .tables import Column, is_table, pick, read_table

_TEXT = Column(TEXT_NAMES)
_ID = Column(["id", "doc id", "document id"], required=False)


class Documents(NamedTuple):
    ids: list[str]
    text: Text


def read_documents(data: Any, encoding: str = "utf-8", fields: Sequence[str] = (), running: bool = False) -> Documents:
    """`fields` is the text's column, then the id's. A document that has no id gets its number, counted from 0.

    A plain file holds a document on each line. In `running` text it is one document, and ids may repeat.
    """
    if len(fields) > 2:
        raise UserError("--fields takes the text's column, and then the id's if there is one")
    columns = [*(Column([name]) for name in fields), *(_TEXT, _ID)[len(fields) :]]
    columns[1:] = [Column([], required=False)] if running else columns[1:]
    paths = as_paths(data)
    ids: list[str] = []
    text = Text(", ".join(paths) if paths else "the data")

    def without_ids(documents: Iterable[tuple[Any, Any]]) -> Iterator[Any]:
        for name, document in documents:
            ids.append(str(len(ids)) if name is None else as_name(name, text.name))
            yield document

    for documents in [_from_path(path, columns, encoding, running) for path in paths] or [_from_python(data, columns)]:
        append_corpus(text, without_ids(documents), fields)
    not_empty(text)
    repeated, count = Counter(ids).most_common(1)[0]
    if count > 1 and not running:
        raise UserError(f"{text.name}: {count} documents have the id {repeated!r}; each needs its own")
    return Documents(ids, text)


def _from_python(data: Any, columns: list[Column]) -> Iterator[tuple[Any, Any]]:
    for record in data.items() if isinstance(data, Mapping) else as_records(data):
        if isinstance(record, Mapping):
            document, name = pick(record, columns, "the data")
            yield name, document
        else:
            yield record if isinstance(record, tuple) and len(record) == 2 else (None, record)


def _from_path(path: str, columns: list[Column], encoding: str, running: bool) -> Iterator[tuple[Any, str]]:
    if has_records(path):
        for record in read_records(path):
            document, name = pick(record, columns, path)
            yield name, as_text(document, path)
    elif is_collection(path):
        yield from files_in(path, encoding)
    elif is_table(path):
        for number, (document, name) in read_table(path, columns, encoding):
            if name is not None and not name.strip():
                raise UserError(f"{path}, line {number}: the id is blank")
            yield name and name.strip(), document
    elif running:
        yield None, join_lines(read_lines(path, encoding, fold=True), path)
    else:
        yield from ((None, line) for block in read_lines(path, encoding) for line in block)

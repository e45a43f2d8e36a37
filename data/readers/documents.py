"""Documents with ids: lines, a table, JSON lines, a folder or an archive of files, or Python objects."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

from ..errors import UserError
from ..io.files import chunks_of, decode_lines, read_lines
from ..io.folders import is_collection, join_lines, read_each
from ..io.paths import reading
from ..io.text import Text
from .sources import append_corpus, as_line, as_paths, not_empty
from .tabular.columns import recording_columns
from .tabular.records import has_records
from .tabular.rows import Row, Rows, contents
from .tabular.schemas import CORPUS, DOCUMENTS
from .tabular.tables import is_table
from .tabular.values import as_name, as_text


class Documents(NamedTuple):
    ids: list[str]
    text: Text


@recording_columns()
def read_documents(data: Any, encoding: str = "utf-8", fields: Sequence[str] = (), running: bool = False) -> Documents:
    """`fields` is the text's column, then the id's. A document that has no id gets its number, counted from 0.

    A plain file holds a document on each line. In `running` text it is one document, ids may repeat, and all
    of `fields` are joined into the text.
    """
    paths, rows = as_paths(data), Rows(CORPUS if running else DOCUMENTS, encoding, fields)
    ids: list[str] = []
    text = Text(", ".join(paths) if paths else "the data")

    def without_ids(documents: Iterable[tuple[Any, Any]]) -> Iterator[Any]:
        for name, document in documents:
            ids.append(str(len(ids)) if name is None else as_name(name, text.name))
            yield document

    for documents in [_from_path(path, rows, encoding, running) for path in paths] or [_from_python(data, rows)]:
        append_corpus(text, without_ids(documents))
    not_empty(text)
    repeated, count = Counter(ids).most_common(1)[0]
    if count > 1 and not running:
        raise UserError(f"{text.name}: {count} documents have the id {repeated!r}; each needs its own")
    return Documents(ids, text)


def _from_python(data: Any, rows: Rows) -> Iterator[tuple[Any, Any]]:
    for where, item in rows.of_objects(data.items() if isinstance(data, Mapping) else data):
        if where:
            yield item[1] if len(item) > 1 else None, as_line(item[0])
        else:
            yield item if isinstance(item, tuple) and len(item) == 2 else (None, item)


def _from_path(path: str, rows: Rows, encoding: str, running: bool) -> Iterator[tuple[Any, str]]:
    if not has_records(path) and is_collection(path):
        yield from _from_collection(path, rows, encoding, running)
    elif found := rows.of_paths([path]) if is_table(path) else rows.of_plain_file(path):
        yield from _from_rows(found)
    elif running:
        yield from ((None, part) for part in join_lines(read_lines(path, encoding, fold=True), path, divide=True))
    else:
        yield from ((None, line) for block in read_lines(path, encoding) for line in block)


def _from_rows(rows: Iterable[Row]) -> Iterator[tuple[Any, str]]:
    for where, (document, *names) in rows:
        if (name := as_name(names[0], where).strip() if names else None) == "":
            raise UserError(f"{where}: the id is blank")
        yield name, as_text(document, where)


def _from_collection(path: str, rows: Rows, encoding: str, running: bool) -> Iterator[tuple[Any, str]]:
    """Each row of its tables is a document, and so is each other file, unless fields are named."""

    def parts(name: str, file: IO[bytes]) -> Iterator[str]:
        return join_lines(
            decode_lines(chunks_of(file), f"{path}/{name}", encoding, fold=True), f"{path}/{name}", running
        )

    tables, others = contents(path)
    if tables and rows.asked:
        yield from _from_rows(rows.of_paths([path]))
        return
    if rows.asked:
        raise UserError(f"{path} holds no table, so --fields does not apply to it")
    yield from _from_rows(rows.of_members(path, tables)) if tables else ()
    for name, found in read_each(path, parts, set(others).__contains__) if others else ():
        with reading(f"{path}/{name}"):
            yield from ((name, part) for part in found or ())

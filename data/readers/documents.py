"""Documents with ids: lines, a table, JSON lines, a folder or an archive of files, or Python objects."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, NamedTuple

from ..errors import UserError
from ..io.compression import chunks_of
from ..io.files import decode_lines, read_lines
from ..io.folders import is_collection, join_lines, read_each
from ..io.paths import reading
from ..io.text import Text
from ..types import Source
from .sources import append_corpus, as_line, as_paths, not_empty, shard_groups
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
def read_documents(
    data: Source, encoding: str = "utf-8", fields: Sequence[str] = (), as_corpus: bool = False
) -> Documents:
    """`fields` is the text's column, then the id's. A document that has no id gets its number, counted from 0.

    A plain file has one document on each line. With `as_corpus`, the whole file is one document, ids may repeat,
    and all of `fields` are joined into the text.
    """
    paths, rows = as_paths(data), Rows(CORPUS if as_corpus else DOCUMENTS, encoding, fields)
    ids: list[str] = []
    text = Text(", ".join(paths) if paths else "the data")

    def without_ids(documents: Iterable[tuple[object, object]]) -> Iterator[object]:
        for name, document in documents:
            ids.append(str(len(ids)) if name is None else as_name(name, text.name))
            yield document

    for group in shard_groups(paths):
        append_corpus(text, without_ids(_from_paths(group, rows, encoding, as_corpus)))
    if not paths:
        append_corpus(text, without_ids(_from_python(data, rows)))
    not_empty(text)
    repeated, count = Counter(ids).most_common(1)[0]
    if count > 1 and not as_corpus:
        raise UserError(f"{text.name}: {count} documents have the id {repeated!r}; each needs its own")
    return Documents(ids, text)


def _from_python(data: Source, rows: Rows) -> Iterator[tuple[object, object]]:
    for where, item in rows.of_source(data.items() if isinstance(data, Mapping) else data):
        if where:
            yield item[1] if len(item) > 1 else None, as_line(item[0])
        else:
            yield item if isinstance(item, tuple) and len(item) == 2 else (None, item)


def _from_paths(group: list[str], rows: Rows, encoding: str, as_corpus: bool) -> Iterator[tuple[str | None, str]]:
    if not has_records(path := group[0]) and is_collection(path):
        yield from _from_collection(path, rows, encoding, as_corpus)
    elif found := rows.of_paths(group) if is_table(path) else rows.of_plain_file(path):
        yield from _from_rows(found)
    elif as_corpus:
        yield from ((None, part) for part in join_lines(read_lines(path, encoding, fold=True), path, divide=True))
    else:
        yield from ((None, line) for block in read_lines(path, encoding) for line in block)


def _from_rows(rows: Iterable[Row]) -> Iterator[tuple[str | None, str]]:
    for where, (document, *names) in rows:
        if (name := as_name(names[0], where).strip() if names else None) == "":
            raise UserError(f"{where}: the id is blank")
        yield name, as_text(document, where)


def _from_collection(path: str, rows: Rows, encoding: str, as_corpus: bool) -> Iterator[tuple[str | None, str]]:
    """Each row of a table is a document. So is each other file, unless fields are named."""

    def parts(name: str, file: IO[bytes]) -> Iterator[str]:
        where = f"{path}/{name}"
        return join_lines(decode_lines(chunks_of(file), where, encoding, fold=True), where, as_corpus)

    tables, others = contents(path)
    if tables and rows.asked:
        yield from _from_rows(rows.of_collection(path, tables, others))
        return
    if rows.asked:
        raise UserError(f"{path} holds no table, so --fields does not apply to it")
    yield from _from_rows(rows.of_members(path, tables)) if tables else ()
    for name, found in read_each(path, parts, set(others).__contains__) if others else ():
        with reading(f"{path}/{name}"):
            yield from ((name, part) for part in found or ())

"""Documents with ids: lines, a table, JSON lines, a folder or an archive of files, or Python objects."""

import os
import tarfile
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from .errors import UserError
from .files import decode_lines, read_lines
from .sources import append_corpus, as_paths, as_records, not_empty
from .tables import Column, format_suffix, is_table, pick, read_table
from .text import Text
from .tf_sources import TFDS_PREFIX, tfds_examples

MAX_DOCUMENT = 2**26  # characters of a file in a folder or an archive

TEXT_NAMES = "text", "document", "content", "body", "review", "sentence", "abstract", "article"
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
            ids.append(str(len(ids)) if name is None else name.decode() if isinstance(name, bytes) else str(name))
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


def is_collection(path: str) -> bool:
    return os.path.isdir(path) or format_suffix(path) in (".zip", ".tar", ".tgz")


def files_in(path: str, encoding: str) -> Iterator[tuple[str, str]]:
    """The name and the text of each file in a folder or an archive."""
    if os.path.isdir(path):
        for name in sorted(file.relative_to(path).as_posix() for file in Path(path).rglob("*") if file.is_file()):
            if not _is_hidden(name):
                yield name, _join(read_lines(Path(path, name), encoding, fold=True), f"{path}/{name}")
        return
    try:
        for name, member in _members(path):
            if not _is_hidden(name):
                chunks = iter(lambda member=member: member.read(2**20), b"")  # type: ignore[misc]
                yield name, _join(decode_lines(chunks, f"{path}/{name}", encoding, fold=True), f"{path}/{name}")
    except UserError:
        raise
    except Exception as error:  # Each archive and decompressor has error types of its own.
        raise UserError(f"cannot read the archive {path}: {error}") from error


def _from_path(path: str, columns: list[Column], encoding: str, running: bool) -> Iterator[tuple[Any, str]]:
    if path.startswith(TFDS_PREFIX):
        yield from _from_python(tfds_examples(path, (), count=1), columns)
    elif is_collection(path):
        yield from files_in(path, encoding)
    elif is_table(path):
        for number, (document, name) in read_table(path, columns, encoding):
            if name is not None and not name.strip():
                raise UserError(f"{path}, line {number}: the id is blank")
            yield name and name.strip(), document
    elif running:
        yield None, _join(read_lines(path, encoding, fold=True), path)
    else:
        yield from ((None, line) for block in read_lines(path, encoding) for line in block)


def _members(path: str) -> Iterator[tuple[str, IO[bytes]]]:
    """The plain files of an archive, in its own order. Nothing is extracted, and links are not followed."""
    if format_suffix(path) == ".zip":
        with zipfile.ZipFile(path) as zipped:
            yield from ((entry.filename, zipped.open(entry)) for entry in zipped.infolist() if not entry.is_dir())
    else:
        with tarfile.open(path) as tar:
            for entry in tar:
                if entry.isfile() and (member := tar.extractfile(entry)):
                    yield entry.name.removeprefix("./"), member


def _is_hidden(name: str) -> bool:
    """What file managers leave behind."""
    return any(
        (part.startswith(".") and part != "..") or part in ("__MACOSX", "Thumbs.db", "desktop.ini")
        for part in PurePosixPath(name).parts
    )


def _join(blocks: Iterable[list[str]], name: str) -> str:
    parts, size = [], 0
    for lines in blocks:
        parts.append("\n".join(lines))
        if (size := size + len(parts[-1])) > MAX_DOCUMENT:
            raise UserError(f"{name} is longer than the limit of {MAX_DOCUMENT:,} characters for a document")
    return "\n".join(parts)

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
from .paths import as_path, is_folder, reading
from .records import TEXT_NAMES, as_name, as_text, has_records, read_records
from .sources import append_corpus, as_paths, as_records, not_empty
from .tables import Column, format_suffix, is_table, pick, read_table
from .text import Text

MAX_DOCUMENT = 2**26  # characters of a file in a folder or an archive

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


def is_collection(path: str) -> bool:
    return format_suffix(path) in (".zip", ".tar", ".tgz") or is_folder(path)


def files_in(path: str, encoding: str) -> Iterator[tuple[str, str]]:
    """The name and the text of each file in a folder or an archive."""
    if is_folder(path):
        for name in names_in(path):
            yield name, _join(read_lines(as_path(path) / name, encoding, fold=True), f"{path}/{name}")
        return
    try:
        for name, member in _members(path):
            if not _is_hidden(name):
                chunks = iter(lambda member=member: member.read(2**20), b"")  # type: ignore[misc]
                yield name, _join(decode_lines(chunks, f"{path}/{name}", encoding, fold=True), f"{path}/{name}")
    except UserError:
        raise
    except FileNotFoundError as error:
        raise UserError(f"cannot read the archive {path}: No such file or directory") from error
    except Exception as error:  # Each archive and decompressor has error types of its own.
        raise UserError(f"cannot read the archive {path}: {error}") from error


def names_in(folder: str) -> list[str]:
    """The paths inside a folder of its files, sorted. Hidden files and links to folders are skipped."""

    def files(place: Path) -> Iterator[Path]:
        for entry in place.iterdir():
            if _is_hidden(entry.name):
                continue
            if entry.is_dir():
                yield from () if os.path.islink(entry) else files(entry)
            elif entry.is_file():
                yield entry

    with reading(folder) as top:
        return sorted({file.relative_to(top).as_posix() for file in files(top)})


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
        yield None, _join(read_lines(path, encoding, fold=True), path)
    else:
        yield from ((None, line) for block in read_lines(path, encoding) for line in block)


def _members(path: str) -> Iterator[tuple[str, IO[bytes]]]:
    """The plain files of an archive, in its own order. Nothing is extracted, and links are not followed."""
    with as_path(path).open("rb") as file:
        if format_suffix(path) == ".zip":
            with zipfile.ZipFile(file) as zipped:
                yield from ((entry.filename, zipped.open(entry)) for entry in zipped.infolist() if not entry.is_dir())
        else:
            with tarfile.open(fileobj=file) as tar:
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

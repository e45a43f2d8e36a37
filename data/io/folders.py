"""The files in a folder or an archive. Nothing is extracted, and an archive's links are not followed."""

import os
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import IO, Any

from ..errors import UserError
from ..readers.tables import format_suffix
from .cache import MANIFEST
from .files import check_expansion, chunks_of, decode_lines, open_binary
from .paths import as_path, is_folder, reading

MAX_DOCUMENT = 2**26  # characters of a text file

Member = tuple[str, int, IO[bytes] | None]
"""An entry's name and size, and its content if it is a plain file."""


def is_collection(path: str) -> bool:
    return format_suffix(path) in (".zip", ".tar", ".tgz") or is_folder(path)


def read_each[Content](
    path: str, read: Callable[[str, IO[bytes]], Content], wanted: Callable[[str], bool] = lambda name: True
) -> Iterator[tuple[str, Content | None]]:
    """Each file's name, with what `read` makes of that and the open file, or None if it is not wanted."""
    if is_folder(path):
        names = _names_in(path)
        if any(name.rpartition("/")[2] == MANIFEST for name in names):
            raise UserError(f"{path} holds a corpus from `lexax tokenize`, which cannot be read as documents")
        for name in names:
            content = None
            if wanted(name):
                with open_binary(as_path(path) / name) as file:
                    content = read(name, file)
            yield name, content
        return
    with reading(path, "the archive ") as place, place.open("rb") as archive, ExitStack() as opened:
        size, expanded = archive.seek(0, 2), 0
        if format_suffix(path) == ".zip":
            members = _zip_members(archive)
        else:
            members = _tar_members(opened.enter_context(open_binary(path, "the archive ")))
        for name, length, member in members:
            check_expansion(path, size, expanded := expanded + length + 512)
            if member and not _is_hidden(name):
                yield name, read(name, member) if wanted(name) else None


def files_in(path: str, encoding: str) -> Iterator[tuple[str, Any]]:
    """The name and the text of each file."""

    def text_of(name: str, file: IO[bytes]) -> str:
        return join_lines(decode_lines(chunks_of(file), f"{path}/{name}", encoding, fold=True), f"{path}/{name}")

    return read_each(path, text_of)


def join_lines(blocks: Iterable[list[str]], name: str) -> str:
    parts, size = [], 0
    for lines in blocks:
        parts.append("\n".join(lines))
        if (size := size + len(parts[-1])) > MAX_DOCUMENT:
            raise UserError(f"{name} is longer than the limit of {MAX_DOCUMENT:,} characters for a document")
    return "\n".join(parts)


def _names_in(folder: str) -> list[str]:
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


def _zip_members(archive: IO[bytes]) -> Iterator[Member]:
    with zipfile.ZipFile(archive) as files:
        for info in files.infolist():
            yield info.filename, info.file_size, None if info.is_dir() else files.open(info)


def _tar_members(archive: IO[bytes]) -> Iterator[Member]:
    # Unbuffered, it stops reading at the block that it takes for the end.
    with tarfile.open(fileobj=archive, mode="r|", bufsize=tarfile.BLOCKSIZE) as tar:
        for entry in tar:
            yield entry.name.removeprefix("./"), entry.size, tar.extractfile(entry) if entry.isfile() else None
    # It takes a damaged or missing header for the end too, where a whole archive has only zeros left.
    left = {any(chunk) for chunk in chunks_of(archive)}
    if left != {False}:
        raise tarfile.ReadError("it is damaged" if left else "it is truncated")


def _is_hidden(name: str) -> bool:
    """What file managers leave behind."""
    return any(
        (part.startswith(".") and part != "..") or part in ("__MACOSX", "Thumbs.db", "desktop.ini")
        for part in PurePosixPath(name).parts
    )

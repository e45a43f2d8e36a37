"""Zip and tar archives, read in place. `ARCHIVE::NAME` is a path to a file in one, or with a last slash to a folder."""

import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import PurePosixPath
from typing import IO

from .files import check_expansion, chunks_of, format_suffix, open_binary, seekable_copy
from .paths import reading

INSIDE = "::"

type Member = tuple[str, int, IO[bytes] | None]


def is_archive(path: str) -> bool:
    return format_suffix(path) in (".zip", ".tar", ".tgz")


def split_member(path: str) -> tuple[str, str | None]:
    """The archive and the name inside it; or the path and None."""
    archive, mark, name = path.partition(INSIDE)
    return (archive, name) if mark and is_archive(archive) else (path, None)


def members(path: str) -> Iterator[tuple[str, IO[bytes]]]:
    """Each file that is not hidden, open until the next is asked for. Links are skipped."""
    with reading(path, "the archive ") as place, place.open("rb") as archive, ExitStack() as opened:
        size, expanded = archive.seek(0, 2), 0
        if format_suffix(path) == ".zip":
            found = _zip_members(archive)
        else:
            found = _tar_members(opened.enter_context(open_binary(path, "the archive ")))
        for name, length, member in found:
            check_expansion(path, size, expanded := expanded + length + 512)
            if member and not is_hidden(name):
                yield name, member


def open_member(path: str) -> IO[bytes] | None:
    """None if `path` is not inside an archive."""
    archive, wanted = split_member(path)
    if wanted is None:
        return None
    for name, file in members(archive):
        if name == wanted:
            return seekable_copy(file)
    raise FileNotFoundError(path)


def is_hidden(name: str) -> bool:
    """What file managers and spreadsheets leave behind."""
    return any(
        (part.startswith((".", "~$")) and part != "..") or part in ("__MACOSX", "Thumbs.db", "desktop.ini")
        for part in PurePosixPath(name).parts
    )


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

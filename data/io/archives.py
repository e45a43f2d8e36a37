"""Zip and tar archives, read without extracting. `ARCHIVE::NAME` is a file in one, and `ARCHIVE::NAME/` a folder."""

import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import PurePosixPath
from typing import IO

from .compression import check_expansion, chunks_of, decompressed, format_suffix, seekable_copy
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
    """Yield each file, which stays open until the next one. Hidden files and links are skipped."""
    with reading(path, "the archive ") as place, place.open("rb") as archive, ExitStack() as opened:
        size, expanded = archive.seek(0, 2), 0
        archive.seek(0)
        if format_suffix(path) == ".zip":
            found = _zip_members(archive)
        else:
            found = _tar_members(opened.enter_context(decompressed(path, archive, "the archive ")))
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
    """Whether it is a hidden file, or one that a file manager or a spreadsheet left behind."""
    return any(
        (part.startswith((".", "~$")) and part != "..") or part in ("__MACOSX", "Thumbs.db", "desktop.ini")
        for part in PurePosixPath(name).parts
    )


def _zip_members(archive: IO[bytes]) -> Iterator[Member]:
    with zipfile.ZipFile(archive) as files:
        for info in files.infolist():
            yield info.filename, info.file_size, None if info.is_dir() else files.open(info)


def _tar_members(archive: IO[bytes]) -> Iterator[Member]:
    # Without a buffer, tarfile stops reading exactly at the block that it takes for the end.
    with tarfile.open(fileobj=archive, mode="r|", bufsize=tarfile.BLOCKSIZE) as tar:
        for entry in tar:
            yield entry.name.removeprefix("./"), entry.size, tar.extractfile(entry) if entry.isfile() else None
    # tarfile also takes a damaged or missing header for the end. In a good archive, only zeros remain.
    left = {any(chunk) for chunk in chunks_of(archive)}
    if left != {False}:
        raise tarfile.ReadError("it is damaged" if left else "it is truncated")

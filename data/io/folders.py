"""The files in a folder or in an archive."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from ..errors import UserError
from .archives import INSIDE, is_archive, is_hidden, members, split_member
from .cache import MANIFEST
from .compression import chunks_of
from .files import decode_lines, open_binary
from .paths import as_path, is_folder, reading

MAX_DOCUMENT = 2**26  # characters


def is_collection(path: str) -> bool:
    name = split_member(path)[1]
    return (is_archive(path) or is_folder(path)) if name is None else name.endswith("/")


def inside(collection: str, name: str) -> str:
    """The path of a file in a folder or an archive. A `name` that ends in a slash is a subfolder."""
    if split_member(collection)[1] is not None:
        return collection + name
    return f"{collection}{INSIDE}{name}" if not is_folder(collection) else f"{collection.rstrip('/')}/{name}"


def names_in(path: str) -> list[str]:
    """The sorted relative paths of all files in a folder or an archive, except hidden ones and linked folders."""
    if _is_in_archive(path):
        return sorted(name for name, _ in _in_archive(path))

    def files(place: Path) -> Iterator[Path]:
        for entry in place.iterdir():
            if is_hidden(entry.name):
                continue
            if entry.is_dir():
                yield from () if os.path.islink(entry) else files(entry)
            elif entry.is_file():
                yield entry

    with reading(path) as top:
        names = sorted({file.relative_to(top).as_posix() for file in files(top)})
    if any(name.rpartition("/")[2] == MANIFEST for name in names):
        raise UserError(f"{path} holds a corpus from `lexax tokenize`, which cannot be read as documents")
    return names


def read_each[Content](
    path: str, read: Callable[[str, IO[bytes]], Content], wanted: Callable[[str], bool] = lambda name: True
) -> Iterator[tuple[str, Content | None]]:
    """Yield each file's name with `read(name, file)`, or None if unwanted. A file stays open until the next one."""
    if _is_in_archive(path):
        with reading(split_member(path)[0], "the archive "):
            yield from ((name, read(name, file) if wanted(name) else None) for name, file in _in_archive(path))
        return
    for name in names_in(path):
        if not wanted(name):
            yield name, None
            continue
        with open_binary(as_path(path) / name) as file:
            yield name, read(name, file)


def text_of(file: IO[bytes], name: str, encoding: str) -> str:
    return next(join_lines(decode_lines(chunks_of(file), name, encoding, fold=True), name))


def join_lines(blocks: Iterable[list[str]], name: str, divide: bool = False) -> Iterator[str]:
    """A file's lines as one document. Over the limit it is refused, or with `divide` split into several."""
    parts, size, divided = list[str](), 0, False
    for lines in blocks:
        parts.append("\n".join(lines))
        if (size := size + len(parts[-1])) > MAX_DOCUMENT:
            if not divide:
                raise UserError(f"{name} is longer than the limit of {MAX_DOCUMENT:,} characters for a document")
            yield from parts
            parts, divided = [], True
    if not divided:
        yield "\n".join(parts)


def _is_in_archive(path: str) -> bool:
    return split_member(path)[1] is not None or not is_folder(path)


def _in_archive(path: str) -> Iterator[tuple[str, IO[bytes]]]:
    archive, folder = split_member(path)
    return ((name.removeprefix(folder or ""), file) for name, file in members(archive) if name.startswith(folder or ""))

"""The cache of tokenized data on the local disk. An entry's name is a hash of its inputs."""

import atexit
import functools
import hashlib
import json
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import numpy as np
import platformdirs
import xxhash
from filelock import FileLock, Timeout

from ..errors import UserError
from ..ragged import Ragged

log = logging.getLogger("lexax")

_LAYOUT = 2  # Raise it when the same text and settings would give other files.
MANIFEST, TOKENS = "lexax-corpus.json", "tokens"
"""In a tokenized corpus: the file that describes it, and its folder of entries from a cache."""
_CHECKSUMS = "checksums.json"
_DEFAULT_GB = 20
_IN_USE_SECONDS = 60

_scratch = ContextVar[Path | None]("scratch", default=None)


def cache_folder(name: str) -> Path:
    """A folder that only this user can read. If the cache is read-only, it is a temporary folder."""
    with suppress(OSError):
        (folder := _root() / name).mkdir(0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    return _temporary_folder(name)


@contextmanager
def temporary_entries() -> Iterator[None]:
    """Entries that are created in this block are deleted at its end. Existing entries are still used."""
    with tempfile.TemporaryDirectory(".scratch", dir=cache_folder("data"), ignore_cleanup_errors=True) as folder:
        token = _scratch.set(Path(folder))
        try:
            with FileLock(Path(folder, "held")):
                yield
        finally:
            _scratch.reset(token)


def entry_name(key: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps([_LAYOUT, key]).encode())


def is_cached(key: object) -> bool:
    return any((place / entry_name(key)).exists() for place in _entry_folders())


def cached(key: object, build: Callable[[Path], None], wait: bool = True) -> Path:
    """The folder for `key`, which `build` fills if it is missing or damaged. It appears atomically.

    Without `wait`, it raises `filelock.Timeout` if another process is building it.
    """
    permanent, folder = (place / entry_name(key) for place in _entry_folders())
    if permanent != folder and is_intact(permanent):
        return permanent
    with FileLock(folder.with_suffix(".lock"), blocking=wait):
        if is_intact(folder):
            with suppress(OSError):
                os.utime(folder)
            return folder
        if folder.exists():
            log.warning(f"The cache's entry {folder} is damaged, and is being rebuilt")
        partial = folder.with_suffix(".partial")
        for leftover in folder, partial:  # A killed process leaves the second.
            shutil.rmtree(leftover, ignore_errors=True)
        partial.mkdir(0o700)
        try:
            build(partial)
            (partial / _CHECKSUMS).write_text(_checksums(partial))
            os.rename(partial, folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    prune()
    return folder


def copy_entry(source: Path, target: Path) -> None:
    """Copy an entry's files. Either folder may be in a bucket."""
    for file in source.iterdir():
        with file.open("rb") as original, (target / file.name).open("wb") as copy:
            shutil.copyfileobj(original, copy, 2**24)


def is_intact(entry: Path) -> bool:
    try:
        return (entry / _CHECKSUMS).read_bytes() == _checksums(entry).encode()
    except OSError:
        return False


def prune() -> None:
    """Delete the least recently used entries until the cache fits its limit, and what killed processes left."""
    try:
        room = float(os.environ.get("LEXAX_CACHE_GB") or _DEFAULT_GB) * 1e9
    except ValueError:
        raise UserError(f"LEXAX_CACHE_GB must be a number, not {os.environ['LEXAX_CACHE_GB']!r}") from None
    found = []
    for entry in [*_root().glob("data/*"), *_root().glob("compiled/*-cache")]:
        with suppress(OSError):  # Another process may be pruning too.
            size = sum(file.stat().st_size for file in (entry.iterdir() if entry.is_dir() else [entry]))
            found += [(entry.stat().st_mtime, size, entry)] * (entry.suffix != ".lock")
    for used, size, entry in sorted(found, reverse=True):
        room -= size
        if (room < 0 or entry.suffix == ".scratch") and time.time() - used > _IN_USE_SECONDS:
            _delete(entry)


def _delete(entry: Path) -> None:
    """A process that has memory-mapped the entry's files can still read them."""
    with suppress(OSError, Timeout):
        if entry.is_file():
            entry.unlink()
            return
        with FileLock(entry / "held" if entry.suffix == ".scratch" else entry.with_suffix(".lock"), blocking=False):
            shutil.rmtree(entry)


def _root() -> Path:
    return Path(os.environ.get("LEXAX_CACHE") or platformdirs.user_cache_dir("lexax")).expanduser()


def _entry_folders() -> tuple[Path, Path]:
    """The folder of permanent entries, and the folder for new ones."""
    return _root() / "data", _scratch.get() or cache_folder("data")


@functools.cache
def _temporary_folder(name: str) -> Path:
    folder = tempfile.mkdtemp(prefix=f"lexax-{name}-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _checksums(entry: Path) -> str:
    sums = {}
    for path in sorted(path for path in entry.iterdir() if path.name != _CHECKSUMS):
        with path.open("rb") as file:
            sums[path.name] = hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()
    return json.dumps(sums)


@contextmanager
def write_ragged(stem: Path) -> Iterator[Callable[[Ragged], None]]:
    """Yield a function that appends sequences to the files at `stem`."""
    with open(stem.with_suffix(".values"), "wb") as values, open(stem.with_suffix(".offsets"), "wb") as offsets:

        def append(block: Ragged) -> None:
            offsets.write((block.offsets[1:].astype(np.int64) + values.tell() // 4).data)
            values.write(block.values.astype(np.int32, copy=False).data)

        offsets.write(np.zeros(1, np.int64).data)
        yield append


def open_ragged(stem: Path) -> Ragged:
    def mapped(suffix: str, dtype: type) -> np.ndarray:
        path = stem.with_suffix(suffix)
        return np.asarray(np.memmap(path, dtype, "r")) if path.stat().st_size else np.zeros(0, dtype)

    return Ragged(mapped(".values", np.int32), mapped(".offsets", np.int64))

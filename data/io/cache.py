"""Tokenized data on the local disk, named by what it was made from and opened memory-mapped."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import platformdirs
import xxhash
from filelock import FileLock

from ..ragged import Ragged

_LAYOUT = 1  # Raise it when the same text and settings would give other files.
MANIFEST, TOKENS = "lexax-corpus.json", "tokens"
"""In a tokenized corpus: the file that describes it, and its folder of entries from a cache."""


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get("LEXAX_CACHE") or platformdirs.user_cache_dir("lexax")).expanduser() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def entry_name(key: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps([_LAYOUT, key]).encode())


def is_cached(key: object) -> bool:
    return (cache_folder("data") / entry_name(key)).exists()


def cached(key: object, build: Callable[[Path], None], wait: bool = True) -> Path:
    """The folder for `key`, which `build` fills the first time. It appears whole or not at all.

    Without `wait`, it raises `filelock.Timeout` if another process is building it.
    """
    folder = cache_folder("data") / entry_name(key)
    with FileLock(folder.with_suffix(".lock"), blocking=wait):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)  # A killed process leaves its own.
            partial.mkdir(0o700)
            try:
                build(partial)
                os.rename(partial, folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


@contextmanager
def write_ragged(stem: Path) -> Iterator[Callable[[Ragged], None]]:
    """Gives a function that appends sequences to the files at `stem`."""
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

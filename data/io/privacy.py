"""Keeping what is made from a user's files no more readable than they are."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .archives import split_member
from .paths import is_remote


def withheld(sources: Iterable[str | os.PathLike], group: int | None = None) -> int:
    """The permission bits of whoever cannot read all of `sources`, for a file that belongs to `group`."""
    bits = 0
    for source in sources:
        path = Path(os.path.realpath(split_member(os.fspath(source))[0]))
        for place in [path, *(path.rglob("*") if path.is_dir() else ())]:
            with suppress(OSError):  # It may be a name, or a path in a bucket.
                about = place.stat()
                if not (stat.S_ISREG(about.st_mode) or stat.S_ISDIR(about.st_mode)) or about.st_mode & stat.S_IROTH:
                    continue
                bits |= 0o007 if about.st_mode & stat.S_IRGRP and about.st_gid == group else 0o077
        with suppress(OSError):
            bits |= 0o077 * (path.exists() and any(not above.stat().st_mode & 0o011 for above in path.parents))
    return bits


def restrict(path: Path, sources: Iterable[str | os.PathLike]) -> None:
    """Take from a file or a folder the permissions of those who cannot read `sources`."""
    if not is_remote(path) and (bits := withheld(sources, (about := path.stat()).st_gid) & about.st_mode):
        with suppress(PermissionError):  # Some mounted drives have no permissions.
            path.chmod(stat.S_IMODE(about.st_mode) & ~bits)


@contextmanager
def as_private_as(*sources: str | os.PathLike | None) -> Iterator[None]:
    """For a command: the files that it creates are restricted from their first byte."""
    usual = os.umask(0o077)
    os.umask(usual | withheld(filter(None, sources)))
    try:
        yield
    finally:
        os.umask(usual)

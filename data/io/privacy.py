"""File permissions: what lexax writes is never more readable than the files that it was made from."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..types import PathLike
from .archives import split_member
from .paths import is_remote


def withheld(sources: Iterable[PathLike], group: int | None = None) -> int:
    """The permission bits to remove from a file of `group`: those of anyone who cannot read all of `sources`."""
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


def restrict(path: Path, sources: Iterable[PathLike]) -> None:
    """Remove from `path` the permissions of anyone who cannot read `sources`."""
    if not is_remote(path) and (bits := withheld(sources, (about := path.stat()).st_gid) & about.st_mode):
        with suppress(PermissionError):  # Some mounted drives have no permissions.
            path.chmod(stat.S_IMODE(about.st_mode) & ~bits)


@contextmanager
def as_private_as(*sources: PathLike | None) -> Iterator[None]:
    """Files that are created in this block are as private as `sources`, from their first byte."""
    usual = os.umask(0o077)
    os.umask(usual | withheld(filter(None, sources)))
    try:
        yield
    finally:
        os.umask(usual)

"""Local paths and `gs://` paths, behind pathlib's interface."""

import importlib.util
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import cast

from ..errors import UserError
from ..types import PathLike

GCS_PREFIX, PARTIAL = "gs://", ".partial-"


def as_path(path: PathLike) -> Path:
    """A `pathlib.Path`, or for `gs://` an `etils.epath.Path`, on which `rglob`, `walk` and `resolve` fail."""
    if not (name := os.fspath(path)):
        raise UserError("a path is blank")  # pathlib would take it for the current folder.
    if not is_remote(name):
        return Path(name)
    if not importlib.util.find_spec("gcsfs"):
        raise UserError(f"{name} needs gcsfs: pip install 'lexax[gcs]'")
    import fsspec
    from etils import epath

    # A cloud machine's credentials come from its metadata server, which `import_tensorflow` would rule out.
    os.environ.setdefault("NO_GCE_CHECK", "false")
    # gcsfs would keep a folder's listing for good, and miss what others write there.
    fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    return cast(Path, epath.Path(name))


def is_remote(path: PathLike) -> bool:
    return os.fspath(path).startswith(GCS_PREFIX)


@contextmanager
def reading(path: PathLike, what: str = "") -> Iterator[Path]:
    """Yield `as_path(path)`, and turn any failure in the block into a `UserError` that names the path."""
    try:
        yield as_path(path)
    except UserError:
        raise
    except FileNotFoundError as error:
        raise UserError(f"cannot read {what}{path}: No such file or directory") from error
    except EOFError as error:
        raise UserError(f"cannot read {what}{path}: it is truncated") from error
    except Exception as error:  # Each decompressor and file system has error types of its own.
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UserError(f"cannot read {what}{path}: {cause}") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which then replaces `path` atomically."""
    if is_remote(path) or (path.exists() and not path.is_file()):  # A bucket is atomic already; a pipe cannot be.
        yield path
        return
    path = path.resolve()
    partial = path.with_name(PARTIAL + path.name)
    try:
        if path.exists():  # A private file stays private, from its first byte.
            partial.touch(0o600)
        yield partial
        if path.exists():
            with suppress(PermissionError):  # Some mounted drives have no permissions.
                shutil.copymode(path, partial)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def is_folder(path: PathLike) -> bool:
    with reading(path) as place:
        return place.is_dir()

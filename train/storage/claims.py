"""Whether a folder may be trained in, and holding it for one process."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ...data.errors import UserError
from ...data.io.paths import PARTIAL, is_remote
from ...data.io.privacy import restrict
from ...zoo.formats import run_folder
from ..distributed import cluster
from ..recipes.settings import differences, flatten
from .checkpoints import Checkpoints, set_aside_unlisted
from .lease import LOCK, Lease

log = logging.getLogger("lexax")

_CHOSEN = {"batch_tokens", "optimizer.learning_rate"}


def saved_config(
    folder: Path, expected: dict[str, Any], defaults: dict[str, Any] | None = None
) -> dict[str, Any] | None:
    """The config of the run that `folder` would resume, or None if training starts afresh there.

    It refuses a folder that holds something else, or a run that differs from `expected` in its settings or data.
    A setting that is newer than the run had its value in `defaults`.
    """
    if not is_remote(folder) and folder.is_file():
        raise UserError(f"{folder} is a file; --out must name a folder")
    if not folder.exists() or not {entry.name for entry in folder.iterdir()} - {LOCK, PARTIAL + run_folder.CONFIG}:
        return None
    if not (folder / run_folder.CONFIG).exists():
        raise UserError(f"{folder} already holds files, and is not a lexax run; choose another --out")
    saved = run_folder.read_config(folder)
    if not run_folder.saved_steps(folder):
        return None
    expected, defaults = json.loads(json.dumps([expected, defaults]))
    if saved["recipe"] != expected["recipe"]:
        changes = [f"the recipe was {saved['recipe']}, not {expected['recipe']}"]
    else:
        before, now = flatten(defaults or {}) | flatten(saved["settings"]), flatten(expected["settings"])
        # A setting that is left open takes the value that the run has, and that value may also be spelled out.
        for name in _CHOSEN & before.keys():
            before[name] = saved.get("chosen", {}).get(name) or before[name]
            now[name] = now.get(name) or before[name]
        changes = differences(before, now)
        changes += [
            f"--{name} is other text"
            for name, digest in expected.get("data", {}).items()
            if saved["data"][name] != digest
        ]
    if changes:
        raise UserError(f"{folder} holds a different run: {'; '.join(changes[:8])}. Choose another --out to start anew")
    return saved


def check_experiment(folder: Path, saved: dict[str, Any], config: dict[str, Any], finished: bool) -> None:
    """A run may go on with another loss or other batches, but a finished one must not pass for their result."""
    before = saved.get("experiment", {})
    if changed := [name for name, digest in config.get("experiment", {}).items() if before.get(name, digest) != digest]:
        fault = f"{folder} was trained with another {' and '.join(changed)}"
        if finished:
            raise UserError(f"{fault}. Choose another out to start anew, or open it with zoo.load_variables")
        log.warning(f"{fault}, and goes on from those weights")


@contextmanager
def claim(
    folder: Path, config: dict[str, Any], sources: Sequence[str] = ()
) -> Iterator[tuple[dict[str, Any] | None, Checkpoints]]:
    """Hold the folder for this run alone. Gives its `saved_config` and its checkpoints."""
    # Settings that name a path, and no others, may differ from host to host.
    defining = {
        key: value
        for key, value in flatten(config).items()
        if not key.endswith((".init", ".encoder", "revision", "experiment.first batch"))
    }
    first, *others = cluster.exchange(defining)
    for host, theirs in enumerate(others, 1):
        if changes := [key for key in first if first[key] != theirs.get(key)]:
            raise UserError(
                f"hosts 0 and {host} must have the same data and settings, but differ in {', '.join(changes[:8])}"
            )
    with ExitStack() as held:
        lease = None
        with cluster.together():
            if cluster.is_first():
                lease = _take(folder, held)
                restrict(folder, sources)
                set_aside_unlisted(folder)
        with cluster.together():
            if not (folder / run_folder.CONFIG).exists():
                raise UserError(f"{folder} is not the first host's folder; --out must be shared, as a gs:// path is")
            saved = saved_config(folder, config)
            if len(set(cluster.exchange(saved is None))) > 1:
                raise UserError(f"the hosts find different runs in {folder}; --out must be shared, as a gs:// path is")
        yield saved, held.enter_context(closing(Checkpoints(folder, lease)))


def _take(folder: Path, held: ExitStack) -> Lease | None:
    lease = None
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if is_remote(folder):
            lease = held.enter_context(closing(Lease(folder)))
        else:
            held.enter_context(FileLock(folder / LOCK).acquire(blocking=False))
    except Timeout:
        raise UserError(f"another process is training in {folder}") from None
    except UserError:
        raise
    except (OSError, ValueError) as error:  # The second is TensorStore's.
        raise UserError(f"cannot write to {folder}: {getattr(error, 'strerror', None) or str(error)[:200]}") from error
    # The config goes first, so that however early the process dies, the folder is known for a run.
    if not (folder / run_folder.CONFIG).exists():
        saved_config(folder, {})
        run_folder.write_config(folder, {})
    return lease

"""Checking that a run folder is new or can be resumed, and locking it for one process."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ....data.errors import UserError
from ....data.io.paths import PARTIAL, is_remote
from ....data.io.privacy import restrict
from ....data.types import Json
from ....zoo.formats import run_folder
from ...distributed import cluster
from ...recipes.settings import differences, flatten
from .checkpoints import Checkpoints, set_aside_unreadable
from .lease import LOCK, Lease

log = logging.getLogger("lexax")

_CHOSEN = {"batch_tokens": None, "optimizer.learning_rate": None, "lanes": 1}
"""Settings that a run records under `chosen`, with their values if it does not."""
_FINGERPRINTED = {
    "step": "the traced step (the loss, the module, the optimizer or freeze)",
    "first_batch": "the first batch",
    "params": "the initial parameters",
}


def saved_config(
    folder: Path, expected: dict[str, Json], defaults: dict[str, Json] | None = None
) -> dict[str, Json] | None:
    """The config of the run that `folder` would resume, or None for a new run.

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
        # A setting that is not given takes the run's value. Giving that same value is fine too.
        for name in _CHOSEN.keys() & before.keys():
            before[name] = saved.get("chosen", {}).get(name) or before[name] or _CHOSEN[name]
            now[name] = now.get(name) or before[name]
        changes = differences(before, now)
        changes += [
            f"--{name} is other text"
            for name, digest in expected.get("data", {}).items()
            if saved["data"][name] != digest
        ]
    if changes:
        raise UserError(f"{folder} holds a different run: {'; '.join(changes[:8])}. Choose another --out")
    return saved


def _check_fingerprint(folder: Path, saved: dict[str, Json] | None, current: dict[str, Json]) -> None:
    """Refuse to resume a `train.loop` run as a different experiment."""
    if saved is None:
        log.warning(f"{folder} is from an older lexax, so changes to the step, data or parameters cannot be detected")
        return
    changed = [name for name in _FINGERPRINTED if saved[name] != current[name]]
    if moved := differences(saved["environment"], current["environment"]):
        # Random parameters and traces both depend on the device and on the libraries.
        unchecked = " or ".join(_FINGERPRINTED[name] for name in changed if name != "first_batch")
        if unchecked:
            log.warning(f"Cannot compare {unchecked} with {folder}, since {'; '.join(moved)}. Using the run as it is")
        changed = [name for name in changed if name == "first_batch"]
    if changed:
        raise UserError(
            f"{folder} holds a different run: {' and '.join(map(_FINGERPRINTED.__getitem__, changed))} changed. "
            "Choose another out to start a new run, or open this one with zoo.load_variables"
        )


@contextmanager
def claim(
    folder: Path, config: dict[str, Json], sources: Sequence[str] = ()
) -> Iterator[tuple[dict[str, Json] | None, Checkpoints]]:
    """Lock the folder for this run. Yields its `saved_config` and its checkpoints."""
    # Paths may differ between hosts. Other settings may not.
    defining = {
        key: value
        for key, value in flatten(config).items()
        if not key.endswith((".init", ".encoder", "revision", "fingerprint.first_batch"))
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
                set_aside_unreadable(folder)
        with cluster.together():
            if not (folder / run_folder.CONFIG).exists():
                raise UserError(f"{folder} is not the first host's folder; --out must be shared, as a gs:// path is")
            saved = saved_config(folder, config)
            if len(set(cluster.exchange(saved is None))) > 1:
                raise UserError(f"the hosts find different runs in {folder}; --out must be shared, as a gs:// path is")
            if saved and "fingerprint" in config and cluster.is_first():
                _check_fingerprint(folder, saved.get("fingerprint"), config["fingerprint"])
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
    # The config goes first, so the folder is recognized as a run even if the process dies at once.
    if not (folder / run_folder.CONFIG).exists():
        saved_config(folder, {})
        run_folder.write_config(folder, {})
    return lease

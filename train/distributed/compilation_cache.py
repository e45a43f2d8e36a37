"""Keeping compiled programs from one run to the next, on every host."""

from contextlib import suppress
from pathlib import Path

import jax

from ...data.io.cache import cache_folder
from ...data.io.paths import is_remote, replacing
from . import cluster

_MOST_SHARED = 32  # of the newest entries


def set_up() -> None:
    """Use lexax's cache folder, unless the user has set one."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    # cuDNN's attention on several GPUs puts the address of a callback into the program, and so into its key.
    jax.config.update("jax_remove_custom_partitioning_ptr_from_cache_key", True)


def share() -> None:
    """Send the first host's entries to the others, since JAX writes only there. All hosts must call this."""
    if jax.process_count() == 1:
        return
    name = jax.config.values["jax_compilation_cache_dir"]
    folder = Path(name) if name and not is_remote(name) else None
    entries = sorted(folder.glob("*-cache"), key=lambda entry: -entry.stat().st_mtime) if folder else []
    newest = cluster.exchange([entry.name for entry in entries[:_MOST_SHARED]])[0]
    lacking = [entry for entry in newest if folder and not (folder / entry).exists()]
    for entry in sorted(set().union(*cluster.exchange(lacking))):
        content = cluster.broadcast((folder / entry).read_bytes() if folder and cluster.is_first() else b"")
        if folder and entry in lacking:
            with suppress(OSError), replacing(folder / entry) as place:  # Another process here may be writing it too.
                place.write_bytes(content)

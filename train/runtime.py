"""Setting up the process: messages, the compilation cache, memory, and the devices."""

import functools
import logging
import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from tqdm.auto import tqdm

from ..data.cache import cache_folder
from ..data.errors import UserError
from . import cluster
from .recipes.base import Options


class _BesideProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), file=sys.stderr)


@functools.cache
def set_up() -> None:
    """Send messages to standard error and keep compiled code, unless the user has arranged either."""
    log = logging.getLogger("lexax")
    if not log.handlers:
        log.addHandler(_BesideProgressBar())
        log.setLevel(log.level or logging.INFO)
        log.propagate = False
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def choose_devices(options: Options) -> list[Any]:
    if options.device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    cluster.join(options)
    devices = jax.devices()
    if options.devices and jax.process_count() > 1 and options.devices != len(devices):
        raise UserError(f"--devices {options.devices}: several hosts use all {len(devices)} of theirs")
    if options.device not in (None, devices[0].platform):
        raise UserError(f"--device {options.device}: JAX is running on {devices[0].platform}")
    if (options.devices or 0) > len(devices):
        raise UserError(f"--devices {options.devices}: JAX sees {len(devices)}")
    return devices[: options.devices]


def operand_type(precision: str) -> DTypeLike:
    """`auto` is bfloat16 where the hardware multiplies it natively, since emulating it is slower than float32."""
    if precision != "auto":
        return jnp.dtype(precision)
    device = jax.devices()[0]
    if device.platform == "cpu":
        description = Path("/proc/cpuinfo")
        native = description.exists() and "avx512_bf16" in description.read_text()
    else:
        native = "nvidia" not in device.device_kind.lower() or float(device.compute_capability) >= 8
    return jnp.dtype(jnp.bfloat16 if native else jnp.float32)

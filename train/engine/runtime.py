"""Setting up the process: messages, the compilation cache, memory, and the devices."""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from ...data.errors import UserError
from ..distributed import cluster, compilation_cache
from ..recipes.base import Options
from . import heap, messages


@functools.cache
def set_up() -> None:
    """Send messages to standard error and keep compiled code, unless the user has configured either."""
    messages.set_up()
    compilation_cache.set_up()


def start(options: Options) -> None:
    """Everything that comes before training."""
    set_up()
    # glibc reuses a large buffer only in the main thread, so a CPU's steps run there. JAX reads this when it starts.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    choose_devices(options)
    tune_for_cpu()


def tune_for_cpu() -> None:
    """An accelerator's buffers are not glibc's."""
    if jax.default_backend() == "cpu":
        heap.keep_freed_memory()


def choose_devices(options: Options) -> list[jax.Device]:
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

"""Multi-host runs: joining the cluster, and exchanging values between hosts. With one host, nothing here blocks."""

import inspect
import itertools
import json
import logging
import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ...data.errors import UserError
from ...data.io.workers import Hosts
from ...data.types import Json
from ..recipes.base import Options

_DETECTION = {"tpu": None, "slurm": "slurm"}  # JAX tells Compute Engine from Kubernetes by itself.
_SHUTDOWN_SECONDS, _HEARTBEAT_SECONDS = 30, 60
_LONGEST_WAIT = 12 * 3600 * 1000  # milliseconds, for a host that is alive and still reading its data
_rounds = itertools.count()


def is_first() -> bool:
    return jax.process_index() == 0


def join(options: Options) -> None:
    """Call this before JAX first looks at its devices."""
    if options.cluster and not jax.distributed.is_initialized():
        # JAX would keep SIGTERM to itself. Older versions have no switch, so there the loop replaces its handler.
        if "jax_enable_preemption_service" in jax.config.values:
            jax.config.update("jax_enable_preemption_service", False)
        seconds: dict[str, Json] = {"initialization_timeout": int(options.join_seconds) + 60}
        seconds["heartbeat_timeout_seconds"] = _HEARTBEAT_SECONDS
        if "shutdown_timeout_seconds" in inspect.signature(jax.distributed.initialize).parameters:
            seconds["shutdown_timeout_seconds"] = _SHUTDOWN_SECONDS
        with _deadline(options):
            try:
                jax.distributed.initialize(**_cluster_arguments(options), **seconds)
            except (RuntimeError, ValueError, KeyError) as error:
                raise UserError(f"cannot join --cluster {options.cluster}: {error}") from error
    if jax.process_count() > 1:
        if not jax.distributed.is_initialized():
            raise UserError(f"this is one of {jax.process_count()} hosts; add --cluster tpu on all of them")
        if not is_first():
            logging.getLogger("lexax").setLevel(logging.ERROR)


def leave() -> None:
    """All hosts leave together, since a host aborts if its coordinator disappears."""
    if jax.process_count() > 1:
        jax.distributed.shutdown()


def exchange[Value](value: Value, error: str | None = None) -> list[Value]:
    """Every host's `value`, sent as JSON, once all hosts have called this. One host's `error` is raised on all."""
    if jax.process_count() == 1:
        return [value]
    from orbax.checkpoint import multihost  # Slow to import, and commands on one host never need it.

    # A collective times out in seconds or minutes. The coordinator's barrier can wait for hours.
    multihost.get_barrier_sync_fn()(key=f"lexax/{next(_rounds)}", timeout_ms=_LONGEST_WAIT)
    content = json.dumps([value, error]).encode()
    sizes = multihost_utils.process_allgather(np.int32(len(content))).tolist()
    messages = list(map(json.loads, _allgather(content, sizes)))
    for host, (_, theirs) in enumerate(messages):
        if theirs and not error:
            raise _OtherHostError(f"on host {host}: {theirs}")
    return [value for value, _ in messages]


def hosts() -> Hosts:
    return Hosts(jax.process_index(), jax.process_count(), exchange, gather)


def gather(content: bytes) -> list[bytes]:
    """Every host's `content`."""
    return _allgather(content, exchange(len(content)))


def broadcast(content: bytes) -> bytes:
    """The first host's `content`."""
    size = exchange(len(content))[0]
    return np.asarray(multihost_utils.broadcast_one_to_all(_padded(content, size)), np.uint8)[:size].tobytes()


@contextmanager
def together() -> Iterator[None]:
    """A block that ends on all hosts at once, and fails on all if it fails on one."""
    try:
        yield
    except _OtherHostError:
        raise
    except Exception as error:
        exchange(None, str(error) or type(error).__name__)
        raise
    exchange(None)


@contextmanager
def explaining_lost_hosts() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if jax.process_count() > 1 and re.search("Gloo|NCCL|UNAVAILABLE|Barrier failed", str(error)):
            # On its way out JAX would wait for that host, and then abort.
            _exit(1, f"another host was lost; start all of them again to resume ({str(error)[:200]})")
        raise


def any_host(mesh: Mesh, *flags: bool) -> tuple[bool, ...] | jax.Array:
    """For each flag, whether it is set on any host. This does not block until the result is read."""
    if jax.process_count() == 1:
        return flags
    by_device = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    rows = jax.make_array_from_callback((mesh.size, len(flags)), by_device, lambda _: np.array([flags], np.int32))
    return jax.jit(_column_max, out_shardings=NamedSharding(mesh, PartitionSpec()))(rows)


class _OtherHostError(UserError):
    pass


def _allgather(content: bytes, sizes: list[int]) -> list[bytes]:
    rows = multihost_utils.process_allgather(_padded(content, max(sizes)))
    return [row[:size].tobytes() for row, size in zip(rows, sizes, strict=True)]


def _padded(content: bytes, size: int) -> np.ndarray:
    """Pad to a power of two, since each size costs a compilation."""
    return np.frombuffer(content.ljust(max(1 << size.bit_length(), 4096), b"\0"), np.uint8)


def _column_max(rows: jax.Array) -> jax.Array:
    return rows.max(0)


def _cluster_arguments(options: Options) -> dict[str, Json]:
    if options.cluster in _DETECTION:
        return {"cluster_detection_method": _DETECTION[options.cluster]}
    # By default JAX would ask a cloud's metadata server, and listen on every interface.
    return {
        "coordinator_address": options.cluster,
        "coordinator_bind_address": options.cluster,
        "num_processes": options.hosts,
        "process_id": options.host,
        "cluster_detection_method": "deactivate",
    }


@contextmanager
def _deadline(options: Options) -> Iterator[None]:
    """JAX's wait cannot be interrupted, and ends by aborting the process. This ends it sooner, and says why."""

    message = (
        f"not every host joined --cluster {options.cluster} within {options.join_seconds:g} seconds (--join-seconds). "
        "Start the same command on each, and check that each can reach the first"
    )
    timer = threading.Timer(options.join_seconds, _exit, [2, message])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _exit(status: int, message: str) -> None:
    print(f"lexax: error: {message}", file=sys.stderr, flush=True)
    os._exit(status)

"""Several hosts as one run: joining them, and having them agree. With one host, nothing here waits for anything."""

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
from importlib import import_module
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ...data.errors import UserError
from ...data.io.workers import Hosts
from ..recipes.base import Options

_DETECTION = {"tpu": None, "slurm": "slurm"}  # JAX tells Compute Engine from Kubernetes by itself.
_SECONDS_TO_LEAVE, _SECONDS_OF_SILENCE = 30, 60
_LONGEST_WAIT = 12 * 3600 * 1000  # milliseconds, for a host that is alive and still reading its data
_rounds = itertools.count()


def is_first() -> bool:
    return jax.process_index() == 0


def join(options: Options) -> None:
    """It must come before JAX first looks at its devices."""
    if options.cluster and not jax.distributed.is_initialized():
        # JAX would keep SIGTERM to itself. Older ones have no switch, and do so until the loop takes it back.
        if "jax_enable_preemption_service" in jax.config.values:
            jax.config.update("jax_enable_preemption_service", False)
        seconds: dict[str, Any] = {"initialization_timeout": int(options.join_seconds) + 60}
        seconds["heartbeat_timeout_seconds"] = _SECONDS_OF_SILENCE
        if "shutdown_timeout_seconds" in inspect.signature(jax.distributed.initialize).parameters:
            seconds["shutdown_timeout_seconds"] = _SECONDS_TO_LEAVE
        with _deadline(options):
            try:
                jax.distributed.initialize(**_whereabouts(options), **seconds)
            except (RuntimeError, ValueError, KeyError) as error:
                raise UserError(f"cannot join --cluster {options.cluster}: {error}") from error
    if jax.process_count() > 1:
        if not jax.distributed.is_initialized():
            raise UserError(f"this is one of {jax.process_count()} hosts; add --cluster tpu on all of them")
        if not is_first():
            logging.getLogger("lexax").setLevel(logging.ERROR)


def leave() -> None:
    """Together, since a host whose coordinator vanishes aborts."""
    if jax.process_count() > 1:
        jax.distributed.shutdown()


def exchange(value: Any = None, error: str | None = None) -> list[Any]:
    """Every host's `value`, once all have given theirs. One host's `error` is raised on all."""
    if jax.process_count() == 1:
        return [value]
    # Unlike a collective of the devices, the coordinator's store can wait for hours.
    store, key = import_module("jax._src.distributed").global_state.client, f"lexax/{next(_rounds)}"
    store.key_value_set(f"{key}/{jax.process_index()}", json.dumps([value, error]))
    said = [
        json.loads(store.blocking_key_value_get(f"{key}/{host}", _LONGEST_WAIT)) for host in range(jax.process_count())
    ]
    for host, (_, theirs) in enumerate(said):
        if theirs and not error:
            raise _Elsewhere(f"on host {host}: {theirs}")
    return [value for value, _ in said]


def hosts() -> Hosts:
    return Hosts(jax.process_index(), jax.process_count(), exchange, gather)


def gather(content: bytes) -> list[bytes]:
    """Every host's `content`, through the devices' own links."""
    sizes = exchange(len(content))
    rows = multihost_utils.process_allgather(_padded(content, max(sizes)))
    return [row[:size].tobytes() for row, size in zip(rows, sizes, strict=True)]


def broadcast(content: bytes) -> bytes:
    """The first host's `content`."""
    size = exchange(len(content))[0]
    return np.asarray(multihost_utils.broadcast_one_to_all(_padded(content, size)), np.uint8)[:size].tobytes()


@contextmanager
def together() -> Iterator[None]:
    """A block that ends on all hosts at once, and fails on all if it fails on one."""
    try:
        yield
    except _Elsewhere:
        raise
    except Exception as error:
        exchange(error=str(error) or type(error).__name__)
        raise
    exchange()


@contextmanager
def explaining_losses() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if jax.process_count() > 1 and re.search("Gloo|NCCL|UNAVAILABLE", str(error)):
            # On its way out JAX would wait for that host, and then abort.
            _exit(1, f"another host was lost; start all of them again to resume ({str(error)[:200]})")
        raise


def vote(mesh: Mesh, *flags: bool) -> Any:
    """For each wish, whether any host has it. The result is not waited for until it is read."""
    if jax.process_count() == 1:
        return flags
    by_device = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    ballots = jax.make_array_from_callback((mesh.size, len(flags)), by_device, lambda _: np.array([flags], np.int32))
    return jax.jit(_most, out_shardings=NamedSharding(mesh, PartitionSpec()))(ballots)


class _Elsewhere(UserError):
    pass


def _padded(content: bytes, size: int) -> np.ndarray:
    """To a power of two, since each size costs a compilation."""
    return np.frombuffer(content.ljust(1 << size.bit_length(), b"\0"), np.uint8)


def _most(ballots: jax.Array) -> jax.Array:
    return ballots.max(0)


def _whereabouts(options: Options) -> dict[str, Any]:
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

"""Tokenizing a large text in parallel, on this host's cores and on all hosts of a run."""

import io
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import batched, chain, islice, repeat, zip_longest
from typing import NamedTuple

import numpy as np

from ..ragged import Ragged
from ..types import Json
from .threads import cores, map_ahead

BYTES_PER_PROCESS = 2**22
"""Starting a process is not worth it for less text than this."""
_BLOCKS_PER_ROUND = 16  # from each host

type Encode = Callable[[list[str]], Ragged]


class Hosts(NamedTuple):
    """Every host must make the same calls, in the same order."""

    own: int = 0
    total: int = 1
    exchange: Callable[[Json], list[Json]] = lambda value: [value]
    """Sends a small JSON value, and returns the values of all hosts."""
    gather: Callable[[bytes], list[bytes]] = lambda content: [content]


_ALONE = Hosts()
current_hosts = ContextVar("hosts", default=_ALONE)
_encode: Encode  # in a worker process


@contextmanager
def using_hosts(hosts: Hosts) -> Iterator[None]:
    token = current_hosts.set(hosts)
    try:
        yield
    finally:
        current_hosts.reset(token)


def processes(count: int, threads: bool, initializer: Callable[[], None] | None = None) -> Executor:
    """A process pool. Unlike the standard library's, it does not run the user's script again, and ends when idle.

    In the main process, a tokenizer's threads would wait for the GIL.
    """
    from joblib.externals.loky import ProcessPoolExecutor

    environment = {"TOKENIZERS_PARALLELISM": str(threads).lower()}
    return ProcessPoolExecutor(count, timeout=20, env=environment, initializer=initializer)


def on_all_cores(encode: Encode, blocks: Iterable[list[str]], size: int) -> Iterator[Ragged]:
    """`map`, for blocks of `size` bytes in all."""
    if (count := min(cores(), size // BYTES_PER_PROCESS)) < 2:
        yield from map(encode, blocks)
        return
    with processes(count, threads=False, initializer=partial(_set_encode, encode)) as pool:
        yield from map_ahead(_encode_block, blocks, 2 * count, pool)


def on_all_hosts(encode: Encode, blocks: Iterable[list[str]], size: int, hosts: Hosts) -> Iterator[Ragged]:
    """`map`, where each host encodes its own blocks and receives the others'."""
    own = on_all_cores(encode, islice(blocks, hosts.own, None, hosts.total), size // hosts.total)
    for parts in chain(batched(own, _BLOCKS_PER_ROUND), repeat(())):
        np.savez(packed := io.BytesIO(), *(array for part in parts for array in (part.values, part.offsets)))
        received = [list(np.load(io.BytesIO(content)).values()) for content in hosts.gather(packed.getvalue())]
        if not any(received):
            return
        for turn in zip_longest(*(batched(arrays, 2) for arrays in received)):
            yield from (Ragged(*arrays) for arrays in turn if arrays)


def _set_encode(encode: Encode) -> None:
    global _encode
    _encode = encode


def _encode_block(block: list[str]) -> Ragged:
    return _encode(block)

"""Tuning the allocators of glibc and Python for JAX. Other C libraries are left alone."""

import ctypes
import gc
import mmap
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_GLIBC = platform.libc_ver()[0] == "glibc"
_SLACK, _SMALL = 2**27, 3_500_000_000  # bytes


def keep_freed_memory() -> None:
    """XLA frees its buffers after every CPU step. If glibc hands them back, a fifth of the time goes to page faults."""
    if _GLIBC:
        trim_threshold, mmap_max = -1, -4
        for option, value in (trim_threshold, 2**31 - 1), (mmap_max, 0):
            ctypes.CDLL(None).mallopt(option, value)


@contextmanager
def infrequent_gc() -> Iterator[None]:
    """Importing and tracing make millions of lasting objects, which Python would search for cycles again and again."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and max(usual[0], 50_000))
    try:
        yield
    finally:
        gc.set_threshold(*usual)


class HeapTrimmer:
    """Returns freed memory to the system when a large process grows. Call it after each step.

    A step's one large buffer must be aligned, so it often misses the hole that the last one left, and takes new memory.
    Trimming can cost a fifth of the speed, so a small process skips it.
    """

    def __init__(self, on_cpu: bool) -> None:
        self._active, self._level, self._settling = _GLIBC and on_cpu, 0, False

    def __call__(self) -> None:
        if not self._active:
            return
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
        if self._settling:  # The step after a trim allocates its buffers again.
            self._level, self._settling = resident, False
        elif resident > max(self._level + _SLACK, _SMALL):
            ctypes.CDLL(None).malloc_trim(0)
            self._settling = True

"""Running work in threads."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor


def map_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int = 2, workers: Executor | None = None
) -> Iterator[Result]:
    """`map`, with the next few results computed by `workers`, or in threads. It reads `items` as it goes."""
    with workers or ThreadPoolExecutor(ahead) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def thread_safe_cache[*Args, Result](function: Callable[[*Args], Result], size: int) -> Callable[[*Args], Result]:
    """Like `functools.lru_cache`, but threads that ask for the same missing result wait while one computes it."""
    entries = functools.lru_cache(size)(lambda args: (threading.Lock(), functools.cache(lambda: function(*args))))
    entries_lock = threading.Lock()

    def cached(*args: *Args) -> Result:
        with entries_lock:
            lock, compute = entries(args)
        with lock:
            return compute()

    return cached


def cores() -> int:
    """The number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

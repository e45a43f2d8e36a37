"""Building batches ahead of the device, in order."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor

_AHEAD = 2


def map_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int = _AHEAD, workers: Executor | None = None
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


def cores() -> int:
    """Those that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

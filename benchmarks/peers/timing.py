"""Timing a call, the same way on both sides."""

import time
from collections.abc import Callable
from typing import Any


def best_of(calls: int, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> dict[str, Any]:
    seconds = []
    for _ in range(calls):
        start = time.perf_counter()
        result = function(*arguments, **keywords)
        seconds.append(time.perf_counter() - start)
    return {"seconds": min(seconds), "first": seconds[0], "result": result}

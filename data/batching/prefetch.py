"""Building batches ahead of the device, in order."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, count
from typing import Any

import numpy as np

from ..io.tensorflow import has_tensorflow, import_tensorflow
from ..io.threads import _AHEAD, map_ahead


def prefetch(batch: Callable[[int], dict[str, np.ndarray]], start: int = 0) -> Iterator[dict[str, np.ndarray]]:
    """`batch(start)`, `batch(start + 1)` and so on, through tf.data, or through threads where that is not installed."""
    if not has_tensorflow():
        return map_ahead(batch, count(start))
    first = batch(start)
    types = {name: array.dtype for name, array in first.items()}
    # TensorFlow takes seconds to import, which pass unnoticed while the first step is compiled.
    importing = ThreadPoolExecutor(1).submit(import_tensorflow)
    return chain([first], _through_tf_data(importing, batch, start + 1, types))


def _through_tf_data(
    importing: Future[Any], batch: Callable[[int], dict[str, np.ndarray]], start: int, types: dict[str, Any]
) -> Iterator[dict[str, np.ndarray]]:
    tf, failures = importing.result(), dict[int, Exception]()

    def arrays(step: np.int64) -> list[np.ndarray]:
        try:
            return list(map(batch(int(step)).__getitem__, types))
        except Exception as error:
            failures[int(step)] = error
            raise StopIteration from None  # Of any other, tf.data keeps only a traceback, as text.

    def build(step: Any) -> dict[str, Any]:
        return dict(zip(types, tf.numpy_function(arrays, [step], list(types.values()), stateful=False), strict=True))

    # Autograph would spend a second converting a function that has no control flow.
    build = tf.autograph.experimental.do_not_convert(build)
    steps = tf.data.Dataset.range(start, np.iinfo(np.int64).max)
    # A parallel map already works ahead. `prefetch` would add only an alarm whenever a validation takes a while.
    try:
        yield from steps.map(build, num_parallel_calls=_AHEAD, deterministic=True).as_numpy_iterator()
    except tf.errors.OpError:
        if not failures:
            raise
    if failures:
        raise failures[min(failures)]

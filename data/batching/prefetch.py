"""The input pipeline: batches are built ahead of the device, on several cores, and come out in order."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count

from ..io.tensorflow import has_tensorflow, import_tensorflow
from ..io.threads import cores, map_ahead

MAX_WORKERS = 16  # Each worker keeps one batch in memory.
_RESERVED_CORES = 2  # for the training loop and the device's runtime


def prefetch[Batch](batch: Callable[[int], Batch], start: int = 0, workers: int | None = None) -> Iterator[Batch]:
    """Yield `batch(start)`, `batch(start + 1)` and so on, built ahead by `workers` threads.

    A batch is an array or any nested dict of arrays, and `batch` must be thread-safe. By default, all cores but two
    are used, up to 16. More than two workers run in tf.data, if TensorFlow is installed. Fewer run in plain threads,
    which saves the time and memory of importing it. Batches and errors are the same either way.
    """
    if workers is None:
        workers = min(max(cores() - _RESERVED_CORES, 2), MAX_WORKERS)
    if workers < 1:
        raise ValueError(f"workers must be at least 1, not {workers}")
    if workers > 2 and has_tensorflow():
        return _through_tf_data(batch, start, workers)
    return map_ahead(batch, count(start), workers)


def _through_tf_data[Batch](batch: Callable[[int], Batch], start: int, workers: int) -> Iterator[Batch]:
    # TensorFlow takes seconds to import, so that happens while the caller compiles its first step.
    importing = ThreadPoolExecutor(1).submit(import_tensorflow)
    yield batch(start)
    tf, results = importing.result(), dict[int, Future[Batch]]()

    # Only the step passes through TensorFlow. It would copy the arrays, and turn an exception into text.
    def build(step: int) -> int:
        result = results[int(step)] = Future()
        try:
            result.set_result(batch(int(step)))
        except Exception as error:
            result.set_exception(error)
        return step

    # Autograph would spend a second converting a function that has no control flow.
    build_op = tf.autograph.experimental.do_not_convert(lambda step: tf.numpy_function(build, [step], tf.int64, False))
    options = tf.data.Options()
    options.threading.private_threadpool_size = workers
    # A parallel map already works ahead. `Dataset.prefetch` would only add a warning during each long validation.
    steps = tf.data.Dataset.range(start + 1, sys.maxsize).map(build_op, num_parallel_calls=workers, deterministic=True)
    for step in steps.with_options(options).as_numpy_iterator():
        yield results.pop(int(step)).result()

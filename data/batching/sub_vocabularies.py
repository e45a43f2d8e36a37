"""Parts of the corpus that each use few distinct tokens (Jean et al. 2015), as a pure function of the step."""

from collections.abc import Callable, Sequence

import numpy as np

from ..io.threads import thread_safe_cache
from ..types import Arrays
from .shares import WHOLE, Share


def with_sub_vocabularies(
    batches: Callable[..., Arrays], fields: Sequence[str], size: int, steps_per_epoch: int
) -> Callable[..., Arrays]:
    """Each batch gains `vocabulary`, the distinct tokens in `fields` of its part, and that part's `part_steps`.

    A part is the longest run of 1, 2, 4... steps, starting at a multiple of its length, that has at most `size` tokens.
    The vocabulary is padded with -1. Every row has a copy, so that the batch can be split by rows.
    """

    def find_distinct(steps: int, index: int) -> np.ndarray:
        if steps > 1:
            return np.union1d(distinct(steps // 2, 2 * index), distinct(steps // 2, 2 * index + 1))
        batch = batches(index)
        return np.unique(np.concatenate([batch[field].ravel() for field in fields]))

    distinct = thread_safe_cache(find_distinct, 256)

    def batch_with_part(step: int, share: Share = WHOLE) -> Arrays:
        steps = 1
        while 2 * steps <= min(steps_per_epoch, 64) and len(distinct(2 * steps, step // (2 * steps))) <= size:
            steps *= 2
        tokens, batch = distinct(steps, step // steps), batches(step, share)
        rows = len(batch[fields[0]])
        vocabulary = np.tile(np.pad(tokens, (0, size - len(tokens)), constant_values=-1), (rows, 1))
        return batch | {"vocabulary": vocabulary, "part_steps": np.full(rows, steps, np.int32)}

    return batch_with_part

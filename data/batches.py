"""Batches of token sequences, as a pure function of the seed and the step."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .packing import pack
from .ragged import Ragged, ranges

Batching = Literal["packed", "bucketed", "shuffled"]

# The widths that rows may have. Each one in use costs a compilation.
_WIDTHS = {
    "packed": 2 ** np.arange(4, 31),
    "bucketed": np.append([8, 12, 16, 20, 24], np.outer(2 ** np.arange(26), [32, 48])),
    "shuffled": np.array([2**31]),
}


@dataclass(frozen=True)
class _Bucket:
    """Rows of one shape."""

    rows: Ragged
    """The slots in each row. Every epoch deals the examples to the slots anew."""
    widths: np.ndarray
    batches: int


class Batches:
    """Call it with a step. Each epoch holds every example once.

    A batch maps each field to its tokens, and `FIELD_segments` to the place of each token's example in its row, from 1.
    Both are 0 at padding.

    Args:
        sequences: The fields of the examples, such as `source` and `target`.
        tokens: The size of a batch in its widest field, padding included.
        batching: `packed` puts several examples in a row. `bucketed` gives each its own row, among others of similar
            length. `shuffled` does so at one width, that of the longest.
        examples: The indices to use, if not all.
        row_multiple: Empty rows are added up to a multiple of this, so that a batch divides among devices.
        narrowest: No packed row is narrower than this, rounded down to a power of two.
        values: Arrays with an entry for each example. A batch has it at each token of the example's last field.
    """

    def __init__(
        self,
        sequences: Mapping[str, Ragged],
        tokens: int,
        batching: Batching = "packed",
        *,
        seed: int = 0,
        examples: np.ndarray | None = None,
        row_multiple: int = 1,
        narrowest: int = 64,
        values: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self._values = values or {}
        self._sequences, self._seed, self._row_multiple = sequences, seed, row_multiple
        lengths = np.stack([field.lengths for field in sequences.values()], axis=1)
        self._examples = np.arange(len(lengths)) if examples is None else examples
        lengths = lengths[self._examples]
        self._buckets = list(_lay_out(lengths, tokens, batching, narrowest))
        # Examples with equal lengths can trade slots, so one packing serves every epoch.
        self._kinds = np.ravel_multi_index(tuple(lengths.T), tuple(lengths.max(0) + 1))
        self._plan = functools.lru_cache(2)(self._plan_epoch)
        self.steps_per_epoch = sum(bucket.batches for bucket in self._buckets)

    def __call__(self, step: int) -> dict[str, np.ndarray]:
        epoch, position = divmod(step, self.steps_per_epoch)
        example_in_slot, batches = self._plan(epoch)
        bucket, chosen = batches[position]
        rows = bucket.rows.select(chosen)
        height = _round_up(-(-len(bucket.rows) // bucket.batches), self._row_multiple)
        row = np.repeat(np.arange(len(rows)), rows.lengths)
        first_in_row = rows.offsets[row]

        batch: dict[str, np.ndarray] = {}
        for (name, field), width in zip(self._sequences.items(), bucket.widths, strict=True):
            examples = field.select(example_in_slot[rows.values])
            places = ranges(row * width + examples.offsets[:-1] - examples.offsets[first_in_row], examples.lengths)
            tokens = np.zeros((height, width, *field.values.shape[1:]), np.int32)
            segments = np.zeros((height, width), np.int32)
            tokens[np.divmod(places, width)] = examples.values
            segments.put(places, np.repeat(np.arange(len(row)) - first_in_row + 1, examples.lengths))
            batch |= {name: tokens, f"{name}_segments": segments}
        for name, values in self._values.items():
            batch[name] = np.zeros((height, width), np.float32 if values.dtype.kind == "f" else np.int32)
            batch[name].put(places, np.repeat(values[example_in_slot[rows.values]], examples.lengths))
        return batch

    def epoch(self) -> list[dict[str, np.ndarray]]:
        return [self(step) for step in range(self.steps_per_epoch)]

    def _plan_epoch(self, epoch: int) -> tuple[np.ndarray, list[tuple[_Bucket, np.ndarray]]]:
        random = np.random.default_rng([self._seed, epoch])
        shuffled = random.permutation(len(self._kinds))
        example_in_slot = np.empty_like(self._examples)
        dealt = shuffled[np.argsort(self._kinds[shuffled], kind="stable")]
        example_in_slot[np.argsort(self._kinds, kind="stable")] = self._examples[dealt]
        batches = [
            (bucket, rows)
            for bucket in self._buckets
            for rows in np.array_split(random.permutation(len(bucket.rows)), bucket.batches)
        ]
        return example_in_slot, [batches[index] for index in random.permutation(len(batches))]


def _lay_out(lengths: np.ndarray, tokens: int, batching: Batching, narrowest: int) -> Iterator[_Bucket]:
    allowed = _WIDTHS[batching]
    bounds = np.append(0, allowed[2 * allowed > narrowest] if batching == "packed" else allowed)
    longest = lengths.max(1)
    waiting = np.argsort(-longest, kind="stable")
    while len(waiting):
        index = max(1, np.searchsorted(bounds, longest[waiting[0]]))
        narrower, width = bounds[index - 1 : index + 1]
        # A few long examples take the next longest along, so that they do not make a step nearly by themselves.
        room = longest[waiting] if batching == "packed" else np.full(len(waiting), width)
        count = max(np.count_nonzero(longest[waiting] > narrower), np.searchsorted(room.cumsum(), tokens * 0.8), 1)
        slots, waiting = waiting[:count], waiting[count:]

        widths = _round_up(np.maximum(lengths[slots].max(0), 1), 4 if batching == "bucketed" else 8)
        if batching == "packed":
            # Widths in proportion to the fields' totals let all fields fill up together.
            totals = lengths[slots].sum(0)
            widths = np.maximum(widths, _round_up(width * totals // max(totals.max(), 1), 8))
            row = pack(lengths[slots], widths)
        else:
            row = np.arange(len(slots))
        rows = Ragged(slots[np.argsort(row, kind="stable")], np.append(0, np.bincount(row).cumsum()))
        yield _Bucket(rows, widths, batches=-(-len(rows) // max(1, tokens // int(widths.max()))))


def _round_up(value: np.ndarray | int, multiple: int) -> np.ndarray:
    return -(-np.asarray(value) // multiple) * multiple

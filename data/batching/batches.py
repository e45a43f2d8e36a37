"""Batches of token sequences, as a pure function of the seed and the step."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ..io.cache import cache_folder
from ..io.threads import thread_safe_cache
from ..ragged import Ragged, ranges
from ..types import Arrays
from .packing import pack
from .shares import WHOLE, Share

Batching = Literal["packed", "bucketed", "shuffled"]
type _Groups = Iterator[tuple[np.ndarray, np.ndarray]]
"""For each shape of row, its examples and its fields' widths."""

_MAX_PLANNED = 2**18  # examples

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
    """The slots in each row. Each epoch assigns the examples to the slots again."""
    widths: np.ndarray
    batches: int
    height: int


class Batches:
    """Call it with a step. Each epoch holds every example once.

    A batch maps each field to its tokens, and `FIELD_segments` to each token's example number in its row, from 1.
    Both are 0 at padding.

    Args:
        sequences: The fields of the examples, such as `source` and `target`.
        tokens: The size of a batch in its widest field, padding included.
        batching: `packed` puts several examples in a row. `bucketed` gives each its own row, among others of similar
            length. `shuffled` does so at one width, that of the longest.
        examples: The indices to use, if not all.
        row_multiple: Empty rows are added up to a multiple of this, so that a batch divides among devices.
        narrowest: No packed row is narrower than this, rounded down to a power of two.
        shapes: For packed rows, the fields' widths in each kind of row, from the narrowest to the widest.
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
        shapes: Sequence[np.ndarray] = (),
        values: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self._sequences, self._values, self._seed, self._row_multiple = sequences, values or {}, seed, row_multiple
        self._examples = np.arange(len(next(iter(sequences.values())))) if examples is None else examples
        # A large corpus is planned in parts, each an even sample of it. Only the parts in use are in memory.
        self._parts = -(-len(self._examples) // _MAX_PLANNED)
        self._layouts: list[list[_Bucket]] = []
        for part in range(self._parts):
            lengths, full = self._lengths(part), self._parts > 1
            if shapes:
                groups = _by_shape(lengths, tokens, shapes)
            else:
                groups = _by_length(lengths, tokens, batching, narrowest, full)
            buckets = [_bucket(lengths, slots, widths, tokens, batching, full) for slots, widths in groups]
            self._layouts.append(_on_disk(buckets) if full else buckets)
        self._starts = np.cumsum([0, *(sum(bucket.batches for bucket in buckets) for buckets in self._layouts)])
        self._plan = thread_safe_cache(self._plan_part, 2)
        self.steps_per_epoch = int(self._starts[-1])

    def __call__(self, step: int, share: Share = WHOLE) -> Arrays:
        epoch, position = divmod(step, self.steps_per_epoch)
        part = int(np.searchsorted(self._starts, position, "right")) - 1
        example_in_slot, batches = self._plan(epoch, part)
        bucket, chosen = batches[position - self._starts[part]]
        own = share.rows(int(_round_up(bucket.height, self._row_multiple)))
        rows, height = bucket.rows.select(chosen[own[own < len(chosen)]]), len(own)
        row = np.repeat(np.arange(len(rows)), rows.lengths)
        first_in_row = rows.offsets[row]

        batch: Arrays = {}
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

    def epoch(self) -> list[Arrays]:
        return [self(step) for step in range(self.steps_per_epoch)]

    def _lengths(self, part: int) -> np.ndarray:
        examples = self._examples[part :: self._parts]
        offsets = [field.offsets for field in self._sequences.values()]
        return np.stack([each[examples + 1] - each[examples] for each in offsets], 1)

    def _plan_part(self, epoch: int, part: int) -> tuple[np.ndarray, list[tuple[_Bucket, np.ndarray]]]:
        random = np.random.default_rng([self._seed, epoch, part] if part else [self._seed, epoch])
        # Examples with equal lengths can trade slots, so one packing serves every epoch.
        lengths, examples = self._lengths(part), self._examples[part :: self._parts]
        kinds = np.ravel_multi_index(tuple(lengths.T), tuple(lengths.max(0) + 1))
        shuffled, example_in_slot = random.permutation(len(kinds)), np.empty_like(examples)
        by_kind = shuffled[np.argsort(kinds[shuffled], kind="stable")]
        example_in_slot[np.argsort(kinds, kind="stable")] = examples[by_kind]
        batches = [
            (bucket, rows)
            for bucket in self._layouts[part]
            for rows in np.array_split(random.permutation(len(bucket.rows)), bucket.batches)
        ]
        return example_in_slot, [batches[index] for index in random.permutation(len(batches))]


def packing_width(lengths: np.ndarray, tokens: int) -> int:
    """About four examples share a row: narrower rows pack badly, and in wider ones attention costs more."""
    return min(4 * int(lengths.mean()), tokens // 4, 512)


def packed_shapes(lengths: np.ndarray, tokens: int) -> list[np.ndarray]:
    """`shapes` for these (examples, fields). A few long summaries then do not widen every row of the decoder."""
    totals, usual, longest = lengths.sum(0), np.quantile(lengths, 0.99, 0, method="higher"), lengths.max(0)
    main, allowed = totals.argmax(), _WIDTHS["packed"]
    width = allowed[(allowed >= usual[main]) & (2 * allowed > packing_width(lengths[:, main], tokens))][0]
    usual = _round_up(np.maximum(usual, width * totals // totals[main]), 8)
    widest = np.maximum(usual, _round_up(longest, 8))
    # A second shape costs a compilation, which a short run or a small saving would not repay.
    return [usual, widest] if totals[main] > 50 * tokens and widest.sum() > 1.1 * usual.sum() else [widest]


def _by_shape(lengths: np.ndarray, tokens: int, shapes: Sequence[np.ndarray]) -> _Groups:
    holds = (lengths[:, None] <= np.array(shapes)).all(-1)
    if not holds[:, -1].all():
        raise ValueError(f"the last shape must hold every example, and the longest have {lengths.max(0)} tokens")
    first = holds.argmax(1)
    waiting = np.argsort(-first, kind="stable")
    while len(waiting):
        index = first[waiting[0]]
        count = _filled(np.count_nonzero(first[waiting] == index), lengths[waiting].max(1), tokens)
        yield waiting[:count], shapes[index]
        waiting = waiting[count:]


def _by_length(lengths: np.ndarray, tokens: int, batching: Batching, narrowest: int, full: bool) -> _Groups:
    """The shapes fit the examples closely. With `full`, every part of a corpus gets the same few shapes."""
    allowed = _WIDTHS[batching]
    bounds = np.append(0, allowed[2 * allowed > narrowest] if batching == "packed" else allowed)
    longest = lengths.max(1)
    waiting = np.argsort(-longest, kind="stable")
    while len(waiting):
        index = max(1, np.searchsorted(bounds, longest[waiting[0]]))
        narrower, width = bounds[index - 1 : index + 1]
        room = longest[waiting] if batching == "packed" else np.full(len(waiting), width)
        count = _filled(np.count_nonzero(longest[waiting] > narrower), room, tokens)
        slots, waiting = waiting[:count], waiting[count:]

        widths = _round_up(np.maximum(lengths[slots].max(0), 1), 4 if batching == "bucketed" else 8)
        if full and batching != "shuffled":
            widths = np.full_like(widths, width)
        if batching == "packed":
            # Widths in proportion to the fields' totals let all fields fill up together.
            totals = lengths[slots].sum(0)
            widths = np.maximum(widths, _round_up(width * totals // max(totals.max(), 1), 8))
        yield slots, widths


def _filled(count: int | np.integer, room: np.ndarray, tokens: int) -> int:
    """If few examples need rows this wide, shorter ones join them, so that their batch is not nearly empty."""
    return max(int(count), int(np.searchsorted(room.cumsum(), tokens * 0.8)), 1)


def _bucket(
    lengths: np.ndarray, slots: np.ndarray, widths: np.ndarray, tokens: int, batching: Batching, full: bool
) -> _Bucket:
    row = pack(lengths[slots], widths) if batching == "packed" else np.arange(len(slots))
    rows = Ragged(slots[np.argsort(row, kind="stable")], np.append(0, np.bincount(row).cumsum()))
    batches = -(-len(rows) // (height := max(1, tokens // int(widths.max()))))
    return _Bucket(rows, widths, batches, height if full else -(-len(rows) // batches))


def _on_disk(buckets: list[_Bucket]) -> list[_Bucket]:
    arrays = [array for bucket in buckets for array in (bucket.rows.values, bucket.rows.offsets)]
    with tempfile.TemporaryFile(dir=cache_folder("data")) as file:
        mapped = np.memmap(file, np.int32, "w+", shape=sum(map(len, arrays)))
    mapped[:] = np.concatenate(arrays)
    pieces = iter(np.split(np.asarray(mapped), np.cumsum(list(map(len, arrays)))))
    return [replace(bucket, rows=Ragged(next(pieces), next(pieces))) for bucket in buckets]


def _round_up(value: np.ndarray | int, multiple: int) -> np.ndarray:
    return -(-np.asarray(value) // multiple) * multiple

"""Batches of token sequences, as a pure function of the seed and the step."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..io.cache import cache_folder
from ..io.threads import thread_safe_cache
from ..ragged import Ragged
from ..types import Arrays
from .packing import pack, place_in_rows
from .shapes import Batching, by_length, by_shape, packed_shapes, round_up
from .shares import WHOLE, Share

_MAX_PLANNED = 2**18  # examples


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
        few_shapes: Packed rows get one or two shapes that suit the data, and not one for each power of two.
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
        few_shapes: bool = False,
        values: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self._sequences, self._values, self._seed, self._row_multiple = sequences, values or {}, seed, row_multiple
        self._examples = np.arange(len(next(iter(sequences.values())))) if examples is None else examples
        # A large corpus is planned in parts, each an even sample of it. Only the parts in use are in memory.
        self._parts = -(-len(self._examples) // _MAX_PLANNED)
        self._layouts: list[list[_Bucket]] = []
        shapes = packed_shapes(self._lengths(self._examples), tokens) if few_shapes and batching == "packed" else None
        for part in range(self._parts):
            lengths, full = self._lengths(self._examples[part :: self._parts]), self._parts > 1
            groups = (
                by_shape(lengths, tokens, shapes) if shapes else by_length(lengths, tokens, batching, narrowest, full)
            )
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
        own = share.rows(int(round_up(bucket.height, self._row_multiple)))
        rows, height = bucket.rows.select(chosen[own[own < len(chosen)]]), len(own)
        row = np.repeat(np.arange(len(rows)), rows.lengths)

        batch: Arrays = {}
        for (name, field), width in zip(self._sequences.items(), bucket.widths, strict=True):
            examples = field.select(example_in_slot[rows.values])
            places, numbers = place_in_rows(examples, row, width)
            tokens = np.zeros((height, width, *field.values.shape[1:]), np.int32)
            segments = np.zeros((height, width), np.int32)
            tokens[np.divmod(places, width)] = examples.values
            segments.put(places, numbers)
            batch |= {name: tokens, f"{name}_segments": segments}
        for name, values in self._values.items():
            batch[name] = np.zeros(
                (height, width, *values.shape[1:]), np.float32 if values.dtype.kind == "f" else np.int32
            )
            batch[name][np.divmod(places, width)] = np.repeat(values[example_in_slot[rows.values]], examples.lengths, 0)
        return batch

    def epoch(self) -> list[Arrays]:
        return [self(step) for step in range(self.steps_per_epoch)]

    def _lengths(self, examples: np.ndarray) -> np.ndarray:
        offsets = [field.offsets for field in self._sequences.values()]
        return np.stack([each[examples + 1] - each[examples] for each in offsets], 1)

    def _plan_part(self, epoch: int, part: int) -> tuple[np.ndarray, list[tuple[_Bucket, np.ndarray]]]:
        random = np.random.default_rng([self._seed, epoch, part] if part else [self._seed, epoch])
        # Examples with equal lengths can trade slots, so one packing serves every epoch.
        lengths = self._lengths(examples := self._examples[part :: self._parts])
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

"""What the training loop runs: a state, a step that advances it, and the batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Int, PyTree

from ...data.batching.prefetch import prefetch
from ...data.batching.shares import Share
from ...data.io.threads import cores
from ...data.types import Json

type Batch = PyTree
type Variables = dict[str, PyTree]
"""Flax variables, by collection: `params`, `batch_stats` and so on."""
type Metrics = dict[str, Array]

BASE = "base"
"""The collection that holds a job's `base`."""


class Base(NamedTuple):
    """Frozen weights that are kept elsewhere. They go straight to the devices, and no checkpoint holds them."""

    params: PyTree
    types: PyTree
    """Abstract arrays that say how the devices hold them."""


class State(struct.PyTreeNode):
    params: PyTree
    collections: Variables = struct.field(default_factory=dict)
    """The module's other variables, such as batch statistics and frozen parameters. No optimizer touches them."""
    optimizer: PyTree = None
    average: PyTree = None
    """A running mean of `params`, if one is kept."""
    step: Int[Array, ""] = struct.field(default_factory=lambda: jnp.int32(0))
    """Steps taken so far. The loop counts them."""
    total_steps: Int[Array, ""] = struct.field(default_factory=lambda: jnp.int32(1))
    """The run's length, for schedules. As an array, it can change without a new compilation."""

    @property
    def variables(self) -> Variables:
        """The model to evaluate and to use."""
        return {"params": self.params if self.average is None else self.average, **self.collections}

    def without_base(self) -> Self:
        return self.replace(collections={name: tree for name, tree in self.collections.items() if name != BASE})


type Init = Callable[..., State]
"""`(key) -> state`, or `(key, pretrained) -> state` for a job that has pretrained arrays."""
type Step = Callable[..., tuple[State, Metrics]]
"""`(state, batch, key) -> (state, metrics)`. The metrics hold `loss`, and the `count` of the job's units."""


class Calibrated(NamedTuple):
    """Validation metrics, with something that was fitted to the validation data. The checkpoint keeps it."""

    metrics: dict[str, float]
    calibration: dict[str, Json]


@dataclass(frozen=True)
class Stream:
    """Batches that can only be read in order."""

    read: Callable[[int, Share], Iterator[Batch]]
    """A host's share of the batches, from a given step on."""


@dataclass(frozen=True)
class Job:
    init: Init
    step: Step
    batch: Callable[[int, Share], Batch] | Stream
    """A pure function from the step to a host's share of that batch. Several threads call it, ahead of the device."""
    pretrained: PyTree = None
    """Host arrays for a new run. They are sharded like parameters with the same paths, and passed to `init`.

    As arguments of the jitted `init` they are not compiled in, and XLA drops the random values that they replace.
    `dense_init` takes Flax variables, whole or in part, such as `{"params": {"encoder": ...}}`.
    """
    base: Base | None = None
    warm_start: Callable[[PyTree], PyTree] | None = None
    """Changes a new run's parameters on the host, after `init`. Use it only if the result depends on fresh weights."""
    unit: str = "examples"
    steps_per_epoch: int | None = None
    default_steps: int | None = None
    """The length of a run with no budget. With None, it runs until the batches end."""
    split_batches: bool = True
    """Whether each batch is split over devices by its first axis. If not, the state is word tables."""
    pads_rows: bool = False
    """Whether rows of zeros have no weight, so that a batch may be split into any number of microbatches."""
    validate: Callable[[Variables], dict[str, float] | Calibrated] | None = None
    """From the model's variables to validation metrics."""
    score: Callable[[dict[str, float]], float] = lambda metrics: -metrics["loss"]
    """From those metrics to the number that picks the best checkpoint. Higher is better."""
    config: dict[str, Json] = field(default_factory=dict)
    """Entries for config.json. A run resumes only if `settings` and `data` are unchanged."""
    files: dict[str, str] = field(default_factory=dict)
    """Other files for the run folder, by name."""
    sources: Sequence[str] = ()
    """The user's files. The run folder quotes them, so its permissions are no wider than theirs."""

    def batches(self, start: int, share: Share) -> Iterator[Batch]:
        """A host's share of the batches from step `start` on, built ahead on the cores that XLA leaves free."""
        if isinstance(batch := self.batch, Stream):
            return batch.read(start, share)
        # On an accelerator, prefetch's default takes nearly all cores.
        workers = max(2, cores() // 8) if jax.default_backend() == "cpu" else None
        return prefetch(lambda step: batch(step, share), start, workers)

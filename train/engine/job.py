"""What the loop runs: a state, a step that advances it, and the batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from ...data.batching.shares import Share

type Batch = PyTree
Metrics = dict[str, Array]


class State(struct.PyTreeNode):
    params: PyTree
    collections: dict[str, PyTree] = struct.field(default_factory=dict)
    """The module's other variables, such as batch statistics and frozen parameters. No optimizer touches them."""
    optimizer: PyTree = None
    average: PyTree = None
    """A running mean of `params`, if one is kept."""
    step: Int[Array, ""] = struct.field(default_factory=lambda: jnp.int32(0))
    """Steps taken so far. The loop counts them."""
    total_steps: Int[Array, ""] = struct.field(default_factory=lambda: jnp.int32(1))
    """The run's length, for schedules. As an array, it can change without a new compilation."""

    @property
    def variables(self) -> dict[str, PyTree]:
        """The model to evaluate and to use."""
        return {"params": self.params if self.average is None else self.average, **self.collections}


Step = Callable[..., tuple[State, Metrics]]
"""`(state, batch, key) -> (state, metrics)`. The metrics hold `loss`, and the `count` of the job's units."""


@dataclass(frozen=True)
class Job:
    init: Callable[[PRNGKeyArray], State]
    step: Step
    batches: Callable[[int, Share], Iterator[Batch]]
    """A host's share of the batches, from a given step on."""
    warm_start: Callable[[PyTree], PyTree] | None = None
    """Puts trained weights into a new run's parameters. It runs outside jit, which would compile them in."""
    unit: str = "examples"
    steps_per_epoch: int | None = None
    default_steps: int | None = None
    """The length of a run with no budget. None goes on until the batches end."""
    split_batches: bool = True
    """Whether devices share out each batch by its first axis. If not, each gets it whole, and the state is tables."""
    pads_rows: bool = False
    """Whether rows of zeros weigh nothing, so that a batch that is too large may be cut into any number of pieces."""
    validate: Callable[[dict[str, PyTree]], dict[str, float]] | None = None
    """From the model's variables to figures."""
    score: Callable[[dict[str, float]], float] = lambda figures: -figures["loss"]
    """From those figures to the one that picks the best checkpoint. Higher is better."""
    config: dict[str, Any] = field(default_factory=dict)
    """Entries for config.json. A run resumes only if `settings` and `data` are as they were."""
    files: dict[str, str] = field(default_factory=dict)
    """Other files for the run folder, by name."""
    sources: Sequence[str] = ()
    """The user's files. The run folder quotes them, so it is no more readable than they are."""

"""Data parallelism: every device holds the state, and takes its share of each batch's rows."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from ..data.errors import UserError
from .job import Batch, Job, Metrics, State


class ShardedJob:
    """A job's `init` and `step`, compiled for some devices."""

    def __init__(self, job: Job, devices: Sequence[Any], seed: int, accumulate: int) -> None:
        self.devices = devices if job.split_batches else devices[:1]
        self._job, self._accumulate = job, accumulate
        self._mesh = Mesh(np.array(self.devices), ("data",), axis_types=(AxisType.Auto,))
        self.replicated = NamedSharding(self._mesh, PartitionSpec())
        self._by_row = NamedSharding(self._mesh, PartitionSpec("data")) if job.split_batches else self.replicated

        def step(state: State, batch: Batch, key: jax.Array) -> tuple[State, Metrics]:
            state, metrics = job.step(state, batch, jax.random.fold_in(key, state.step))
            return state.replace(step=state.step + 1), metrics

        # XLA stops at 256-bit vectors unless asked.
        options = {"xla_cpu_prefer_vector_width": 512} if devices[0].platform == "cpu" else None
        self._step = jax.jit(step, donate_argnums=0, out_shardings=self.replicated, compiler_options=options)
        self._init = jax.jit(job.init, out_shardings=self.replicated)
        self._init_key, self._step_key = jax.device_put(tuple(jax.random.split(jax.random.key(seed))), self.replicated)

    def init(self) -> State:
        with jax.set_mesh(self._mesh):
            state = self._init(self._init_key)
        if self._job.warm_start is None:
            return state
        params = self._job.warm_start(state.params)
        trained = {name: params for name in ("params", "average") if getattr(state, name) is not None}
        if "frozen" in state.collections:
            trained["collections"] = state.collections | {"frozen": self._job.warm_start(state.collections["frozen"])}
        # Each gets buffers of its own, since the step donates them.
        return state.replace(
            **{name: jax.device_put(jax.tree.map(np.array, tree), self.replicated) for name, tree in trained.items()}
        )

    def abstract_state(self) -> State:
        with jax.set_mesh(self._mesh):
            shapes = self._init.eval_shape(self._init_key)
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self.replicated), shapes)

    def with_total_steps(self, state: State, total_steps: int) -> State:
        return state.replace(total_steps=jax.device_put(np.int32(total_steps), self.replicated))

    def step(self, state: State, batch: Batch) -> tuple[State, Metrics]:
        """`state` is donated."""
        if self._job.split_batches:
            self._check_rows(batch)
        with jax.set_mesh(self._mesh):
            return self._step(state, jax.device_put(batch, self._by_row), self._step_key)

    def variables(self, state: State) -> dict[str, Any]:
        """The model on one device, as evaluation wants it."""
        return jax.device_put(state.variables, self.devices[0])

    def _check_rows(self, batch: Batch) -> None:
        for array in jax.tree.leaves(batch):
            if not np.ndim(array):
                raise UserError("every array in a batch must lead with the batch axis, but one is a scalar")
            if len(array) % (len(self.devices) * self._accumulate):
                raise UserError(
                    f"a batch of {len(array)} rows does not divide among {len(self.devices)} devices "
                    f"with accumulate={self._accumulate}"
                )

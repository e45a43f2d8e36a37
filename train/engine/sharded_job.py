"""A job's `init` and `step`, compiled for a mesh of devices."""

import logging
import math
from contextlib import nullcontext

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from ...data.batching.shares import WHOLE
from ...data.errors import UserError
from ...zoo.kernels.devices import ROW_AXES, row_parts
from ...zoo.pipelines.meshes import check_fit, make_mesh, network_shardings
from ...zoo.pipelines.placement import device_memory, put, to_host
from ...zoo.pipelines.weights import abstract, put_params
from ..distributed import meshes
from ..recipes.base import DenseOptions, Options
from . import memory, runtime
from .job import BASE, Batch, Job, Metrics, State, Variables
from .remat import rematerialized_layers
from .vectors.lanes import LaneStep

log = logging.getLogger("lexax")

_CPU_DENSE: dict[str, object] = {"xla_cpu_prefer_vector_width": 512}  # XLA stops at 256 bits unless asked.
# A sparse update's arrays fit in one core's cache, and handing half of them to another core costs more than it saves.
_CPU_SPARSE = _CPU_DENSE | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
# XLA joins products that share an operand. That saves launches, but for large ones it costs more in copies.
_GPU: dict[str, object] = {"xla_gpu_dot_merger_threshold_mb": 40}
_CPU_ONCE = {"xla_backend_optimization_level": 0}


class ShardedJob:
    def __init__(self, job: Job, options: Options) -> None:
        dense = options if isinstance(options, DenseOptions) else DenseOptions()
        devices = runtime.choose_devices(options)
        # Sparse updates are too small to gain from several devices, so they use one unless the user asks.
        if not (job.split_batches or options.mesh or options.devices or jax.process_count() > 1):
            devices = devices[:1]
        self.mesh = mesh = make_mesh(options.mesh, devices)
        self.share = meshes.own_share(mesh) if job.split_batches else WHOLE
        self._job, self._accumulate = job, dense.accumulate
        self._microbatches: dict[tuple[tuple[int, ...], ...], int] = {}
        self._replicated = NamedSharding(mesh, PartitionSpec())
        self._by_row = NamedSharding(mesh, PartitionSpec(ROW_AXES)) if job.split_batches else self._replicated
        keys = jax.random.key_data(jax.random.split(jax.random.key(options.seed)))
        self._init_key, self._step_key = (
            jax.random.wrap_key_data(put(key, self._replicated)) for key in np.asarray(keys)
        )

        self._pretrained = () if job.pretrained is None else (job.pretrained,)
        self._sharding_rule = network_shardings if job.split_batches else meshes.table_shardings
        with jax.set_mesh(mesh):
            self._shapes = jax.eval_shape(init := jax.jit(job.init), self._init_key, *abstract(self._pretrained))
        if job.base:
            self._shapes = self._shapes.replace(collections=self._shapes.collections | {BASE: job.base.types})
        if job.split_batches:
            check_fit(self._shapes.variables, mesh)
        self._shardings = self._sharding_rule(self._shapes, mesh)

        def step(state: State, batch: Batch, key: jax.Array, microbatches: int) -> tuple[State, Metrics]:
            key = jax.random.fold_in(key, state.step)
            with rematerialized_layers() if dense.remat else nullcontext():
                state, metrics = job.step(state, batch, key, *[microbatches] * (microbatches > 1))
            return state.replace(step=state.step + 1), metrics

        on_cpu = devices[0].platform == "cpu"
        tuning = {"cpu": _CPU_DENSE if job.split_batches else _CPU_SPARSE, "gpu": _GPU}.get(devices[0].platform)
        inputs, outputs = (self._shardings, self._by_row, self._replicated), (self._shardings, self._replicated)
        self._step = jax.jit(
            step,
            static_argnums=3,
            donate_argnums=0,
            in_shardings=inputs,
            out_shardings=outputs,
            compiler_options=tuning,
        )
        one_cpu = on_cpu and mesh.size == 1
        self._threaded = job.step.in_threads(_CPU_SPARSE) if one_cpu and isinstance(job.step, LaneStep) else None
        fresh = self._shardings.without_base()
        self._init = jax.jit(init, out_shardings=fresh, compiler_options=_CPU_ONCE if on_cpu else None)

    def init(self) -> State:
        pretrained = jax.tree.map(put, self._pretrained, self._sharding_rule(self._pretrained, self.mesh))
        with jax.set_mesh(self.mesh):
            state = self._init(self._init_key, *pretrained)
        state = self.with_base(state)
        if (warm_start := self._job.warm_start) is None:
            return state
        params = warm_start(to_host(state.params))
        trained = {name: params for name in ("params", "average") if getattr(state, name) is not None}
        if "frozen" in state.collections:
            collections = to_host(state.collections)
            trained["collections"] = collections | {"frozen": warm_start(collections["frozen"])}
        return state.replace(
            **{name: jax.tree.map(put, tree, getattr(self._shardings, name)) for name, tree in trained.items()}
        )

    def with_base(self, state: State) -> State:
        if (base := self._job.base) is None:
            return state
        return state.replace(collections=state.collections | {BASE: put_params(base.params, self.mesh, base.types)})

    def abstract_state(self) -> State:
        return jax.tree.map(
            lambda leaf, sharding: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
            self._shapes,
            self._shardings,
        )

    def with_total_steps(self, state: State, total_steps: int) -> State:
        return state.replace(total_steps=put(np.int32(total_steps), self._replicated))

    def step(self, state: State, batch: Batch) -> tuple[State, Metrics]:
        """`batch` is this host's share. `state` is donated."""
        if self._threaded:
            state, metrics = self._threaded(state, batch)
            return state.replace(step=state.step + 1), metrics
        microbatches = self.microbatches(batch)
        if self._by_row.is_fully_addressable:
            # The step takes NumPy arrays faster as they are. Others may be on some device already.
            batch = jax.tree.map(lambda x: x if isinstance(x, np.ndarray) else jax.device_put(x, self._by_row), batch)
        else:
            batch = jax.tree.map(
                lambda own: jax.make_array_from_process_local_data(self._by_row, np.asarray(own), self._shape(own)),
                batch,
            )
        with jax.set_mesh(self.mesh):
            return self._step(state, batch, self._step_key, microbatches)

    def traced(self, batch: Batch) -> jax.stages.Traced:
        """The step for batches of this shape, with no state allocated."""
        return self._trace(batch, self.microbatches(batch))

    def microbatches(self, batch: Batch) -> int:
        """The number of microbatches for a batch of this shape: `accumulate`, or else the fewest that fit."""
        if (shapes := tuple(map(np.shape, jax.tree.leaves(batch)))) not in self._microbatches:
            self._check_rows(batch)
            microbatches = self._accumulate or 1
            if self._job.pads_rows and not self._accumulate:
                rows, limit = self._shape(jax.tree.leaves(batch)[0])[0], device_memory()
                whole = self._trace(batch, 1).jaxpr.jaxpr
                # A base has no gradients and no copies, so it only takes its own room.
                trained = _device_bytes(self.abstract_state().without_base())
                room = limit - (self.state_bytes() - trained)
                microbatches = memory.microbatches_to_fit(whole, trained, row_parts(self.mesh), rows, room)
                if microbatches > max(self._microbatches.values(), default=1):
                    log.info(f"Chose --accumulate {microbatches}, for a step to fit in {limit / 1e9:.0f} GB per device")
            self._microbatches[shapes] = microbatches
        return self._microbatches[shapes]

    def state_bytes(self) -> int:
        """The size of the state on one device."""
        return _device_bytes(self.abstract_state())

    def variables(self, state: State) -> Variables:
        """The variables for evaluation, sharded by `tensor` only. A base, which may be too large for that, stays."""
        own = state.without_base().variables
        return state.variables | jax.device_put(own, network_shardings(own, self.mesh, fully=False))

    def _trace(self, batch: Batch, microbatches: int) -> jax.stages.Traced:
        def shaped(own: ArrayLike) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(self._shape(own), jax.dtypes.result_type(own), sharding=self._by_row)

        with jax.set_mesh(self.mesh):
            return self._step.trace(self.abstract_state(), jax.tree.map(shaped, batch), self._step_key, microbatches)

    def _shape(self, own: ArrayLike) -> tuple[int, ...]:
        """The global shape of an array, from this host's rows."""
        shape = np.shape(own)
        return shape and (shape[0] * self.share.total // len(self.share.parts), *shape[1:])

    def _check_rows(self, batch: Batch) -> None:
        parts, microbatches = row_parts(self.mesh), self._accumulate or 1
        for array in jax.tree.leaves(batch) if self._job.split_batches else []:
            if not np.ndim(array):
                raise UserError("every array in a batch must lead with the batch axis, but one is a scalar")
            if (rows := self._shape(array)[0]) % (parts * microbatches):
                raise UserError(
                    f"a batch of {rows} rows does not divide among {parts} devices with accumulate={microbatches}"
                )


def _device_bytes(state: State) -> int:
    return sum(
        math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize for leaf in jax.tree.leaves(state)
    )

"""What a step costs: its arithmetic, its memory, and the device's peak to compare them with."""

import functools
import math
import timeit

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Literal, Var

from ...zoo.kernels.matmul import product
from ..distributed import meshes
from . import runtime
from .job import Batch
from .memory import inner_jaxprs
from .sharded_job import ShardedJob

# The makers' figures for dense bfloat16 products in TFLOP/s, by the first name that is part of a device's kind.
_PEAKS = {
    "TPU v4": 275,
    "TPU v5 lite": 197,
    "TPU v5": 459,
    "TPU v6 lite": 918,
    "A100": 312,
    "H100 PCIe": 756,
    "H100 NVL": 835,
    "H200 NVL": 835,
    "H100": 989,
    "H200": 989,
}


def step_flops(sharded: ShardedJob, batch: Batch) -> int:
    """FLOPs of the matrix products and convolutions, over all devices. XLA would count a loop's body only once."""
    # A sparse step's loop runs once for each update of its batch.
    updates = int(batch["updates"]) if isinstance(batch, dict) and np.shape(batch.get("updates", [])) == () else 1
    return _flops(sharded.traced(batch).jaxpr.jaxpr, updates)


def _flops(jaxpr: Jaxpr, updates: int) -> int:
    total = 0
    for equation in jaxpr.eqns:
        name, options = equation.primitive.name, equation.params
        if name == "dot_general":
            summed = (_shape(equation.invars[0])[axis] for axis in options["dimension_numbers"][0][0])
            total += 2 * math.prod(_shape(equation.outvars[0])) * math.prod(summed)
        elif name == "conv_general_dilated":
            kernel = _shape(equation.invars[1])
            features = kernel[options["dimension_numbers"].rhs_spec[0]]
            total += 2 * math.prod(_shape(equation.outvars[0])) * math.prod(kernel) // features
        else:
            repeats = {"scan": options.get("length", 1), "while": updates}.get(name, 1)
            total += repeats * sum(_flops(inner, updates) for inner in inner_jaxprs(equation))
    return total


def _shape(value: Var | Literal) -> tuple[int, ...]:
    assert isinstance(value.aval, jax.core.ShapedArray)
    return value.aval.shape


def peak_flops(devices: np.ndarray) -> float:
    """The peak FLOP/s of all the devices. Simulated devices share one CPU."""
    count = jax.process_count() if devices[0].platform == "cpu" else len(devices)
    listed = next((peak * 1e12 for kind, peak in _PEAKS.items() if kind in devices[0].device_kind), None)
    return count * (listed or _measured_peak())


@functools.cache
def _measured_peak() -> float:
    side, dtype = 1024 if jax.default_backend() == "cpu" else 4096, runtime.operand_type("auto")
    square, matrix = jax.jit(lambda x: product("ij,jk->ik", x, x, dtype)), jnp.asarray(np.ones((side, side), dtype))
    return 2 * side**3 / min(timeit.repeat(lambda: square(matrix).block_until_ready(), number=1, repeat=6))


def estimate(sharded: ShardedJob, batch: Batch) -> dict[str, str | float]:
    """The figures of `--dry-run`, for the first batch. The step is compiled, and nothing is allocated."""
    state = sharded.abstract_state()
    with jax.set_mesh(sharded.mesh):
        memory = sharded.traced(batch).lower().compile().memory_analysis()
    needed = memory.argument_size_in_bytes + memory.temp_size_in_bytes
    return {
        "devices": meshes.describe(sharded.mesh),
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(state.variables)),
        "trained_parameters": sum(leaf.size for leaf in jax.tree.leaves(state.params)),
        "accumulate": sharded.microbatches(batch),
        "flops_per_step": float(step_flops(sharded, batch)),
        "state_gb_per_device": sharded.state_bytes() / 1e9,
        "memory_gb_per_device": (needed + memory.output_size_in_bytes - memory.alias_size_in_bytes) / 1e9,
    }

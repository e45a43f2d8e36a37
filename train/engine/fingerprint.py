"""Digests that tell whether a `train.loop` call is the same experiment as the run that it would resume."""

import enum
from collections.abc import Sequence
from importlib import metadata

import jax
import jax.numpy as jnp
import numpy as np
import xxhash
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var
from jaxtyping import PyTree

from ...zoo.pipelines.meshes import make_mesh
from .dense import path_name
from .job import Batch, State, Step


def environment() -> dict[str, str]:
    """What a trace depends on, besides the user's code."""
    versions = {"device": jax.local_devices()[0].device_kind}
    for name in "jax", "flax", "optax", "lexax":
        versions[name] = next((found.version for found in metadata.distributions(name=name)), "unknown")
    return versions


def arrays_digest(tree: PyTree) -> str:
    return _digest(sorted((path_name(path), _array(leaf)) for path, leaf in jax.tree.leaves_with_path(tree)))


def step_digest(step: Step, state: State, batch: Batch) -> str:
    """A digest of how `step` computes its loss and the next state. `state` may be abstract.

    It is traced for one device, with no microbatches and no remat, so that those may change when a run resumes.
    """

    def result(state: State, batch: Batch) -> tuple[State, jax.Array]:
        state, metrics = step(state, batch, jax.random.key(0))
        return state, metrics["loss"]

    with jax.set_mesh(make_mesh(None, jax.local_devices()[:1])):
        traced = jax.make_jaxpr(result)(state, batch)
    inputs = [path_name(path) for path, _ in jax.tree.leaves_with_path((state, batch))]
    return _jaxpr(traced.jaxpr, traced.consts, inputs)


def _jaxpr(jaxpr: Jaxpr, constants: Sequence[object] = (), inputs: Sequence[str] = ()) -> str:
    """Each value is named by a digest of what produced it. So names, order and unused results make no difference."""
    names = {var: f"{name} {var.aval.str_short()}" for var, name in zip(jaxpr.invars, inputs, strict=False)}
    names |= {var: _array(value) for var, value in zip(jaxpr.constvars, constants, strict=False)}
    names = {var: str(index) for index, var in enumerate([*jaxpr.constvars, *jaxpr.invars])} | names

    def name(atom: Var | Literal) -> str:
        return _array(atom.val) if isinstance(atom, Literal) else names[atom]

    for equation in jaxpr.eqns:
        options = {key: _option(value) for key, value in sorted(equation.params.items()) if key != "name"}
        source = _digest([equation.primitive.name, options, *map(name, equation.invars)])
        names |= {var: f"{source} {index}" for index, var in enumerate(equation.outvars)}
    return _digest(list(map(name, jaxpr.outvars)))


def _option(value: object) -> object:
    if isinstance(value, ClosedJaxpr):
        return _jaxpr(value.jaxpr, value.consts)
    if isinstance(value, Jaxpr):
        return _jaxpr(value)
    if isinstance(value, tuple | list):
        return list(map(_option, value))
    if isinstance(value, np.ndarray | jax.Array):
        return _array(value)
    # Functions and shardings print addresses and device ids, which change from one process to the next.
    return value if isinstance(value, int | float | str | np.generic | np.dtype | enum.Enum) else type(value).__name__


def _array(value: object) -> str:
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    return f"{array.dtype}{array.shape} {xxhash.xxh3_64_hexdigest(array.tobytes())}"


def _digest(value: object) -> str:
    return xxhash.xxh3_64_hexdigest(repr(value).encode())

"""Training an NNX module with the Linen step, which holds its arrays as ordinary Flax variables."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PyTree

from .dense import LossOutput, path_name
from .job import Batch, Variables

_COLLECTIONS = "params", "batch_stats", "state"


class NNXBridge[Model: nnx.Module]:
    """`holder` is an empty Linen module, and `loss` runs the user's loss on the variables that are bound to it.

    Random streams are not stored. Each step derives them from its own key, so a resumed run has the same dropout.
    """

    def __init__(self, module: Model, loss: Callable[[Model, Batch, bool], LossOutput]) -> None:
        self.holder: nn.Module = _Holder()
        self.module, self._loss = module, loss
        self._graph, self._rngs, self._states = _split(module)

    def variables(self) -> Variables:
        """The module's arrays, by their attribute paths."""
        return _as_variables(_split(self.module)[2])

    def update(self, variables: Variables) -> None:
        """Write `variables` into the module, and leave it in evaluation mode."""
        nnx.update(self.module, *self._as_states(variables))
        self.module.eval()

    def loss(self, holder: nn.Module, batch: Batch, train: bool) -> LossOutput:
        if holder.is_initializing():  # The real values arrive as the job's pretrained arrays.
            _store(holder, jax.tree.map(jnp.zeros_like, self.variables()))
        key = holder.make_rng("dropout") if train else jax.random.key(0)
        streams, structure = jax.tree.flatten(self._rngs)
        for index, leaf in enumerate(streams):
            if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
                streams[index] = jax.random.split(jax.random.fold_in(key, index), leaf.shape)
            else:
                streams[index] = jnp.zeros_like(leaf)
        rngs = jax.tree.unflatten(structure, streams)
        model = nnx.merge(self._graph, rngs, *self._as_states(dict(holder.variables)))
        (model.train if train else model.eval)()
        output = self._loss(model, batch, train)
        if train:
            # Values that the step has sown are not part of the state.
            known, updated = flatten_dict(self.variables()), flatten_dict(_as_variables(_split(model)[2]))
            _store(holder, unflatten_dict({path: updated[path] for path in known if path[0] != "params"}))
        return output

    def _as_states(self, variables: Variables) -> list[nnx.State]:
        arrays = flatten_dict(variables)
        return [
            jax.tree.map_with_path(lambda path, _, collection=collection: arrays[collection, *_names(path)], state)
            for collection, state in self._states.items()
        ]


class _Holder(nn.Module):
    pass


def _split[Model: nnx.Module](module: Model) -> tuple[nnx.GraphDef[Model], PyTree, dict[str, PyTree]]:
    graph, rngs, *states = nnx.split(module, nnx.RngState, nnx.Param, nnx.BatchStat, ...)
    return graph, rngs, dict(zip(_COLLECTIONS, states, strict=True))


def _as_variables(states: dict[str, PyTree]) -> Variables:
    return unflatten_dict({_names(path): leaf for path, leaf in jax.tree.leaves_with_path(states)})


def _names(path: jax.tree_util.KeyPath) -> tuple[str, ...]:
    return tuple(path_name((key,)) for key in path if key != jax.tree_util.GetAttrKey("value"))


def _store(holder: nn.Module, variables: Variables) -> None:
    for collection, tree in variables.items():
        for name, value in tree.items():
            holder.put_variable(collection, name, value)

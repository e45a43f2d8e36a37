"""Training low-rank adapters in place of a model's own parameters."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import optax
from jaxtyping import PRNGKeyArray

from ...zoo.adapters import add_adapters, merged
from ...zoo.layers.basic import WHOLE_BATCH
from ..engine.dense import Loss
from ..engine.job import Batch, State

Init = Callable[[PRNGKeyArray], State]


def adapted_init(init: Init, optimizer: optax.GradientTransformation, rank: int, word_head: bool) -> Init:
    def with_adapters(key: PRNGKeyArray) -> State:
        plain = init(key)
        variables = add_adapters(plain.params, rank, jax.random.fold_in(key, 1), word_head)
        params = variables.pop("params")
        return State(params, variables, optimizer.init(params), None if plain.average is None else params)

    return with_adapters


def adapted_loss(loss: Loss) -> Loss:
    def through_adapters(model: Any, batch: Batch, train: bool) -> Any:
        module, variables = model.unbind()
        keys = {stream: model.make_rng(stream) for stream in ("dropout", WHOLE_BATCH) if model.has_rng(stream)}
        return nn.apply(loss, module)({"params": merged(variables)}, batch, train, rngs=keys)

    return through_adapters

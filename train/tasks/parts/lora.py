"""LoRA: training low-rank adapters in place of a model's own parameters."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import optax
from jaxtyping import PRNGKeyArray

from ....zoo.adapters import add_adapters, merged
from ....zoo.layers.basic import WHOLE_BATCH
from ...engine.dense import LossOutput, LossWithMetrics
from ...engine.job import Batch, Init, State, Variables


def adapted_init(
    init: Init, optimizer: optax.GradientTransformation, rank: int, word_head: bool, new_layers: Sequence[str]
) -> Init:
    """`new_layers` have no pretrained weights, so they train in full."""

    def with_adapters(key: PRNGKeyArray, pretrained: Variables | None = None) -> State:
        plain = init(key, pretrained)
        body = {name: layer for name, layer in plain.params.items() if name not in new_layers}
        variables = add_adapters(body, rank, jax.random.fold_in(key, 1), word_head)
        params = variables.pop("params") | {name: plain.params[name] for name in new_layers}
        return State(params, variables, optimizer.init(params), None if plain.average is None else params)

    return with_adapters


def adapted_loss(loss: LossWithMetrics) -> LossWithMetrics:
    def through_adapters(model: nn.Module, batch: Batch, train: bool) -> LossOutput:
        module, variables = model.unbind()
        keys = {stream: model.make_rng(stream) for stream in ("dropout", WHOLE_BATCH) if model.has_rng(stream)}
        return nn.apply(loss, module)({"params": merged(dict(variables))}, batch, train, rngs=keys)

    return through_adapters

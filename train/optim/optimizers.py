"""The dense recipes' optimizers and learning-rate schedules."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.typing import DTypeLike
from jaxtyping import Array

from ..engine.dense import Schedule
from ..recipes.base import Optimizer
from .muon import scale_by_muon


def build_optimizer(settings: Optimizer, dtype: DTypeLike) -> optax.GradientTransformation:
    """Updates for a learning rate of 1, which the schedule then scales."""

    def rule_for(path: tuple[Any, ...], leaf: Array) -> str:
        return "muon" if path[-1].key.endswith("kernel") and leaf.ndim == 2 else "adam"

    def decays(path: tuple[Any, ...], leaf: Array) -> bool:
        return leaf.ndim > 1 and not path[-1].key.startswith("static")

    direction = optax.scale_by_adam(b1=0.9, b2=0.98, eps=1e-9)
    if settings.kind == "muon":
        rules = {"muon": scale_by_muon(0.95, dtype), "adam": direction}
        direction = optax.partition(rules, lambda params: jax.tree.map_with_path(rule_for, params))
    decay = optax.add_decayed_weights(settings.weight_decay, lambda params: jax.tree.map_with_path(decays, params))
    return optax.chain(direction, decay, optax.scale(-1))


def build_schedule(settings: Optimizer) -> Schedule:
    peak = settings.learning_rate
    assert peak, "the learning rate is still open"

    def rate(step: Array, total_steps: Array) -> Array:
        if settings.schedule == "inverse-sqrt":
            warmup = jnp.maximum(settings.warmup, 1)
            decayed = jnp.sqrt(warmup / (step + 1))
        else:
            warmup = jnp.maximum(jnp.minimum(settings.warmup, total_steps // 10), 1)
            decayed = (total_steps - step) / (total_steps - warmup + 1)
        return peak * jnp.minimum((step + 1) / warmup, decayed)

    return rate

"""The dense recipes' optimizers and learning-rate schedules."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import optax
from jax.typing import DTypeLike
from jaxtyping import Array

from ...zoo.layers.roles import MATRICES, Role, map_with_roles
from ..recipes.base import Optimizer
from .muon import scale_by_muon

type Schedule = Callable[[Array, Array], Array]
"""`(step, total_steps) -> learning rate`."""


def build_optimizer(settings: Optimizer, dtype: DTypeLike) -> optax.GradientTransformation:
    """Updates for a learning rate of 1, which the schedule then scales."""

    def rule_for(role: Role, leaf: Array) -> str:
        return "muon" if role in MATRICES and leaf.ndim == 2 else "adam"

    def decays(role: Role, leaf: Array) -> bool:
        return leaf.ndim > 1 and role is not Role.STATIC_EMBEDDING

    direction = optax.scale_by_adam(b1=0.9, b2=0.98, eps=1e-9)
    if settings.kind == "muon":
        rules = {"muon": scale_by_muon(0.95, dtype), "adam": direction}
        direction = optax.partition(rules, partial(map_with_roles, rule_for))
    decay = optax.add_decayed_weights(settings.weight_decay, partial(map_with_roles, decays))
    return optax.chain(direction, decay, optax.scale(-1))


def build_schedule(settings: Optimizer) -> Schedule:
    peak = settings.learning_rate
    assert peak, "the learning rate has not been chosen yet"

    def rate(step: Array, total_steps: Array) -> Array:
        if settings.schedule == "inverse-sqrt":
            warmup = jnp.maximum(settings.warmup, 1)
            decayed = jnp.sqrt(warmup / (step + 1))
        else:
            warmup = jnp.maximum(jnp.minimum(settings.warmup, total_steps // 10), 1)
            decayed = (total_steps - step) / (total_steps - warmup + 1)
        return peak * jnp.minimum((step + 1) / warmup, decayed)

    return rate

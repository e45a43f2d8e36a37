"""The default batch size: large enough to keep the devices busy, if there is enough data to learn as well with it."""

import logging
import math
from dataclasses import replace

import jax

from ...data.types import Json
from ..recipes.base import ModelConfig, NetworkRecipe

log = logging.getLogger("lexax")

_MOST_GROWTH = 16
"""For each accelerator, as a multiple of the CPU's batch. Arithmetic then takes longer than kernel launches."""
_STEPS_PER_GROWTH = 150


def filling(recipe: NetworkRecipe, devices: int) -> int:
    """Tokens that keep this many devices busy."""
    return recipe.cpu_batch_tokens * (1 if jax.default_backend() == "cpu" else _MOST_GROWTH * devices)


def choose(recipe: NetworkRecipe, tokens_per_epoch: int, devices: int) -> tuple[int, int]:
    """A power of two times the CPU's batch, and the epochs in which that learns as much as the default ones do.

    Past a critical size, a larger batch no longer saves steps (McCandlish et al. 2018). That size grows about as the
    square root of the data, and the nearer a batch is to it, the more examples it needs.
    """
    cpu_steps = (recipe.epochs or recipe.default_epochs) * tokens_per_epoch / recipe.cpu_batch_tokens
    critical = (cpu_steps / _STEPS_PER_GROWTH) ** 0.5
    most = min(filling(recipe, devices) // recipe.cpu_batch_tokens, critical, cpu_steps / recipe.min_steps)
    growth = 2 ** int(math.log2(max(most, 1)))
    return growth * recipe.cpu_batch_tokens, round(recipe.default_epochs * (1 + (growth - 1) / (critical + 2)))


def resolve_batch_size[Recipe: NetworkRecipe](
    recipe: Recipe,
    config: ModelConfig,
    tokens_per_epoch: int,
    devices: int,
    saved: dict[str, Json] | None,
    least: int = 0,
) -> Recipe:
    """`recipe` with its batch size and learning rate filled in. `saved` is the config of a resumed run.

    A default batch has at `least` so many tokens.
    """
    optimizer = recipe.resolve_optimizer(config)
    if saved:
        tokens = saved["chosen"].get("batch_tokens") or saved["settings"]["batch_tokens"] or recipe.cpu_batch_tokens
        rate = saved["chosen"].get("optimizer.learning_rate", optimizer.learning_rate)
        return replace(recipe, batch_tokens=tokens, optimizer=replace(optimizer, learning_rate=rate))
    if recipe.batch_tokens:
        return replace(recipe, optimizer=optimizer)
    tokens, epochs = choose(recipe, tokens_per_epoch, devices)
    size = max(tokens, -(-least // 512) * 512)
    flags = f"--batch-tokens {size}"
    if tokens > recipe.cpu_batch_tokens:
        if recipe.optimizer.learning_rate is None:
            # The noise in a gradient falls as the square root of the batch (Malladi et al. 2022).
            assert optimizer.learning_rate
            rate = optimizer.learning_rate * min(tokens / recipe.cpu_batch_tokens, _MOST_GROWTH) ** 0.5
            optimizer = replace(optimizer, learning_rate=float(f"{rate:.3g}"))
            flags += f" --optimizer.learning-rate {optimizer.learning_rate}"
        if not (recipe.epochs or recipe.steps or recipe.minutes):
            recipe, flags = replace(recipe, epochs=epochs), f"{flags} --epochs {epochs}"
    log.info(f"Chose {flags} for this data and these devices")
    return replace(recipe, batch_tokens=size, optimizer=optimizer)

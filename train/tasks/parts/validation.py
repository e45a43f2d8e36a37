"""Choosing and batching the validation examples."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping

import flax.linen as nn
import numpy as np
import xxhash
from jaxtyping import PyTree

from ....data.batching.batches import Batches
from ....data.batching.shapes import Batching
from ....data.io.text import Text
from ....data.ragged import Ragged
from ....data.types import Arrays
from ...engine.dense import Loss, evaluation_tokens, mean_metrics

log = logging.getLogger("lexax")

type Validate = Callable[[PyTree], dict[str, float]]
"""From the model's parameters to validation metrics."""

_MAX_HELD_OUT = 1000


def hold_out(usable: np.ndarray, fingerprints: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Split indices into training and validation (5%), the same way for every seed.

    Under 400 examples none are held out: too few to choose a checkpoint by. Equal fingerprints stay on one side.
    """
    count = min(len(usable) // 20, _MAX_HELD_OUT) if len(usable) >= 400 else 0
    groups = usable if fingerprints is None else fingerprints[usable]
    _, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
    order = np.random.default_rng(0).permutation(np.argsort(firsts))
    order = order[sizes[order] <= count]
    held = np.isin(groups, groups[firsts[order[sizes[order].cumsum() <= count]]])
    return usable[~held], usable[held]


def digest_of(examples: Iterable[object]) -> str:
    """A hash of examples that JSON can hold."""
    digest = xxhash.xxh3_128()
    for example in examples:
        digest.update(json.dumps(example).encode())
    return digest.hexdigest()


def split_pairs(usable: np.ndarray, valid: np.ndarray | None, source: Text) -> tuple[np.ndarray, np.ndarray]:
    """The training and validation pairs. With no `valid`, some are held out."""
    examples, held_out = hold_out(usable, source.fingerprints()) if valid is None else (usable, valid)
    log.info(f"{len(examples):,} pairs to train on, {len(held_out):,} to validate on")
    return examples, held_out


def evaluation_batches(
    module: nn.Module,
    sequences: Mapping[str, Ragged],
    examples: np.ndarray,
    batching: Batching = "packed",
    values: Arrays | None = None,
) -> list[Arrays]:
    tokens = evaluation_tokens(module.vocab_size)
    return Batches(sequences, tokens, batching, examples=examples, values=values).epoch() if len(examples) else []


def loss_validator(module: nn.Module, loss: Loss, batches: list[Arrays]) -> Validate | None:
    """Validates by the mean loss, or is None if there are no batches."""
    evaluate = mean_metrics(module, loss)
    return (lambda params: evaluate({"params": params}, batches)) if batches else None

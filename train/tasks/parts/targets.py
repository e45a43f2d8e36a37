"""From labels to what a classifier learns: indices or numbers, the weights of classes, and the loss."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from ....data.errors import UserError
from ....data.readers.label_sets import LabelSet
from ....data.readers.labelled import Labelled
from ....zoo.layers.positions import positions_in_segments
from ...engine.job import Batch
from ...metrics.label_scores import as_numbers, is_number

_RARE = 0.25
"""A class is rare if it has under this much of an even share."""
_MOST_WEIGHT = 100


def first_token_loss(logits: Array, batch: Batch, weights: np.ndarray | None = None) -> tuple[Array, Array]:
    """In a packed batch, each example's logits are those at its first token."""
    truth, classes = batch["label"], logits.shape[-1]
    weights_of = jnp.ones(classes) if weights is None else jnp.asarray(weights, jnp.float32)
    if truth.ndim == logits.ndim:
        has = jax.nn.one_hot(truth - 1, classes).sum(-2)
        losses = (optax.sigmoid_binary_cross_entropy(logits, has) * jnp.where(has, weights_of, 1)).sum(-1)
    elif classes == 1:
        losses = jnp.square(logits[..., 0] - truth)
    else:
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, truth)
        losses = losses if weights is None else losses * weights_of[truth]
    first = (batch["tokens_segments"] != 0) & (positions_in_segments(batch["tokens_segments"]) == 0)
    return jnp.where(first, losses, 0).sum(), first.sum()


def class_weights(targets: np.ndarray, classes: int, kind: str) -> np.ndarray | None:
    """`auto` goes half way to balance, by square roots. With several labels, a weight is for the texts that have it."""
    power = {"none": 0, "auto": 0.5, "balanced": 1}[kind]
    if targets.ndim == 2:
        counts = np.bincount(targets.ravel(), minlength=classes + 1)[1:].clip(1)
        return (((len(targets) - counts) / counts).clip(1) ** power).clip(max=_MOST_WEIGHT)
    shares = np.bincount(targets, minlength=classes).clip(1) / len(targets)
    if kind == "none" or (kind == "auto" and shares.min() >= _RARE / classes):
        return None
    weights = ((shares.max() / shares) ** power).clip(max=_MOST_WEIGHT)
    return weights / (weights @ shares)


def learn_targets(
    labelled: Labelled, predict: str | None, order: list[str] | None = None
) -> tuple[list[str] | None, np.ndarray, list[float] | None]:
    """The classes and each example's index; or standardized numbers, with their mean and deviation.

    With several labels, each example has a row of their indices from 1, padded with 0.
    """
    sets = {each: each.names for each in set(labelled.labels) if isinstance(each, LabelSet)}
    known = sorted({name for names in sets.values() for name in names} if sets else set(labelled.labels))
    if order and sorted(order) == known:
        known = order
    elif all(map(is_number, known)):
        known.sort(key=float)
    if sets:
        if len(known) < 2:
            raise UserError(f"{labelled.name} has fewer than two different labels")
        numbers_of, width = {label: n for n, label in enumerate(known, 1)}, max(map(len, sets.values()))
        rows = {str(each): [*map(numbers_of.get, names), *[0] * width][:width] for each, names in sets.items()}
        return known, np.array([rows[each] for each in labelled.labels], np.int32), None
    if len(known) < 2:
        raise UserError(f"{labelled.name}: every label is {known[0]!r}, so there is nothing to tell apart")
    commas = [label for label in known if re.fullmatch(r"[-+]?\d+,\d+", label)]
    if predict is None and len(commas) > len(known) / 4:
        raise UserError(
            f"{labelled.name} has labels such as {commas[0]}. Write numbers with a point, or add --predict class"
        )
    fractions = sum(is_number(label) and not float(label).is_integer() for label in known)
    if predict == "number" or (predict is None and fractions > len(known) / 4):
        numbers = as_numbers(labelled.labels, labelled.name)
        return None, (numbers - numbers.mean()) / (numbers.std() or 1), [numbers.mean(), numbers.std() or 1]
    if predict is None and len(known) > max(20, len(labelled.labels) / 2):
        raise UserError(
            f"{labelled.name} has {len(known):,} different labels in {len(labelled.labels):,} examples, such as "
            f"{known[0][:40]!r}. Name the label's column with --fields, or add --predict class or --predict number"
        )
    spellings = {label.casefold(): label for label in known}
    if predict is None and (twin := next((label for label in known if label != spellings[label.casefold()]), None)):
        raise UserError(
            f"{labelled.name} has both the labels {twin!r} and {spellings[twin.casefold()]!r}. "
            "Spell them alike, or add --predict class if they are different classes"
        )
    index = {label: number for number, label in enumerate(known)}
    return known, np.array([index[label] for label in labelled.labels]), None

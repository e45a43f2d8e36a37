"""Scoring a recipe's settings on labelled text that has no test set."""

import dataclasses
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ...data.errors import UserError
from ...data.readers.label_sets import LabelSet
from ...data.readers.labelled import Labelled
from ...data.types import Json, Source
from ...zoo.loading import load
from ..metrics.label_scores import full_label_scores, label_scores
from ..recipes.labels import LabelRecipe
from ..tasks.parts.labels import take, true_labels
from ..tasks.parts.predictions import classify_examples
from ..tasks.parts.targets import learn_targets

log = logging.getLogger("lexax")


def assign_folds(recipe: LabelRecipe, labelled: Labelled) -> np.ndarray:
    """Each example's fold: stratified by class, the same for every seed, with copies of a text in one fold."""
    _, firsts, group = np.unique(labelled.fingerprints(), return_index=True, return_inverse=True)
    if (count := len(firsts)) < 2 * (folds := recipe.folds or 1):
        copies = ", not counting copies" * (count < len(group))
        raise UserError(f"--folds {folds} needs at least {2 * folds} examples, and {labelled.name} has {count}{copies}")
    shuffled = np.random.default_rng(0).permutation(np.argsort(firsts))
    targets, fold = learn_targets(labelled, recipe.predict)[1].reshape(len(group), -1)[firsts, 0], np.empty(count, int)
    fold[shuffled[np.argsort(targets[shuffled], kind="stable")]] = np.arange(count) % folds
    return fold[group]


def cross_validate(
    recipe: LabelRecipe, labelled: Labelled, fold: np.ndarray, train: Callable[[LabelRecipe, Source, Path], object]
) -> dict[str, Json]:
    """Each fold is predicted by a run that saw only the others, for its vocabulary and its choice of checkpoint too."""
    known = learn_targets(labelled, recipe.predict)[0]
    everything, predicted = np.array(true_labels(known, labelled), object), np.empty(len(fold), object)
    several = isinstance(everything[0], LabelSet)
    one_run = dataclasses.replace(recipe, folds=None, predict="labels" if several else "class" if known else "number")
    by_fold, main = [], "macro_f1" if several else "accuracy" if known else "spearman"
    for number in range(fold.max() + 1):
        test, others = np.flatnonzero(fold == number), np.flatnonzero(fold != number)
        with tempfile.TemporaryDirectory() as folder:
            train(one_run, take(labelled, others), Path(folder))
            predicted[test] = np.array(classify_examples(load(folder), take(labelled, test)), object)
        scores = label_scores(known, predicted[test].tolist(), everything[test].tolist())
        by_fold.append(scores[main])
        log.info(f"Fold {number + 1} of {recipe.folds}: {main} {by_fold[-1] or 0:.4f}")
    return full_label_scores(known, predicted.tolist(), everything.tolist()) | {f"{main}_by_fold": by_fold}

"""Metrics for classification, regression, tagging and question answering."""

import logging
import math
import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
import regex

from ...data.errors import UserError
from ...data.readers.label_sets import LabelSet, names_in
from ...data.readers.labelled import normalize_label
from ...data.readers.tagging.schemes import Span
from ...data.scripts import has_unspaced_script, split_unspaced
from ...data.types import Json

log = logging.getLogger("lexax")

type Labels = Sequence[str] | Sequence[float]

_MAX_POSITIVE_SHARE = 0.7
_POSITIVE = "1", "1.0", "positive", "pos", "yes", "true", "equivalent", "duplicate", "entailment", "acceptable"


def as_numbers(labels: Sequence[str], name: str) -> np.ndarray:
    for number, label in enumerate(labels, 1):
        if not is_number(label):
            raise UserError(f"{name}, example {number}: the label {label[:40]!r} is not a number such as 2.5")
    return np.array(labels, float)


def is_number(label: str) -> bool:
    return bool(re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", label, re.ASCII)) and math.isfinite(float(label))


def match_labels(known: Sequence[str], labels: Sequence[str], name: str, numbered: bool = False) -> list[str]:
    """`labels` in the model's spelling. 0, 1... index its classes if those are `numbered`, or are like no and yes."""
    if isinstance(labels[0], LabelSet):
        sets = [LabelSet(each).names for each in labels]
        names = sorted({label for each in sets for label in each}) or known
        matched = dict(zip(names, match_labels(known, names, name, numbered), strict=True))
        return [LabelSet.of(map(matched.__getitem__, each)) for each in sets]
    spelling = {normalize_label(label).casefold(): label for label in known} | {label: label for label in known}
    numbers = {str(index): label for index, label in enumerate(known)}
    # A run's classes are merely in alphabetical order, which says nothing of how a file numbers them.
    ordered = numbered or (len(known) == 2 and known[1].lower() in (*_POSITIVE, "good"))
    if ordered and not any(map(is_number, known)) and set(labels) <= numbers.keys():
        log.info(f"{name}: taking {', '.join(f'{index} for {label}' for index, label in numbers.items())}")
        spelling = numbers
    spelled = [spelling.get(label) or spelling.get(normalize_label(label).casefold(), label) for label in labels]
    if unknown := sorted(set(spelled) - set(known)):
        problem = f"{name} has labels that the model lacks, such as {unknown[0]!r}; its own are {', '.join(known[:10])}"
        if len(unknown) == len(set(spelled)):
            raise UserError(problem)
        log.warning(f"{problem}. They count as mistakes")
    return spelled


def label_scores(known: Sequence[str] | None, predicted: Labels, truth: Labels) -> dict[str, Json]:
    """`known` are the model's classes, or None if it predicts numbers.

    With two classes, `f1` is for the one with a positive name, unless it is a large majority; otherwise the rarer one.
    """
    if known is None:
        error = float(np.square(np.subtract(predicted, truth)).mean())
        return correlations(np.array(predicted), np.array(truth)) | {"mean_squared_error": error}
    labels, (right, true, guessed), total = *_counts(predicted, truth), len(truth)
    if isinstance(truth[0], LabelSet):
        exact = sum(ours == theirs for ours, theirs in zip(predicted, truth, strict=True)) / total
        micro = precision_recall_f1(*(int(count.sum()) for count in (right, true, guessed)))["f1"]
        macro = float((2 * right / (true + guessed)).mean()) if labels else 0.0
        return {"micro_f1": micro, "macro_f1": macro, "accuracy": exact}
    f1, spread = 2 * right / (true + guessed), float(total**2 - true @ true) * float(total**2 - guessed @ guessed)
    scores = {
        "accuracy": right.sum() / total,
        "macro_f1": f1.mean(),
        "matthews": spread and (right.sum() * total - true @ guessed) / spread**0.5,
    }
    if len(known) == 2:
        share = {label: true[labels.index(label)] / total if label in labels else 0 for label in known}
        named = (label for label in known if label.lower() in _POSITIVE and share[label] <= _MAX_POSITIVE_SHARE)
        positive = next(named, min(reversed(known), key=share.__getitem__))
        scores["f1"] = f1[labels.index(positive)] if positive in labels else 0
    return {name: float(value) for name, value in scores.items()}


def full_label_scores(known: Sequence[str] | None, predicted: Labels, truth: Labels) -> dict[str, Json]:
    """`label_scores`, with scores per class. `confusion[true][predicted]` is a count, and is left out where it is 0."""
    scores = label_scores(known, predicted, truth) | {"examples": len(truth)}
    if known is None:
        return scores
    labels, counts = _counts(predicted, truth)
    scores["per_class"] = _per_class(labels, counts)
    if isinstance(truth[0], LabelSet):
        return scores
    confusion: dict[object, dict[object, int]] = {label: {} for label in labels}
    for (true, guessed), count in sorted(Counter(zip(truth, predicted, strict=True)).items()):
        confusion[true][guessed] = count
    return scores | {"confusion": confusion}


def span_scores(predicted: Sequence[Iterable[Span]], truth: Sequence[Iterable[Span]]) -> dict[str, Json]:
    """A span is right if both its ends and its label are, as in the CoNLL tasks."""
    ours, theirs = (
        {(number, span) for number, each in enumerate(side) for span in each} for side in (predicted, truth)
    )
    labels, counts = _tally([span.label for _, span in side] for side in (ours & theirs, theirs, ours))
    return precision_recall_f1(*counts.sum(1).tolist()) | {"per_class": _per_class(labels, counts)}


def precision_recall_f1(right: int, true: int, guessed: int) -> dict[str, float]:
    return {
        "precision": right / max(guessed, 1),
        "recall": right / max(true, 1),
        "f1": 2 * right / max(true + guessed, 1),
    }


def _per_class(labels: list[str], counts: np.ndarray) -> dict[str, Json]:
    sums = zip(labels, *counts.tolist(), strict=True)
    return {
        label: precision_recall_f1(right, true, guessed) | {"examples": true} for label, right, true, guessed in sums
    }


def correlations(predicted: np.ndarray, truth: np.ndarray) -> dict[str, float | None]:
    from scipy.stats import pearsonr, spearmanr  # Slow to import, and training seldom needs it.

    if len(truth) < 2 or not np.ptp(predicted) or not np.ptp(truth):
        return {"spearman": None, "pearson": None}
    return {"spearman": float(spearmanr(predicted, truth)[0]), "pearson": float(pearsonr(predicted, truth)[0])}


def _counts(predicted: Labels, truth: Labels) -> tuple[list[str], np.ndarray]:
    """The labels, and three rows of counts for each: true positives, true examples and predictions."""
    ours, theirs = (list(map(names_in, side)) for side in (predicted, truth))
    right = [[label for label in true if label in guessed] for true, guessed in zip(theirs, ours, strict=True)]
    return _tally(map(chain.from_iterable, (right, theirs, ours)))


def _tally(groups: Iterable[Iterable[str]]) -> tuple[list[str], np.ndarray]:
    counters = list(map(Counter, groups))
    labels = sorted(set().union(*counters))
    return labels, np.array([[counter[label] for label in labels] for counter in counters], np.int64)


def answer_scores(answers: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """SQuAD's exact match and F1 in percent, each against the best reference. Ignores case, punctuation, articles."""

    def words(text: str) -> list[str]:
        text = text.lower().translate(dict.fromkeys(map(ord, string.punctuation)))
        text = regex.sub(r"\p{P}", "", text) if has_unspaced_script(text) else text
        return [piece for word in re.sub(r"\b(a|an|the)\b", " ", text).split() for piece in split_unspaced(word)]

    def compare(ours: list[str], theirs: list[str]) -> tuple[bool, float]:
        shared = (Counter(ours) & Counter(theirs)).total()
        return ours == theirs, shared and 2 * shared / (len(ours) + len(theirs))

    best = [
        np.max([compare(words(answer), words(reference)) for reference in several], axis=0)
        for answer, several in zip(answers, references, strict=True)
    ]
    return dict(zip(("exact_match", "f1"), (100 * np.mean(best, axis=0)).tolist(), strict=True))

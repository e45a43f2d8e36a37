"""A classifier's predictions for labelled examples, in the form that the scores take."""

from collections.abc import Iterable, Sequence
from itertools import batched
from typing import cast

import numpy as np

from ....data.readers.label_sets import LabelSet, names_in
from ....zoo.abilities import Classifies, Predictions, TextOrPair
from ....zoo.pipelines.classification import decide
from ...metrics.label_scores import Labels

MAX_LOGITS = 2**24
"""At once."""


def inputs_of(model: Classifies, examples: Iterable[Sequence[str]]) -> list[TextOrPair]:
    """Each example is its texts and then its label. A model that may take pairs gets tuples, so no tab is misread."""
    return [texts[0] if len(texts) == 1 and model.pairs is False else texts for *texts, _ in examples]


def as_labels(predicted: Predictions) -> Labels:
    return cast(Labels, [LabelSet.of(each) if isinstance(each, list) else each for each in predicted])


def classify_examples(model: Classifies, examples: Iterable[Sequence[str]]) -> Labels:
    return as_labels(model.classify(inputs_of(model, examples)))


def with_confidence(model: Classifies, examples: Iterable[Sequence[str]]) -> tuple[Labels, list[str], np.ndarray]:
    """What `classify_examples` gives; and each example's likeliest label, with its probability."""
    labels, predicted, likeliest, confidence = model.labels or (), list[object](), list[str](), list[float]()
    for block in batched(inputs_of(model, examples), MAX_LOGITS // len(labels) + 1):
        probabilities = model.probabilities(list(block))
        predicted += as_labels(decide(model, probabilities))
        likeliest += [labels[index] for index in probabilities.argmax(1)]
        confidence += probabilities.max(1).tolist()
    return cast(Labels, predicted), likeliest, np.array(confidence)


def are_right(likeliest: Sequence[str], truth: Labels) -> np.ndarray:
    return np.array([label in names_in(true) for label, true in zip(likeliest, truth, strict=True)])

"""How much a linear model can read from frozen sentence vectors. Its penalty is chosen within the training set."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ...data.errors import UserError
from ...data.readers.labelled import read_labelled
from ...data.readers.ratings import RatedPair, read_ratings
from ...data.readers.splits import take_split
from ..metrics.label_scores import correlations

_FOLDS = 10


def probe(model: Any, kind: str, test: Any, train: Any, encoding: str, fields: Sequence[str]) -> dict[str, Any]:
    """Fit on `train` and score on `test`, or with no `train` cross-validate on `test`."""
    if kind not in _PROBES:
        raise UserError(f"probe must be classification or relatedness, not {kind!r}")
    read, learner = _PROBES[kind]

    def examples(parts: list[list[str]], targets: list[Any]) -> tuple[np.ndarray, np.ndarray]:
        u, *others = (model.embed(part) for part in parts)
        return np.hstack([np.abs(u - others[0]), u * others[0]]) if others else u, np.array(targets)

    features, truth = examples(*(tested := read(take_split(test, "test"), encoding, fields)))
    known = (features, truth) if train is None else examples(*read(take_split(train, "train"), encoding, fields))
    if len(known[1]) < 2 * _FOLDS or len(set(known[1])) < 2:
        raise UserError(f"a probe needs at least {2 * _FOLDS} examples to fit on, with at least two different labels")
    if known[0].shape[1] != features.shape[1]:
        raise UserError("--train and --data must both hold single texts, or both pairs")
    pipeline = make_pipeline(StandardScaler(), learner())
    if train is None:
        predicted = cross_val_predict(pipeline, features, truth, cv=_folds(tested[0]))
    else:
        predicted = pipeline.fit(*known).predict(features)
    if kind == "relatedness":
        figures = correlations(predicted, truth) | {"mean_squared_error": float(np.square(predicted - truth).mean())}
    else:
        majority = Counter(known[1]).most_common(1)[0][0]
        figures = {"accuracy": float((predicted == truth).mean()), "majority": float((truth == majority).mean())}
    return figures | {"examples": len(truth)}


def _folds(parts: list[list[str]]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Copies of an example share a fold."""
    numbers: dict[tuple[str, ...], int] = {}
    group = np.array([numbers.setdefault(texts, len(numbers)) for texts in zip(*parts, strict=True)])
    if len(numbers) < _FOLDS:
        raise UserError(f"a probe needs at least {_FOLDS} different examples, not counting copies")
    splits = KFold(_FOLDS, shuffle=True, random_state=0).split(np.arange(len(numbers)))
    return [(np.flatnonzero(np.isin(group, rest)), np.flatnonzero(np.isin(group, held))) for rest, held in splits]


def _labelled(data: Any, encoding: str, fields: Sequence[str]) -> tuple[list[list[str]], list[Any]]:
    parts, labels = read_labelled(data, encoding, fields)
    return [list(part) for part in parts], labels


def _rated(data: Any, encoding: str, fields: Sequence[str]) -> tuple[list[list[str]], list[Any]]:
    paths = data if isinstance(data, list | tuple) else [data]
    pairs: list[Any] = [pair for path in paths for pair in read_ratings(path, encoding, fields)]
    if not all(isinstance(pair, RatedPair) for pair in pairs):
        raise UserError("the relatedness probe takes rated pairs, not analogies")
    first, second, ratings = map(list, zip(*pairs, strict=True))
    return [first, second], ratings


def _classifier() -> GridSearchCV:
    split = ShuffleSplit(1, test_size=0.2, random_state=0)
    return GridSearchCV(LogisticRegression(max_iter=2000, tol=1e-3), {"C": [0.001, 0.01, 0.1, 1]}, cv=split)


_PROBES = {"classification": (_labelled, _classifier), "relatedness": (_rated, lambda: RidgeCV(np.logspace(-1, 5, 13)))}

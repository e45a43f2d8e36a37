"""Linear probes of frozen sentence vectors. The regularization is chosen on the training set."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ...data.errors import UserError
from ...data.readers.labelled import read_labelled
from ...data.readers.ratings import RatedPair, read_ratings
from ...data.readers.sources import as_paths
from ...data.readers.splits import take_split
from ...data.types import Json, Source
from ...zoo.abilities import Embeds
from ..metrics.label_scores import Labels, label_scores

_FOLDS = 10


def probe(
    model: Embeds, kind: str, test: Source, train: Source | None, encoding: str, fields: Sequence[str]
) -> dict[str, Json]:
    """Fit on `train` and score on `test`, or with no `train` cross-validate on `test`."""
    if kind not in _PROBES:
        raise UserError(f"probe must be classification, relatedness, neighbours or retrieval, not {kind!r}")
    read, learner = _PROBES[kind]

    def examples(parts: list[list[str]], targets: Labels) -> tuple[np.ndarray, np.ndarray]:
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
        scores = label_scores(None, predicted.tolist(), truth.tolist())
    else:
        majority = Counter(known[1]).most_common(1)[0][0]
        scores = {"accuracy": float((predicted == truth).mean()), "majority": float((truth == majority).mean())}
    return scores | {"examples": len(truth)}


def _folds(parts: list[list[str]]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Copies of an example share a fold."""
    numbers: dict[tuple[str, ...], int] = {}
    group = np.array([numbers.setdefault(texts, len(numbers)) for texts in zip(*parts, strict=True)])
    if len(numbers) < _FOLDS:
        raise UserError(f"a probe needs at least {_FOLDS} different examples, not counting copies")
    splits = KFold(_FOLDS, shuffle=True, random_state=0).split(np.arange(len(numbers)))
    return [(np.flatnonzero(np.isin(group, rest)), np.flatnonzero(np.isin(group, held))) for rest, held in splits]


def _labelled(data: Source, encoding: str, fields: Sequence[str]) -> tuple[list[list[str]], Labels]:
    parts, labels = read_labelled(data, encoding, fields)
    return [list(part) for part in parts], labels


def _rated(data: Source, encoding: str, fields: Sequence[str]) -> tuple[list[list[str]], Labels]:
    items = [item for path in as_paths(data) for item in read_ratings(path, encoding, fields)]
    if not items or len(pairs := [item for item in items if isinstance(item, RatedPair)]) < len(items):
        raise UserError("the relatedness probe takes files of rated pairs, not analogies")
    return [[pair.first for pair in pairs], [pair.second for pair in pairs]], [pair.rating for pair in pairs]


def _classifier() -> GridSearchCV:
    split = ShuffleSplit(1, test_size=0.2, random_state=0)
    model, penalties = LogisticRegression(max_iter=2000, tol=1e-3), np.array([1000.0, 100.0, 10.0, 1.0])
    # scikit-learn 1.10 replaces C by alpha = 1 / C.
    return GridSearchCV(
        model, {"alpha": penalties} if "alpha" in model.get_params() else {"C": 1 / penalties}, cv=split
    )


_PROBES = {"classification": (_labelled, _classifier), "relatedness": (_rated, lambda: RidgeCV(np.logspace(-1, 5, 13)))}

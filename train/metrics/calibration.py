"""Making a classifier's probabilities match how often it is right, and measuring how well they do.

The logits are scaled (Guo et al. 2017), and where classes are rare also shifted, to fit the validation data.
"""

import numpy as np

from ...data.types import Json
from ...zoo.pipelines.classification import Calibration, sigmoid, softmax

_BINS = 10
_THRESHOLDS = np.round(np.arange(0.05, 0.91, 0.01), 2)


def calibrate_classes(logits: np.ndarray, truth: np.ndarray, shift: bool, weights: np.ndarray | None) -> Calibration:
    """`truth` has a row of 0 and 1 for each example. With `weights` for the classes, it fits data that is balanced."""
    from scipy.optimize import minimize_scalar  # Slow to import.

    doubt = 1 / (len(truth) + 2)  # As Platt smooths them. A set with no mistake would otherwise give certainty.
    targets = truth * (1 - doubt) + doubt / truth.shape[1]
    counts = np.ones(len(truth)) if weights is None else truth @ weights
    scale, bias = _fit(logits, targets, counts[:, None], np.zeros(truth.shape[1]), shift, several=False)
    # The likelihood is ruled by a few surprises among the unlikely classes, but people read the top probability.
    fitted = np.nan_to_num(logits * scale + np.array(bias))
    right = targets[np.arange(len(targets)), fitted.argmax(1)]
    factor = minimize_scalar(
        lambda factor: counts @ np.square(softmax(fitted * factor).max(1) - right),
        bounds=(0.5, 2),
        options={"xatol": 1e-3},
    ).x
    return Calibration(float(scale * factor), [float(each * factor) for each in bias])


def calibrate_labels(logits: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> Calibration:
    """For several labels a text. `weights` are those that training gave to each label's examples."""
    doubt = 1 / (truth.size + 2)
    targets = truth * (1 - 2 * doubt) + doubt
    scale, bias = _fit(logits, targets, np.ones((len(truth), 1)), -np.log(weights), shift=True, several=True)
    probabilities = sigmoid(logits * scale + np.array(bias))
    # A rare label has too few examples to place a threshold by, so the probabilities count as half the evidence.
    relevance = (truth + probabilities) / 2
    scores = np.array([_f1(probabilities >= threshold, relevance) for threshold in _THRESHOLDS])
    # Of equally good thresholds, the middle one.
    best = [np.median(_THRESHOLDS[column >= column.max() - 1e-9]) for column in scores.T]
    return Calibration(scale, bias, [round(float(threshold), 3) for threshold in best])


def _f1(chosen: np.ndarray, relevance: np.ndarray) -> np.ndarray:
    return 2 * (chosen * relevance).sum(0) / (chosen.sum(0) + relevance.sum(0)).clip(1e-9)


def _fit(
    logits: np.ndarray, targets: np.ndarray, counts: np.ndarray, usual: np.ndarray, shift: bool, several: bool
) -> tuple[float, list[float]]:
    """The likeliest scale and bias. The bias is held near `usual`."""
    from scipy.optimize import minimize
    from scipy.special import logsumexp

    logits = np.nan_to_num(logits.astype(np.float64))

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        scale, change = values[0], values[1:]
        scaled = logits * scale + usual + change
        total = np.logaddexp(0, scaled) if several else logsumexp(scaled, 1, keepdims=True)
        errors = counts * ((sigmoid if several else softmax)(scaled) - targets)
        loss = (counts * total).sum() - (counts * targets * scaled).sum() + change @ change
        return loss, np.append((errors * logits).sum(), errors.sum(0) + 2 * change)

    bounds = [(0.05, 50), *[(None, None) if shift else (0, 0)] * len(usual)]
    found = minimize(loss_and_gradient, np.append(1, 0 * usual), jac=True, bounds=bounds, options={"maxiter": 50}).x
    return float(found[0]), (usual + found[1:]).tolist()


def reliability(confidence: np.ndarray, right: np.ndarray) -> dict[str, Json]:
    """The expected calibration error over 10 bins with equally many examples, and each bin's two means."""
    bins = np.array_split(np.argsort(confidence, kind="stable"), min(_BINS, len(confidence)))
    sure, accurate = (np.array([values[each].mean() for each in bins], float) for values in (confidence, right))
    error = np.average(np.abs(sure - accurate), weights=list(map(len, bins)))
    return {
        "calibration_error": float(error),
        "reliability": {"confidence": sure.tolist(), "accuracy": accurate.tolist()},
    }

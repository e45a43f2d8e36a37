"""The class that goes with each head."""

from pathlib import Path
from typing import Any

from jaxtyping import PyTree

from ...data.framing import FramingTokenizer
from .. import run_folder
from .classifier import Classifier
from .encoder import Encoder
from .filler import Filler
from .reader import Reader

WRAPPERS: dict[str, type[Encoder]] = {"none": Encoder, "words": Filler, "spans": Reader}


def from_run(folder: Path, saved: dict[str, Any], module: Any, params: PyTree) -> Encoder:
    tokenizer = FramingTokenizer.load(folder / run_folder.TOKENIZER)
    if module.head != "classes":
        return WRAPPERS[module.head](module, params, tokenizer)
    return trained_classifier(saved, module, params, tokenizer)


def trained_classifier(saved: dict[str, Any], module: Any, params: PyTree, tokenizer: FramingTokenizer) -> Classifier:
    if saved["labels"] is None:
        # Training predicts standardized numbers. Folded into the last layer, their scale goes wherever the weights go.
        (mean, deviation), last = saved["scale"], params["classifier"]
        params = params | {
            "classifier": {"kernel": last["kernel"] * deviation, "bias": last["bias"] * deviation + mean}
        }
    return Classifier(module, params, tokenizer, saved["labels"], saved["pairs"])

"""The class that goes with each head."""

from pathlib import Path
from typing import Any

from jaxtyping import PyTree

from ....data.tokenizers.bert import BertTokenizer
from ...formats import run_folder
from ..classification import unstandardized
from .classifier import Classifier
from .encoder import Encoder
from .filler import Filler
from .reader import Reader

WRAPPERS: dict[str, type[Encoder]] = {"none": Encoder, "words": Filler, "spans": Reader}


def from_run(folder: Path, saved: dict[str, Any], module: Any, params: PyTree) -> Encoder:
    tokenizer = BertTokenizer.load(folder / run_folder.TOKENIZER)
    if module.head != "classes":
        return WRAPPERS[module.head](module, params, tokenizer)
    return Classifier(module, unstandardized(params, saved), tokenizer, saved["labels"], saved["pairs"])

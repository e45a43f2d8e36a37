"""`evaluate`: a trained model and test data in, its task's metrics out."""

import math
import os
from collections.abc import Sequence
from typing import Any

from ..data.errors import UserError
from ..data.parallel import encode_pairs
from ..data.ratings import Analogy, read_ratings
from ..data.sources import read_pairs
from ..zoo import architectures
from ..zoo.translator import Translator
from ..zoo.vectors.words import WordVectors
from . import runtime, scores
from .dense import mean_loss
from .tasks.translation import one_epoch, translation_loss


def evaluate(
    model: Any,
    data: Any,
    *,
    encoding: str = "utf-8",
    fields: Sequence[str] = (),
    bleu_tokenizer: str = "13a",
    **search: Any,
) -> dict[str, Any]:
    """Score a model, or what `zoo.load` opens as one.

    A translator takes parallel text, and the keywords of `generate`. Vectors take one file: analogies, or rated pairs
    of words or of sentences.
    """
    runtime.set_up()
    if isinstance(model, str | os.PathLike):
        model = architectures.load(model)
    if not isinstance(model, Translator):
        return _evaluate_vectors(model, data, encoding, fields)

    source, target = read_pairs(data, encoding, fields)
    pairs = encode_pairs(source, target, model.tokenizer, model.module.config.max_length, "the perplexity")
    loss = mean_loss(model.module, translation_loss)({"params": model.params}, one_epoch(pairs, pairs.usable))
    outputs = model.generate(source, **search)
    figures = scores.text_scores(outputs, list(target), model.tokenizer.lowercases, bleu_tokenizer)
    return figures | {"perplexity": math.exp(loss), "examples": len(outputs)}


def _evaluate_vectors(model: Any, path: Any, encoding: str, fields: Sequence[str]) -> dict[str, Any]:
    if not isinstance(path, str | os.PathLike):
        raise UserError("vectors are scored on one file at a time; give its path")
    items: Any = read_ratings(path, encoding, fields)
    words: WordVectors = getattr(model, "words", model)
    if isinstance(items[0], Analogy):
        return scores.analogy_scores(words, items)
    if sum(" " in pair.first or " " in pair.second for pair in items) > len(items) / 2:
        return scores.sentence_pair_scores(model, items)
    return scores.word_pair_scores(words, items)

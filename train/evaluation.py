"""`evaluate`: a trained model and test data in, its task's metrics out."""

import math
import os
from collections.abc import Sequence
from typing import Any

from ..data.errors import UserError
from ..data.files import read_lines
from ..data.parallel import encode_pairs
from ..data.sources import read_pairs
from ..zoo import architectures
from ..zoo.word_vectors import WordVectors
from . import runtime
from .dense import mean_loss
from .scores import analogy_scores, text_scores, word_pair_scores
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
    """Score a model, or the run folder of one.

    A translator takes parallel text, and the keywords of `generate`. Word vectors take one file, of analogies or of
    rated word pairs.
    """
    runtime.set_up()
    if isinstance(model, str | os.PathLike):
        model = architectures.load(model)
    if isinstance(model, WordVectors):
        return _evaluate_words(model, data, encoding)

    source, target = read_pairs(data, encoding, fields)
    pairs = encode_pairs(source, target, model.tokenizer, model.module.config.max_length, "the perplexity")
    loss = mean_loss(model.module, translation_loss)({"params": model.params}, one_epoch(pairs, pairs.usable))
    outputs = model.generate(source.to_list(), **search)
    scores = text_scores(outputs, target.to_list(), model.tokenizer.lowercases, bleu_tokenizer)
    return scores | {"perplexity": math.exp(loss), "examples": len(outputs)}


def _evaluate_words(vectors: WordVectors, path: str | os.PathLike, encoding: str) -> dict[str, Any]:
    lines = enumerate((line.strip() for block in read_lines(path, encoding) for line in block), 1)
    rows = {
        number: [part.strip() for part in line.split("\t" if "\t" in line else None)]
        for number, line in lines
        if line and not line.startswith(("# ", ": "))
    }
    if not rows:
        raise UserError(f"{path} is empty")
    analogies = len(next(iter(rows.values()))) == 4
    for number, row in rows.items():
        if len(row) != (4 if analogies else 3) or not (analogies or _is_number(row[2])):
            raise UserError(
                f"{path}, line {number}: every line must be an analogy of four words, or every line two words and a "
                f"rating, but this is {' '.join(row)[:60]!r}. Comments and headers start with '# '"
            )
    if analogies:
        return analogy_scores(vectors, list(rows.values()))
    return word_pair_scores(vectors, [(first, second, float(rating)) for first, second, rating in rows.values()])


def _is_number(text: str) -> bool:
    return text.removeprefix("-").replace(".", "", 1).isdecimal()

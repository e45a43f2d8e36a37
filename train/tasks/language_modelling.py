"""Predicting each next token of running text."""

import json
import logging
import math
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from ...data.encoding import encode_lines
from ...data.sources import read_corpus
from ...data.streams import StreamBatches, strided
from ...zoo import run_folder
from ..dense import evaluation_tokens, mean_loss
from ..job import Batch, Job
from ..recipes.text import TextRecipe
from .networks import begin, network_job, row_multiple
from .softmax import OutputLoss, choose_softmax, exact_loss

log = logging.getLogger("lexax")

_FEWEST_TO_HOLD_OUT_FROM, _MOST_HELD_OUT, _MOST_VALIDATED = 10_000, 20_000, 200_000  # tokens
_SAMPLES = 8  # for the report


def next_token_loss(model: Any, batch: Batch, train: bool, output_loss: OutputLoss = exact_loss) -> tuple[Array, Array]:
    losses = output_loss(model, model.features(batch["inputs"], train=train), batch["target"], batch)
    return jnp.where(batch["scored"], losses, 0).sum(), batch["scored"].sum()


def prepare(recipe: TextRecipe, data: Any, valid: Any, resumed: Path | None) -> Job:
    text = read_corpus(data, recipe.encoding, recipe.fields)
    valid_text = None if valid is None else read_corpus(valid, recipe.encoding, recipe.fields)
    beginning = begin(recipe, (text,), resumed)
    exact, tokenizer = beginning.exact, beginning.tokenizer
    stream = encode_lines(text, tokenizer, after_end=True).values
    if valid_text is None:
        # The end is held out whole, since scattered windows would have their neighbours in the training text.
        count = min(len(stream) // 20, _MOST_HELD_OUT) if len(stream) >= _FEWEST_TO_HOLD_OUT_FROM else 0
        stream, held_out = stream[: len(stream) - count], stream[len(stream) - count - 1 :]
    else:
        held_out = encode_lines(valid_text, tokenizer, after_end=True).values[: _MOST_VALIDATED + 1]
    log.info(f"{len(stream) - 1:,} tokens to train on, {len(held_out) - 1:,} to validate on, {len(tokenizer):,} kinds")

    plain = StreamBatches(stream, exact.config.context, recipe.batch_tokens, recipe.seed, row_multiple(recipe))
    output_loss, batches = choose_softmax(recipe, len(tokenizer), stream, plain, ["target"])
    evaluate, window = mean_loss(exact, next_token_loss), exact.config.window

    def validate(variables: dict[str, Any]) -> dict[str, float]:
        loss = evaluate(variables, strided(held_out, window, window, evaluation_tokens(len(tokenizer))))
        return {"loss": loss, "perplexity": math.exp(min(loss, 80))}

    lines = islice((line.split() for line in valid_text or text if len(line.split()) > 5), _SAMPLES)
    return network_job(
        recipe,
        beginning,
        partial(next_token_loss, output_loss=output_loss),
        batches,
        plain.steps_per_epoch,
        validate=validate if len(held_out) > 1 else None,
        data={"data": text.digest, "valid": valid_text and valid_text.digest},
        files={run_folder.SAMPLES: json.dumps([[" ".join(words[:4]), " ".join(words[4:40])] for words in lines])},
    )

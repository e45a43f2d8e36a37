"""From a sentence to the sentences before and after it."""

import json
import logging
from functools import partial
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from ...data.batching.batches import Batches
from ...data.examples.triples import Triples, encode_triples
from ...data.readers.prose import MAX_PARAGRAPH, Prose, read_prose
from ...zoo.formats import run_folder
from ..engine.dense import evaluation_tokens, mean_loss
from ..engine.job import Batch, Job
from ..recipes.recurrent import SkipThoughtRecipe
from .networks import hold_out, network_job, resolve_batch_size, row_multiple, starting_point
from .softmax import OutputLoss, choose_softmax, exact_loss
from .translation import shift_right

log = logging.getLogger("lexax")

_SIDES = "previous", "following"
_SAMPLES, _MOST_VALIDATED = 1500, 2000


def neighbours_loss(model: Any, batch: Batch, train: bool, output_loss: OutputLoss = exact_loss) -> tuple[Array, Array]:
    inputs = [shift_right(batch[side], batch[f"{side}_segments"]) for side in _SIDES]
    features = jnp.concatenate(model.features(batch["sentence"], *inputs, train), axis=1)
    labels = jnp.concatenate([batch[side] for side in _SIDES], axis=1)
    return output_loss(model, features, labels, labels != 0, batch), (labels != 0).sum()


def prepare(recipe: SkipThoughtRecipe, data: Any, valid: Any, resumed: Path | None) -> Job:
    # A run goes on with the sentences that it began with. One that records no limit had none.
    longest = run_folder.read_config(resumed)["model"].get("longest_paragraph") if resumed else MAX_PARAGRAPH
    read = partial(
        read_prose, encoding=recipe.encoding, fields=recipe.fields, language=recipe.language, longest_paragraph=longest
    )
    prose, valid_prose = read(data), None if valid is None else read(valid)
    initial = starting_point(recipe, (prose.sentences,), resumed)
    exact, tokenizer = initial.exact, initial.tokenizer

    def encode(prose: Prose) -> Triples:
        return encode_triples(prose, tokenizer, exact.config.max_length, exact.config.embedding)

    valid_triples = triples = encode(prose)
    if valid_prose is None:
        # Neighbouring triples share sentences, so those held out are in one stretch.
        examples, held_out = np.split(triples.usable, [len(hold_out(triples.usable)[0])])
    else:
        valid_triples = encode(valid_prose)
        examples, held_out = triples.usable, valid_triples.usable[:_MOST_VALIDATED]
    log.info(f"{len(examples):,} sentences to train on, {len(held_out):,} to validate on, {len(tokenizer):,} tokens")

    options: dict[str, Any] = {"seed": recipe.seed, "examples": examples, "row_multiple": row_multiple(recipe)}
    recipe, batch_tokens = resolve_batch_size(recipe, initial, len(triples.sequences["sentence"].values), resumed)
    plain = Batches(triples.sequences, batch_tokens, "bucketed", **options)
    output_loss, batches = choose_softmax(recipe, exact, triples.sequences["previous"].values, plain, _SIDES)
    evaluate, tokens = mean_loss(exact, neighbours_loss), evaluation_tokens(len(tokenizer))
    checks = Batches(valid_triples.sequences, tokens, "bucketed", examples=held_out).epoch() if len(held_out) else []

    def validate(params: PyTree) -> dict[str, float]:
        return {"loss": evaluate({"params": params}, checks)}

    shown = np.arange(0, len(prose.sentences), len(prose.sentences) // _SAMPLES + 1)
    samples = [[str(number), text[:200]] for number, text in zip(shown, prose.sentences.take(shown), strict=True)]
    return network_job(
        recipe,
        initial,
        partial(neighbours_loss, output_loss=output_loss),
        batches,
        plain.steps_per_epoch,
        validate=validate if len(held_out) else None,
        data={"data": prose.sentences.digest, "valid": valid_prose and valid_prose.sentences.digest},
        model={"longest_paragraph": longest},
        files={run_folder.SAMPLES: json.dumps(samples)},
    )

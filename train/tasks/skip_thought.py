"""Skip-Thought: predicting the sentences before and after each sentence."""

import logging
from functools import partial
from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ...data.batching.batches import Batches
from ...data.examples.triples import Triples, encode_triples
from ...data.readers.prose import MAX_PARAGRAPH, Prose, read_prose
from ...data.tokenizers.base import SpecialTokens
from ...data.tokenizers.learned import Tokenizer
from ...data.types import Source
from ...zoo.formats import run_folder
from ..engine.job import Batch, Job
from ..recipes.recurrent import SkipThoughtRecipe
from .initialization.starting_point import starting_point
from .parts.plan import TrainingPlan
from .parts.softmax import OutputLoss, choose_softmax, exact_loss
from .parts.validation import evaluation_batches, hold_out, loss_validator
from .translation import shift_right

log = logging.getLogger("lexax")

_SIDES = "previous", "following"
_SAMPLES, _MAX_VALIDATED = 1500, 2000


def neighbours_loss(
    model: nn.Module, batch: Batch, train: bool, special: SpecialTokens, output_loss: OutputLoss = exact_loss
) -> tuple[Array, Array]:
    inputs = [shift_right(batch[side], batch[f"{side}_segments"], special) for side in _SIDES]
    features = jnp.concatenate(model.features(batch["sentence"], *inputs, train), axis=1)
    labels = jnp.concatenate([batch[side] for side in _SIDES], axis=1)
    scored = labels != special.pad
    return output_loss(model, features, labels, scored, batch), scored.sum()


def prepare(recipe: SkipThoughtRecipe, data: Source, valid: Source | None, resumed: Path | None) -> Job:
    # A resumed run must split sentences as it did before. One that records no limit had none.
    longest = run_folder.read_config(resumed)["model"].get("longest_paragraph") if resumed else MAX_PARAGRAPH
    read = partial(
        read_prose, encoding=recipe.encoding, fields=recipe.fields, language=recipe.language, longest_paragraph=longest
    )
    prose, valid_prose = read(data), None if valid is None else read(valid)
    start = starting_point(recipe, [prose.sentences], resumed, Tokenizer)
    module, tokenizer = start.eval_module, start.tokenizer

    def encode(prose: Prose) -> Triples:
        return encode_triples(prose, tokenizer, module.config.max_length, module.config.embedding)

    valid_triples = triples = encode(prose)
    if valid_prose is None:
        # Neighbouring triples share sentences, so one contiguous block is held out.
        examples, held_out = np.split(triples.usable, [len(hold_out(triples.usable)[0])])
    else:
        valid_triples = encode(valid_prose)
        examples, held_out = triples.usable, valid_triples.usable[:_MAX_VALIDATED]
    log.info(f"{len(examples):,} sentences to train on, {len(held_out):,} to validate on, {len(tokenizer):,} tokens")

    plan = TrainingPlan(start, len(triples.sequences["sentence"].values))
    plain = Batches(triples.sequences, plan.batch_tokens, "bucketed", examples=examples, **plan.batch_options)
    labels, loss = triples.sequences["previous"].values, partial(neighbours_loss, special=tokenizer.special)
    output_loss, batches = choose_softmax(recipe.softmax, plan, plain, labels, _SIDES, module.config.max_length)
    shown = np.arange(0, len(prose.sentences), len(prose.sentences) // _SAMPLES + 1)
    return plan.job(
        partial(loss, output_loss=output_loss),
        batches,
        plain.steps_per_epoch,
        digests=[prose.sentences.digest, valid_prose and valid_prose.sentences.digest],
        validate=loss_validator(
            module, loss, evaluation_batches(module, valid_triples.sequences, held_out, "bucketed")
        ),
        samples=[[str(number), text[:200]] for number, text in zip(shown, prose.sentences.take(shown), strict=True)],
        metadata={"longest_paragraph": longest},
    )

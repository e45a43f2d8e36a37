"""From a source text to a target text."""

import json
import logging
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from ...data.batching.batches import Batches
from ...data.examples.pairs import Pairs, encode_pairs
from ...data.io.text import Text
from ...data.readers.pairs import read_pairs
from ...data.tokenizers.learned import END, START, Tokenizer
from ...zoo import decoding
from ...zoo.configs.search import Search
from ...zoo.formats import run_folder
from ...zoo.pipelines.generation.translator import LENGTH_SLACK, Translator
from ..engine.dense import evaluation_tokens, mean_loss
from ..engine.job import Batch, Job
from ..metrics.text_scores import overlap_scores
from ..recipes.translation import TranslationRecipe
from .networks import hold_out, network_job, resolve_batch_size, row_multiple, starting_point
from .softmax import OutputLoss, choose_softmax, exact_loss

log = logging.getLogger("lexax")

_MOST_DECODED = 2000  # validation pairs
_SAMPLES = 12  # for the report


def translation_loss(
    model: Any, batch: Batch, train: bool, output_loss: OutputLoss = exact_loss, teacher_forcing: float = 1.0
) -> tuple[Array, Array]:
    """The decoder reads each true target one token late, after a start symbol, and is scored on the next token."""
    source, target, segments = batch["source"], batch["target"], batch["target_segments"]
    inputs = shift_right(target, segments)
    if train and teacher_forcing < 1:
        module, variables = model.unbind()
        forced = jax.random.bernoulli(model.make_rng("dropout"), teacher_forcing, inputs.shape)
        decoder = decoding.decoder_of(module, inputs.shape[1], START, END)
        inputs = decoding.scheduled_sampling(decoder, variables["params"], source, inputs, forced)
    packing = (batch["source_segments"], segments) if model.config.packs else ()
    features, scored = model.features(source, inputs, *packing, train), segments != 0
    return output_loss(model, features, target, scored, batch), scored.sum()


def shift_right(target: Array, segments: Array) -> Array:
    follows = segments == jnp.pad(segments[:, :-1], ((0, 0), (1, 0)))
    return jnp.where(follows, jnp.roll(target, 1, axis=1), START)


def pairs_for(module: Any, tokenizer: Tokenizer, texts: tuple[Text, Text], purpose: str) -> Pairs:
    return encode_pairs(*texts, tokenizer, module.config.max_length, purpose, module.config.embedding)


def one_epoch(module: Any, pairs: Pairs, examples: np.ndarray) -> list[Batch]:
    """Batches for evaluation."""
    tokens = evaluation_tokens(module.vocab_size)
    return Batches(pairs.sequences, tokens, "packed" if module.config.packs else "bucketed", examples=examples).epoch()


def prepare(recipe: TranslationRecipe, data: Any, valid: Any, resumed: Path | None) -> Job:
    texts = read_pairs(data, recipe.encoding, recipe.fields)
    valid_texts = texts if valid is None else read_pairs(valid, recipe.encoding, recipe.fields)
    initial = starting_point(recipe, texts if recipe.model.embedding == "table" else texts[1:], resumed)
    exact, tokenizer = initial.exact, initial.tokenizer
    pairs = pairs_for(exact, tokenizer, texts, "training")
    if valid is None:
        valid_pairs, (examples, held_out) = pairs, hold_out(pairs.usable, texts[0].fingerprints())
    else:
        valid_pairs = pairs_for(exact, tokenizer, valid_texts, "validation")
        examples, held_out = pairs.usable, valid_pairs.usable
    log.info(f"{len(examples):,} pairs to train on, {len(held_out):,} to validate on, {len(tokenizer):,} tokens")

    # A decoder that reads its own outputs writes one example a row.
    batching = "bucketed" if recipe.batching == "packed" and recipe.teacher_forcing < 1 else recipe.batching
    options: dict[str, Any] = {"seed": recipe.seed, "examples": examples, "row_multiple": row_multiple(recipe)}
    recipe, batch_tokens = resolve_batch_size(
        recipe, initial, max(len(side.values) for side in pairs.sequences.values()), resumed
    )
    plain = Batches(pairs.sequences, batch_tokens, batching, **options)
    labels = pairs.sequences["target"].values
    output_loss, batches = choose_softmax(recipe, exact, labels, plain, ["target"], recipe.label_smoothing)
    length_ratio = _length_ratio(pairs, examples)

    evaluate = mean_loss(exact, translation_loss)
    held_out = held_out[:: len(held_out) // _MOST_DECODED + 1]
    valid_batches = one_epoch(exact, valid_pairs, held_out) if len(held_out) else []
    sources, references = (text.take(held_out) for text in valid_texts)
    translator = Translator(exact, None, tokenizer, length_ratio)

    def validate(params: PyTree) -> dict[str, float]:
        translator.params = params
        outputs = [found[0].text if found else "" for found in translator.decode(sources, Search(beam=1))]
        scores = overlap_scores(outputs, [[reference] for reference in references], tokenizer.lowercases)
        return {"loss": evaluate({"params": params}, valid_batches), "bleu": scores["bleu"], "chrf": scores["chrf"]}

    return network_job(
        recipe,
        initial,
        partial(translation_loss, output_loss=output_loss, teacher_forcing=recipe.teacher_forcing),
        batches,
        plain.steps_per_epoch,
        validate=validate if len(held_out) else None,
        # Unlike BLEU, chrF tells checkpoints apart on short outputs and in scripts that have no spaces.
        score=lambda figures: figures["chrf"],
        model={"length_ratio": length_ratio},
        **pairs_record(texts, None if valid is None else valid_texts, held_out if len(held_out) else examples),
    )


def pairs_record(texts: tuple[Text, Text], valid: tuple[Text, Text] | None, shown: np.ndarray) -> dict[str, Any]:
    """What the run folder keeps of the text, as keywords of `network_job`. The samples come from among `shown`."""
    samples = list(zip(*(text.take(shown[:: len(shown) // _SAMPLES + 1]) for text in valid or texts), strict=True))
    return {
        "data": {"data": [text.digest for text in texts], "valid": valid and [text.digest for text in valid]},
        "files": {run_folder.SAMPLES: json.dumps(samples)},
    }


def _length_ratio(pairs: Pairs, examples: np.ndarray) -> float:
    """Target tokens to allow for each source token: enough for all but the most lopsided pairs, with room to spare."""
    source, target = (pairs.sequences[side].lengths[examples] for side in ("source", "target"))
    return round(max(1.5, 1.2 * float(np.quantile((target - LENGTH_SLACK) / source, 0.999))), 2)

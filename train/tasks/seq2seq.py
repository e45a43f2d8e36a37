"""T5 and BART on pairs of texts. The loss is translation's, but sources may be long and decoding is costly."""

import logging
import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ...data.batching.batches import Batches
from ...data.examples.pairs import Pairs, encode_pairs
from ...data.examples.repeats import repeats_ngram, unrepeated_size
from ...data.readers.pairs import read_pairs
from ...data.tokenizers.seq2seq import Seq2SeqTokenizer
from ...data.types import Json, Source
from ...zoo.formats.huggingface.generation_config import GenerationConfig
from ...zoo.pipelines.generation.translator import LENGTH_SLACK
from ..engine.job import Job
from ..recipes.seq2seq import Seq2SeqRecipe
from .initialization.starting_point import starting_point
from .parts.plan import TrainingPlan
from .parts.softmax import exact_loss
from .parts.validation import loss_validator, split_pairs
from .translation import length_ratio_of, pair_batches, pair_digests, sample_pairs, translation_loss

log = logging.getLogger("lexax")

_VALIDATED = 200, 2000  # pairs: a tenth of the training pairs, within these bounds
_BEAM, _NGRAM, _SAMPLED_TARGETS = 4, 3, 2000
_RARE = 0.05
"""If a smaller share of the targets repeats an n-gram, then a repeat in an output is more likely a loop."""


def prepare(recipe: Seq2SeqRecipe, data: Source, valid: Source | None, resumed: Path | None) -> Job:
    texts = read_pairs(data, recipe.encoding, recipe.fields)
    valid_texts = None if valid is None else read_pairs(valid, recipe.encoding, recipe.fields)
    start = starting_point(recipe, texts, resumed, Seq2SeqTokenizer)
    module, tokenizer = start.eval_module, start.tokenizer
    tokenizer.prefix = tokenizer.prefix if recipe.prefix is None else recipe.prefix
    if tokenizer.prefix:
        log.info(f"Every source starts with {tokenizer.prefix!r}")
    length = recipe.training_length(module.config.max_length)
    encode = partial(encode_pairs, tokenizer=tokenizer, max_length=length, truncate=True)
    pairs = encode(*texts, purpose="training")
    valid_pairs = encode(*valid_texts, purpose="validation") if valid_texts else pairs
    examples, held_out = split_pairs(pairs.usable, valid_pairs.usable if valid_texts else None, texts[0])
    if len(held_out) > (most := int(np.clip(len(examples) // 10, *_VALIDATED))):
        log.info(f"Validating on {most:,} of those, to save time")
        held_out = held_out[np.linspace(0, len(held_out) - 1, most).astype(int)]

    defaults = _generation_defaults(pairs, examples, tokenizer, module.config.max_length)
    # A checkpoint's own lengths and penalties suit the task that it had before.
    start = replace(start, generation_config=GenerationConfig(defaults))
    plan = TrainingPlan(start, max(len(side.values) for side in pairs.sequences.values()))
    batches = Batches(
        pairs.sequences, plan.batch_tokens, recipe.batching, examples=examples, few_shapes=True, **plan.batch_options
    )
    loss = partial(translation_loss, special=tokenizer.special)
    return plan.job(
        partial(loss, output_loss=partial(exact_loss, smoothing=recipe.label_smoothing)),
        batches,
        batches.steps_per_epoch,
        digests=pair_digests(texts, valid_texts),
        validate=loss_validator(module, loss, pair_batches(module, valid_pairs, held_out)),
        samples=sample_pairs(valid_texts or texts, held_out if len(held_out) else examples),
        metadata={"length_ratio": length_ratio_of(pairs, examples)},
    )


def _generation_defaults(
    pairs: Pairs, examples: np.ndarray, tokenizer: Seq2SeqTokenizer, max_length: int
) -> dict[str, Json]:
    """Settings that suit these targets, under the names that transformers has for them."""
    sources, targets = pairs.sequences["source"], pairs.sequences["target"]
    longest = math.ceil(1.5 * np.quantile(targets.lengths[examples], 0.999)) + LENGTH_SLACK
    defaults: dict[str, Json] = {"num_beams": _BEAM, "max_new_tokens": min(longest, max_length)}
    sample = [targets[index].tolist() for index in examples[:: len(examples) // _SAMPLED_TARGETS + 1]]
    # Only summaries: a translation must be free to repeat what its source repeats.
    shortens = 2 * len(targets.values) < len(sources.values)
    if shortens and np.mean([repeats_ngram(ids, _NGRAM) for ids in sample]) < _RARE:
        defaults["no_repeat_ngram_size"] = _NGRAM
    elif shortens and (size := unrepeated_size((ids, 0) for ids in sample)):
        defaults["no_repeat_ngram_size"] = size
    special = tokenizer.special
    defaults["suppress_tokens"] = sorted({special.pad, special.start or special.pad} - {tokenizer.end})
    if tokenizer.first is not None:
        defaults["forced_bos_token_id"] = tokenizer.first
    return defaults

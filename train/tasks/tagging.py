"""Tagging with BERT: each word gets a BIO tag, and the tags spell labelled spans."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree

from ...data.examples.tags import split_words, tag_windows, window_tags, word_tags
from ...data.io.text import Text
from ...data.readers.tagging.schemes import OUTSIDE, Span
from ...data.readers.tagging.tagged import Tagged, read_tagged
from ...data.tokenizers.bert import BertTokenizer
from ...data.types import Json, Source
from ...zoo.abilities import Tags
from ...zoo.models.bert import Bert
from ...zoo.pipelines.encoders.encoder import encode_packed
from ...zoo.pipelines.encoders.tagger import WINDOW, Tagger
from ...zoo.pipelines.network import Network
from ..engine.job import Batch, Job
from ..metrics.label_scores import span_scores
from ..recipes.pretrained import BertTagRecipe
from .classification import packed_batches
from .initialization.heads import with_new_head
from .initialization.starting_point import starting_point
from .parts.plan import TrainingPlan
from .parts.validation import digest_of, hold_out

log = logging.getLogger("lexax")

_SAMPLES, _SAMPLE_LENGTH, _MAX_VALIDATED = 100, 1000, 2000


def tag_loss(model: Bert, batch: Batch, train: bool) -> tuple[Array, Array]:
    logits, scored = model.tag_logits(encode_packed(model, batch, train), train), batch["tags"] != 0
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.maximum(batch["tags"] - 1, 0))
    return jnp.where(scored, losses, 0).sum(), scored.sum()


def found_spans(tagger: Tags, examples: Sequence[Tagged]) -> list[list[Span]]:
    found = tagger.tag([each.words or each.text for each in examples])
    return [[Span(entity["start"], entity["end"], entity["label"]) for entity in entities] for entities in found]


def score_tagger(tagger: Tags, examples: Sequence[Tagged]) -> dict[str, Json]:
    return span_scores(found_spans(tagger, examples), [each.spans for each in examples])


def prepare(recipe: BertTagRecipe, data: Source, valid: Source | None, resumed: Path | None) -> Job:
    everything = read_tagged(data, recipe.encoding, recipe.fields)
    (text := Text("the tagged texts")).extend(each.text for each in everything)
    if valid is None:
        examples, held_out = (
            [everything[i] for i in part] for part in hold_out(np.arange(len(text)), text.fingerprints())
        )
    else:
        examples, held_out = everything, read_tagged(valid, recipe.encoding, recipe.fields)
    digests = [digest_of(everything), None if valid is None else digest_of(held_out)]
    held_out = held_out[:: len(held_out) // _MAX_VALIDATED + 1]
    labels = sorted({span.label for each in everything for span in each.spans})
    tags = [OUTSIDE, *(f"{prefix}-{label}" for label in labels for prefix in "BI")]
    log.info(f"{len(examples):,} texts to train on, {len(held_out):,} to validate on, to find {', '.join(labels[:20])}")

    def reuse_head(init: Network) -> PyTree:
        if not (isinstance(init, Tagger) and set(tags) <= set(init.tags)):
            return {}
        log.info("Keeping the head of --init, which has these tags")
        columns = [list(init.tags).index(tag) for tag in tags]
        return {
            "classifier": {name: np.asarray(array)[..., columns] for name, array in init.params["classifier"].items()}
        }

    start = starting_point(
        recipe, [text], resumed, BertTokenizer, reuse_head=reuse_head, head="tags", classes=len(tags)
    )
    module, tokenizer = start.eval_module, start.tokenizer
    length = recipe.training_length(module.config.max_length, WINDOW)
    words = list(split_words([each.text for each in examples], tokenizer, [None] * len(examples)))
    marks, widened = zip(*map(word_tags, words, (each.spans for each in examples)), strict=True)
    if count := sum(widened):
        first = next(each.text for each, some in zip(examples, widened, strict=True) if some)
        log.warning(f"{count:,} spans start or end inside a word, and take all of it. The first is in {first[:60]!r}")
    windows = tag_windows(words, tokenizer, length)
    targets = window_tags(words, marks, {tag: n for n, tag in enumerate(tags)}, windows, len(tokenizer.prefix_ids))
    counts = np.bincount(targets.values, minlength=len(tags) + 1)[1:] + 1
    plan = TrainingPlan(with_new_head(start, counts / counts.max()), len(targets.values))
    batches = packed_batches(plan, windows.inputs, {}, None, tags=targets)

    def validate(params: PyTree) -> dict[str, float]:
        scores = score_tagger(Tagger(module, params, tokenizer, tags, length), held_out)
        return {name: scores[name] for name in ("precision", "recall", "f1")}

    shown = [each for each in held_out or examples if each.spans and len(each.text) <= _SAMPLE_LENGTH]
    return plan.job(
        tag_loss,
        batches,
        batches.steps_per_epoch,
        digests=digests,
        validate=validate if any(each.spans for each in held_out) else None,
        score=lambda metrics: metrics["f1"],
        samples=[[json.dumps(each)] for each in shown[:: len(shown) // _SAMPLES + 1]],
        metadata={"tags": tags, "window": length},
        unit="words",
    )

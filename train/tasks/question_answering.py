"""Extractive question answering with BERT."""

import logging
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ...data.examples.spans import answer_tokens, question_windows
from ...data.io.text import Text
from ...data.readers.questions import Question, read_questions
from ...data.tokenizers.bert import BertTokenizer
from ...data.types import Source
from ...zoo.abilities import Answers
from ...zoo.layers.positions import positions_in_segments
from ...zoo.models.bert import Bert
from ...zoo.pipelines.encoders.encoder import encode_packed
from ...zoo.pipelines.encoders.reader import WINDOW, Reader
from ..engine.job import Batch, Job
from ..metrics.label_scores import answer_scores
from ..recipes.pretrained import BertQARecipe
from .classification import packed_batches
from .initialization.starting_point import starting_point
from .parts.plan import TrainingPlan
from .parts.validation import digest_of, hold_out

log = logging.getLogger("lexax")

_SAMPLES, _MAX_VALIDATED = 8, 1000


def span_loss(model: Bert, batch: Batch, train: bool) -> tuple[Array, Array]:
    """For each end of the answer, a softmax over the tokens of its own window."""
    logits, segments = model.span_logits(encode_packed(model, batch, train)), batch["tokens_segments"]
    together = segments[:, :, None, None] == segments[:, None, :, None]
    losses = jax.nn.logsumexp(jnp.where(together, logits[:, None], -jnp.inf), axis=2) - logits
    ends = jnp.stack([batch["start"], batch["end"]], -1)
    right = (positions_in_segments(segments)[..., None] == ends) & (segments != 0)[..., None]
    return jnp.where(right, losses, 0).sum() / 2, right[..., 0].sum()


def score_reader(reader: Answers, questions: list[Question]) -> dict[str, float]:
    return answer_scores(reader.answer([each[:2] for each in questions]), [each.answers for each in questions])


def prepare(recipe: BertQARecipe, data: Source, valid: Source | None, resumed: Path | None) -> Job:
    everything = read_questions(data, recipe.encoding, recipe.fields)
    if valid is None:
        # Neighbours share contexts, so the last questions are held out, with all others on the same contexts.
        kept = len(hold_out(np.arange(len(everything)))[0])
        contexts = {each.context for each in everything[kept:]}
        questions, held_out = ([each for each in everything if (each.context in contexts) == held] for held in (0, 1))
        if len(held_out) > len(everything) / 4:
            questions, held_out = everything, []
    else:
        questions, held_out = everything, read_questions(valid, recipe.encoding, recipe.fields)
    digests = [digest_of(everything), None if valid is None else digest_of(held_out)]
    held_out = held_out[:: len(held_out) // _MAX_VALIDATED + 1]

    text = Text("the questions")
    text.append(list(dict.fromkeys(part for question in questions for part in question[:2])))
    start = starting_point(recipe, [text], resumed, BertTokenizer, head="spans")
    module, tokenizer = start.eval_module, start.tokenizer
    windows = question_windows(questions, tokenizer, recipe.training_length(module.config.max_length, WINDOW))
    log.info(f"{len(questions):,} questions to train on, {len(held_out):,} to validate on")
    ends = dict(zip(("start", "end"), answer_tokens(questions, windows).T, strict=True))
    plan = TrainingPlan(start, len(windows.inputs.tokens.values))
    batches, shown = packed_batches(plan, windows.inputs, ends), held_out or questions
    return plan.job(
        span_loss,
        batches,
        batches.steps_per_epoch,
        digests=digests,
        validate=(lambda params: score_reader(Reader(module, params, tokenizer), held_out)) if held_out else None,
        score=lambda metrics: metrics["f1"],
        samples=[[each.question, each.context, each.answers[0]] for each in shown[:: len(shown) // _SAMPLES + 1]],
        unit="windows",
    )

"""From a question and a context to the span that answers it, with BERT."""

import json
import logging
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xxhash
from jaxtyping import Array, PyTree

from ...data.examples.spans import answer_tokens, question_windows
from ...data.io.text import Text
from ...data.readers.questions import Question, read_questions
from ...data.tokenizers.bert import BertTokenizer
from ...zoo.formats import run_folder
from ...zoo.layers.positions import positions_in_segments
from ...zoo.pipelines.encoders.encoder import encode_packed, packed
from ...zoo.pipelines.encoders.reader import WINDOW, Reader
from ..engine.job import Batch, Job
from ..metrics.label_scores import answer_scores
from ..recipes.pretrained import BertQARecipe
from .networks import hold_out, network_job, resolve_batch_size, row_multiple, starting_point, training_length

log = logging.getLogger("lexax")

_SAMPLES, _MOST_VALIDATED = 8, 1000


def span_loss(model: Any, batch: Batch, train: bool) -> tuple[Array, Array]:
    """For each end of the answer, a softmax over the tokens of its own window."""
    logits, segments = model.span_logits(encode_packed(model, batch, train)), batch["tokens_segments"]
    together = segments[:, :, None, None] == segments[:, None, :, None]
    losses = jax.nn.logsumexp(jnp.where(together, logits[:, None], -jnp.inf), axis=2) - logits
    ends = jnp.stack([batch["start"], batch["end"]], -1)
    right = (positions_in_segments(segments)[..., None] == ends) & (segments != 0)[..., None]
    return jnp.where(right, losses, 0).sum() / 2, right[..., 0].sum()


def score_reader(reader: Reader, questions: list[Question]) -> dict[str, float]:
    return answer_scores(reader.answer([each[:2] for each in questions]), [each.answers for each in questions])


def prepare(recipe: BertQARecipe, data: Any, valid: Any, resumed: Path | None) -> Job:
    everything = read_questions(data, recipe.encoding, recipe.fields)
    if valid is None:
        # Questions share contexts with their neighbours, so those held out are the last, with all on their contexts.
        kept = len(hold_out(np.arange(len(everything)))[0])
        contexts = {each.context for each in everything[kept:]}
        questions, held_out = ([each for each in everything if (each.context in contexts) == held] for held in (0, 1))
        if len(held_out) > len(everything) / 4:
            questions, held_out = everything, []
    else:
        questions, held_out = everything, read_questions(valid, recipe.encoding, recipe.fields)
    digests = {"data": _digest(everything), "valid": None if valid is None else _digest(held_out)}
    held_out = held_out[:: len(held_out) // _MOST_VALIDATED + 1]

    text = Text("the questions")
    text.append(list(dict.fromkeys(part for question in questions for part in question[:2])))
    initial = starting_point(recipe, (text,), resumed, BertTokenizer, head="spans")
    exact, tokenizer = initial.exact, initial.tokenizer
    most = exact.config.max_length
    windows = question_windows(
        questions, tokenizer, training_length(recipe, most) if recipe.length else min(WINDOW, most)
    )
    log.info(f"{len(questions):,} questions to train on, {len(held_out):,} to validate on")
    ends = dict(zip(("start", "end"), answer_tokens(questions, windows).T, strict=True))
    recipe, batch_tokens = resolve_batch_size(recipe, initial, len(windows.inputs.tokens.values), resumed)
    batches = packed(windows.inputs, batch_tokens, ends, seed=recipe.seed, row_multiple=row_multiple(recipe))

    def validate(params: PyTree) -> dict[str, float]:
        return score_reader(Reader(exact, params, tokenizer), held_out)

    shown = held_out or questions
    samples = [[each.question, each.context, each.answers[0]] for each in shown[:: len(shown) // _SAMPLES + 1]]
    return network_job(
        recipe,
        initial,
        span_loss,
        batches,
        batches.steps_per_epoch,
        unit="windows",
        validate=validate if held_out else None,
        score=lambda figures: figures["f1"],
        data=digests,
        files={run_folder.SAMPLES: json.dumps(samples)},
    )


def _digest(questions: list[Question]) -> str:
    digest = xxhash.xxh3_128()
    for question in questions:
        digest.update(json.dumps(question).encode())
    return digest.hexdigest()

"""Training sentence vectors (Reimers and Gurevych 2019), against the other texts of the whole batch.

For an anchor a with a positive p, and negatives n (Henderson et al. 2017); and for rated pairs (Su 2022):

    loss = log(1 + sum over n of exp((cos(a, n) - cos(a, p)) / temperature))
    loss = log(1 + sum over pairs i rated below j of exp((cos_i - cos_j) / temperature))
"""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from ...data.batching.contrastive import NEGATIVE, POSITIVE, ContrastiveBatches
from ...data.errors import UserError
from ...data.examples.encoding import encode_lines
from ...data.examples.matches import contrasts
from ...data.io.text import Text
from ...data.ragged import Ragged
from ...data.readers.retrieval.matches import Matches, read_matches
from ...data.tokenizers.bert import BertTokenizer
from ...data.types import Source
from ...zoo.formats.huggingface.sentence_transformers import Pooling
from ...zoo.kernels.devices import row_parts, split_rows
from ...zoo.kernels.dropout import in_microbatch
from ...zoo.kernels.matmul import product
from ...zoo.layers.basic import WHOLE_BATCH, batch_key
from ...zoo.models.bert import Bert
from ...zoo.pipelines.encoders.encoder import Encoder
from ..engine.dense import MICROBATCHES
from ..engine.job import Batch, Job
from ..metrics.search_scores import match_scores
from ..recipes.pretrained import BertEmbedRecipe
from .initialization.starting_point import starting_point
from .parts.plan import TrainingPlan
from .parts.validation import digest_of, hold_out

log = logging.getLogger("lexax")

_LEAST_EXAMPLES = 32  # in a default batch, since they are each other's negatives
_SAMPLES, _MAX_VALIDATED, _MAX_NEIGHBOURS = 500, 1000, 2000
_METRICS = {"pairs": "mrr@10", "ratings": "spearman", "labels": "accuracy"}
_EXCLUDED = -1e9


def pooled_vectors(model: Bert, batch: Batch, train: bool, count: int) -> Array:
    """A unit vector for each of `count` slots.

    A batch too large for memory is read in parts, and again for the gradient, with only the vectors kept between
    (Gao et al. 2021). The result is that of the whole batch.
    """

    def sums(model: Bert, rows: Batch) -> Array:
        states = model.encode(rows["tokens"], rows["tokens_segments"], train=train)
        return jax.ops.segment_sum(states.reshape(-1, states.shape[-1]), rows["slots"].ravel(), count + 1)[1:]

    rows, parts = {name: batch[name] for name in ("tokens", "tokens_segments", "slots")}, batch.get(MICROBATCHES, 1)
    if not train:
        total = sums(model, rows)
    else:
        key, (module, variables) = batch_key(model), model.unbind()

        def of_part(index: Array | int, rows: Batch) -> Array:
            with in_microbatch(jnp.asarray(index), parts):
                return nn.apply(sums, module)(variables, rows, rngs={WHOLE_BATCH: key})

        def add(total: Array, part: PyTree) -> tuple[Array, None]:
            return total + jax.checkpoint(of_part, prevent_cse=False)(*part), None

        if parts == 1:
            total = of_part(0, rows)
        else:
            split = jax.tree.map(
                lambda each: split_rows(each, parts, row_parts(jax.sharding.get_abstract_mesh())), rows
            )
            total = jax.lax.scan(add, jnp.zeros((count, model.config.dim)), (jnp.arange(parts), split))[0]
    return total * jax.lax.rsqrt(jnp.square(total).sum(-1, keepdims=True) + 1e-6)


def contrastive_loss(model: Bert, batch: Batch, train: bool, temperature: float, texts: int) -> tuple[Array, Array]:
    """Each example has `texts` slots. `targets` relates its first, or both of two, to every slot."""
    relation = batch["targets"].reshape(-1, *batch["targets"].shape[2:])
    examples, anchors, candidates = relation.shape
    vectors = pooled_vectors(model, batch, train, examples * texts)
    scores = (
        product("ead,cd->eac", vectors.reshape(examples, texts, -1)[:, :anchors], vectors[:candidates]) / temperature
    )
    against = jax.nn.logsumexp(jnp.where(relation == NEGATIVE, scores, _EXCLUDED), -1, keepdims=True)
    positives = (relation == POSITIVE).sum(-1)
    losses = jnp.where(relation == POSITIVE, jax.nn.softplus(against - scores), 0).sum(-1) / positives.clip(1)
    return losses.sum(), (positives > 0).sum()


def ranking_loss(model: Bert, batch: Batch, train: bool, temperature: float) -> tuple[Array, Array]:
    ranks = batch["targets"].ravel()
    vectors = pooled_vectors(model, batch, train, 2 * len(ranks))
    scores = (vectors[0::2] * vectors[1::2]).sum(-1) / temperature
    below = (ranks[:, None] < ranks) & (ranks[:, None] > 0)
    loss = jax.nn.softplus(jax.nn.logsumexp(jnp.where(below, scores[:, None] - scores, _EXCLUDED)))
    return loss * (ranks > 0).sum(), (ranks > 0).sum()


def prepare(recipe: BertEmbedRecipe, data: Source, valid: Source | None, resumed: Path | None) -> Job:
    everything = read_matches(data, recipe.learn, recipe.encoding, recipe.fields)
    kind = everything.kind
    (firsts := Text("the texts")).extend(each[0] for each in everything.texts)
    if valid is None:
        examples, held_out = (
            _take(everything, part) for part in hold_out(np.arange(len(firsts)), firsts.fingerprints())
        )
    else:
        examples = everything
        held_out = read_matches(valid, kind, recipe.encoding, recipe.fields, "dev")
    digests = [digest_of(everything), None if valid is None else digest_of(held_out)]
    held_out = _sample(held_out, _MAX_VALIDATED)
    if len(examples.texts) < 2:
        raise UserError("an embedder needs at least two examples, since it learns to tell them apart")
    what = {"pairs": "texts with their matches", "ratings": "rated pairs", "labels": "labelled texts"}[kind]
    log.info(f"{len(examples.texts):,} {what} to train on (--learn {kind}), {len(held_out.texts):,} to validate on")

    all_text = Text("the texts")
    if not (recipe.init or resumed):  # Only a new vocabulary needs it.
        all_text.extend(text for each in everything.texts for text in each)
    start = starting_point(replace(recipe, learn=kind), [all_text], resumed, BertTokenizer, head="none")
    module, tokenizer, pooling = start.eval_module, start.tokenizer, _pooling(start.pooling, recipe)
    prompts = pooling.search_prompts if kind == "pairs" else (pooling.prompt(),) * 2
    texts, draw, relate = contrasts(examples, prompts)
    length = recipe.training_length(module.config.max_length, pooling.max_length)
    tokens, pooled = _tokenized(texts, tokenizer, length, pooling, prompts)

    lengths = np.append(tokens.lengths, 0)[draw(np.random.default_rng(0))]
    plan = TrainingPlan(start, int(lengths.sum()), least_batch_tokens=int(_LEAST_EXAMPLES * lengths.sum(1).mean()))
    batches = ContrastiveBatches(tokens, pooled, draw, relate, plan.batch_tokens, **plan.batch_options)
    known, shown = _sample(examples, _MAX_NEIGHBOURS), _sample(held_out if held_out.texts else examples, _SAMPLES)

    def validate(params: PyTree) -> dict[str, float]:
        (model := Encoder(module, params, tokenizer)).pooling = pooling
        return {name: value or 0.0 for name, value in match_scores(model, held_out, known).items()}

    contrastive = partial(contrastive_loss, texts=lengths.shape[1])
    return plan.job(
        partial(ranking_loss if kind == "ratings" else contrastive, temperature=recipe.temperature),
        batches,
        batches.steps_per_epoch,
        digests=digests,
        validate=validate if len(held_out.texts) > 1 else None,
        score=lambda metrics: metrics[_METRICS[kind]],
        samples=[[each[0][:200]] for each in shown.texts],
        metadata={"pooling": asdict(pooling), "learned": kind},
        unit="examples",
        whole_batch=True,
    )


def _pooling(theirs: Pooling | None, recipe: BertEmbedRecipe) -> Pooling:
    """That of --init, or else the mean. The loss compares cosines, so the vectors get unit length."""
    pooling = replace(theirs or Pooling(), normalize=True, similarity="cosine", truncate_dim=None)
    if pooling.mode == "max":
        raise UserError("--init pools by the maximum, and bert-embed trains the mean, the first token or the last")
    prompts = dict(zip(("query", "document"), recipe.prompts, strict=False))
    return replace(pooling, prompts=pooling.prompts | prompts)


def _tokenized(
    texts: list[str], tokenizer: BertTokenizer, length: int, pooling: Pooling, prompts: Sequence[str]
) -> tuple[Ragged, np.ndarray]:
    """The tokens of texts that start with one of `prompts`, and the first and the last to pool in each."""
    (prepared := Text("the texts")).extend(map(pooling.prepared, texts))
    ids = encode_lines(prepared, tokenizer)
    tokens = tokenizer.build_inputs(([ids[index].tolist()] for index in range(len(ids))), length, "texts").tokens
    unpooled = {prompt: pooling.unpooled_tokens(prompt, tokenizer) for prompt in sorted(prompts, key=len, reverse=True)}
    last = tokens.lengths - 1
    first = np.minimum([unpooled[next(filter(text.startswith, unpooled))] for text in texts], last)
    return tokens, np.stack(
        [last if pooling.mode == "lasttoken" else first, first if pooling.mode == "cls" else last], 1
    )


def _take(matches: Matches, indices: np.ndarray) -> Matches:
    values = np.array(matches.values)[indices].tolist() if len(matches.values) else ()
    return Matches(matches.kind, [matches.texts[index] for index in indices], values)


def _sample(matches: Matches, most: int) -> Matches:
    return _take(matches, np.arange(0, len(matches.texts), len(matches.texts) // most + 1))

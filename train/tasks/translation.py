"""Translation, and any other task from a source text to a target text."""

from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from ...data.batching.batches import Batches
from ...data.examples.pairs import Pairs, encode_pairs
from ...data.io.text import Text
from ...data.readers.pairs import read_pairs
from ...data.tokenizers.base import BaseTokenizer, SpecialTokens
from ...data.tokenizers.learned import Tokenizer
from ...data.tokenizers.seq2seq import Seq2SeqTokenizer
from ...data.types import Arrays, Source
from ...zoo import decoding
from ...zoo.configs.search import Search
from ...zoo.pipelines.generation.translator import LENGTH_SLACK, Translator
from ..engine.job import Batch, Job
from ..metrics.text_scores import baseline_scores, overlap_scores
from ..recipes.translation import TranslationRecipe
from .initialization.starting_point import starting_point
from .parts.plan import TrainingPlan
from .parts.softmax import OutputLoss, choose_softmax, exact_loss
from .parts.validation import evaluation_batches, loss_validator, split_pairs

_MAX_DECODED = 2000  # validation pairs
_SAMPLES = 12  # for the report


def translation_loss(
    model: nn.Module,
    batch: Batch,
    train: bool,
    special: SpecialTokens,
    output_loss: OutputLoss = exact_loss,
    teacher_forcing: float = 1.0,
) -> tuple[Array, Array]:
    """The decoder reads the start token and then the target, and is scored on each next token."""
    source, target, segments = batch["source"], batch["target"], batch["target_segments"]
    inputs = shift_right(target, segments, special)
    if train and teacher_forcing < 1:
        assert special.start is not None
        module, variables = model.unbind()
        forced = jax.random.bernoulli(model.make_rng("dropout"), teacher_forcing, inputs.shape)
        decoder = decoding.decoder_of(module, inputs.shape[1], special.start, special.ends, padding_token=special.pad)
        inputs = decoding.scheduled_sampling(decoder, variables["params"], source, inputs, forced)
    packing = (batch["source_segments"], segments) if model.config.packs else ()
    features, scored = model.features(source, inputs, *packing, train), segments != 0
    return output_loss(model, features, target, scored, batch), scored.sum()


def shift_right(target: Array, segments: Array, special: SpecialTokens) -> Array:
    """The decoder's inputs: each example of a packed row, one position later, after the start token."""
    assert special.start is not None
    follows = segments == jnp.pad(segments[:, :-1], ((0, 0), (1, 0)))
    return jnp.where(follows, jnp.roll(target, 1, axis=1), special.start)


def pairs_for(module: nn.Module, tokenizer: BaseTokenizer, texts: tuple[Text, Text], purpose: str) -> Pairs:
    config = module.config
    truncate = isinstance(tokenizer, Seq2SeqTokenizer)
    return encode_pairs(*texts, tokenizer, config.max_length, purpose, config.embedding, truncate)


def pair_batches(module: nn.Module, pairs: Pairs, examples: np.ndarray) -> list[Arrays]:
    return evaluation_batches(module, pairs.sequences, examples, "packed" if module.config.packs else "bucketed")


def prepare(recipe: TranslationRecipe, data: Source, valid: Source | None, resumed: Path | None) -> Job:
    texts = read_pairs(data, recipe.encoding, recipe.fields)
    valid_texts = None if valid is None else read_pairs(valid, recipe.encoding, recipe.fields)
    start = starting_point(recipe, texts if recipe.model.embedding == "table" else texts[1:], resumed, Tokenizer)
    module, tokenizer = start.eval_module, start.tokenizer
    pairs = pairs_for(module, tokenizer, texts, "training")
    valid_pairs = pairs_for(module, tokenizer, valid_texts, "validation") if valid_texts else pairs
    examples, held_out = split_pairs(pairs.usable, valid_pairs.usable if valid_texts else None, texts[0])
    held_out = held_out[:: len(held_out) // _MAX_DECODED + 1]

    # Scheduled sampling decodes one example per row.
    batching = "bucketed" if recipe.batching == "packed" and recipe.teacher_forcing < 1 else recipe.batching
    plan = TrainingPlan(start, max(len(side.values) for side in pairs.sequences.values()))
    plain = Batches(pairs.sequences, plan.batch_tokens, batching, examples=examples, **plan.batch_options)
    labels, length_ratio = pairs.sequences["target"].values, length_ratio_of(pairs, examples)
    output_loss, batches = choose_softmax(
        recipe.softmax, plan, plain, labels, ["target"], module.config.max_length, recipe.label_smoothing
    )

    loss = partial(translation_loss, special=tokenizer.special)
    valid_loss = loss_validator(module, loss, pair_batches(module, valid_pairs, held_out))
    sources, targets = (text.take(held_out) for text in valid_texts or texts)
    references = [[target] for target in targets]
    baseline = baseline_scores(sources, references, tokenizer.lowercases, rouge=False) if sources else {}
    translator = Translator(module, None, tokenizer, length_ratio)

    def validate(params: PyTree) -> dict[str, float]:
        assert valid_loss
        translator.params = params
        outputs = [found[0].text if found else "" for found in translator.decode(sources, Search(beam=1))]
        scores = overlap_scores(outputs, references, tokenizer.lowercases)
        return valid_loss(params) | {"bleu": scores["bleu"], "chrf": scores["chrf"]}

    return plan.job(
        partial(loss, output_loss=output_loss, teacher_forcing=recipe.teacher_forcing),
        batches,
        plain.steps_per_epoch,
        digests=pair_digests(texts, valid_texts),
        validate=valid_loss and validate,
        # Unlike BLEU, chrF tells checkpoints apart on short outputs and in scripts that have no spaces.
        score=lambda metrics: metrics["chrf"],
        samples=sample_pairs(valid_texts or texts, held_out if len(held_out) else examples),
        metadata={"length_ratio": length_ratio, "valid_baseline": baseline},
    )


def pair_digests(*splits: tuple[Text, Text] | None) -> list[list[str] | None]:
    return [[text.digest for text in texts] if texts else None for texts in splits]


def sample_pairs(texts: tuple[Text, Text], examples: np.ndarray) -> list[tuple[str, ...]]:
    return list(zip(*(text.take(examples[:: len(examples) // _SAMPLES + 1]) for text in texts), strict=True))


def length_ratio_of(pairs: Pairs, examples: np.ndarray) -> float:
    """Target tokens to allow for each source token: enough for all but the most lopsided pairs, with room to spare."""
    source, target = (pairs.sequences[side].lengths[examples] for side in ("source", "target"))
    return round(max(1.5, 1.2 * float(np.quantile((target - LENGTH_SLACK) / source, 0.999))), 2)

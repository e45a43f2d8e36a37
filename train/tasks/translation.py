"""From a source text to a target text, by teacher forcing."""

import dataclasses
import json
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree

from ...data.batches import Batches
from ...data.errors import UserError
from ...data.parallel import Pairs, encode_pairs, learn_tokenizer
from ...data.pipeline import prefetch
from ...data.sources import read_pairs
from ...data.tokenizer import START, Tokenizer
from ...zoo import architectures, run_folder
from ...zoo.configs import Search
from ...zoo.kernels.cross_entropy import cross_entropy
from ...zoo.translator import LENGTH_SLACK, Translator
from .. import runtime
from ..dense import dense_init, dense_step, mean_loss
from ..job import Batch, Job
from ..optimizers import build_optimizer, build_schedule
from ..recipes.translation import TranslationRecipe
from ..scores import text_scores
from . import embeddings
from .pretrained import adopt, load_init, word_vectors_of

log = logging.getLogger("lexax")

_EPOCHS, _FEWEST_STEPS = 12, 400
_MOST_HELD_OUT = 1000
_MOST_DECODED = 2000  # validation pairs
_SAMPLES = 12  # for the report


def translation_loss(model: Any, batch: Batch, train: bool, smoothing: float = 0.0) -> tuple[Array, Array]:
    """The decoder reads each true target one token late, after a start symbol, and is scored on the next token."""
    target, segments = batch["target"], batch["target_segments"]
    follows = segments == jnp.pad(segments[:, :-1], ((0, 0), (1, 0)))
    inputs = jnp.where(follows, jnp.roll(target, 1, axis=1), START)
    features = model.features(batch["source"], inputs, batch["source_segments"], segments, train)
    losses = cross_entropy(features, model.output_embedding, target, smoothing, model.dtype)
    return jnp.where(segments != 0, losses, 0).sum(), (segments != 0).sum()


def one_epoch(pairs: Pairs, examples: np.ndarray) -> list[Batch]:
    """Batches for evaluation."""
    batches = Batches(pairs.sequences, 2048, examples=examples)
    return [batches(step) for step in range(batches.steps_per_epoch)]


def prepare(recipe: TranslationRecipe, data: Any, valid: Any, resumed: Path | None) -> Job:
    texts = read_pairs(data, recipe.encoding, recipe.fields)
    valid_texts = texts if valid is None else read_pairs(valid, recipe.encoding, recipe.fields)
    start = None if resumed else load_init(recipe)
    if resumed:
        saved, tokenizer = run_folder.read_config(resumed), Tokenizer.load(resumed / run_folder.TOKENIZER)
        recipe = dataclasses.replace(recipe, model=architectures.described(saved["model"]).config)
    elif isinstance(start, Translator):
        if recipe.freeze or type(start.module.config) is not type(recipe.model):
            raise UserError("a translator in --init must be of this recipe's architecture, and is not frozen")
        # Dropout is the only setting that the weights do not depend on.
        sizes = {name: value for name, value in dataclasses.asdict(start.module.config).items() if name != "dropout"}
        recipe, tokenizer = dataclasses.replace(recipe, model=adopt(recipe.model, **sizes)), start.tokenizer
    else:
        tokenizer = learn_tokenizer(texts, **dataclasses.asdict(recipe.vocab))
    warm_start, pretrained = _warm_start(start, tokenizer, recipe.model.dim)
    frozen = saved["chosen"]["frozen"] if resumed else pretrained * recipe.freeze
    pairs = encode_pairs(*texts, tokenizer, recipe.model.max_length)
    if valid is None:
        valid_pairs, (examples, held_out) = pairs, _hold_out(pairs.usable)
    else:
        valid_pairs = encode_pairs(*valid_texts, tokenizer, recipe.model.max_length, "validation")
        examples, held_out = pairs.usable, valid_pairs.usable
    log.info(f"{len(examples):,} pairs to train on, {len(held_out):,} to validate on, {len(tokenizer):,} tokens")

    batches = Batches(
        pairs.sequences,
        recipe.batch_tokens,
        recipe.batching,
        seed=recipe.seed,
        examples=examples,
        row_multiple=len(runtime.choose_devices(recipe)) * recipe.accumulate,
    )
    module = architectures.build(recipe.model, len(tokenizer), dtype=runtime.operand_type(recipe.precision))
    optimizer, settings = build_optimizer(recipe.optimizer, module.dtype), recipe.optimizer
    if frozen:
        optimizer = optax.chain(optimizer, embeddings.freeze_rows(len(tokenizer), frozen))
    loss = partial(translation_loss, smoothing=recipe.label_smoothing)
    length_ratio = _length_ratio(pairs, examples)

    # Validation sees the model as users will, in float32.
    exact = architectures.build(recipe.model, len(tokenizer))
    evaluate = mean_loss(exact, translation_loss)
    held_out = held_out[:: len(held_out) // _MOST_DECODED + 1]
    valid_batches = one_epoch(valid_pairs, held_out) if len(held_out) else []
    sources, references = (text.take(held_out) for text in valid_texts)

    shown = held_out if len(held_out) else examples
    samples = list(zip(*(text.take(shown[:: len(shown) // _SAMPLES + 1]) for text in valid_texts), strict=True))

    def validate(variables: dict[str, Any]) -> dict[str, float]:
        translator = Translator(exact, variables["params"], tokenizer, length_ratio)
        outputs = [found[0].text if found else "" for found in translator.search(sources, Search(beam=1))]
        scores = text_scores(outputs, references, tokenizer.lowercases)
        return {"loss": evaluate(variables, valid_batches), "bleu": scores["bleu"], "chrf": scores["chrf"]}

    return Job(
        init=dense_init(module, loss, batches(0), optimizer, averaged=bool(settings.average)),
        warm_start=warm_start,
        step=dense_step(
            module,
            loss,
            optimizer,
            schedule=build_schedule(settings),
            clip=settings.clip,
            accumulate=recipe.accumulate,
            average=settings.average,
        ),
        batches=partial(prefetch, batches),
        unit="tokens",
        steps_per_epoch=batches.steps_per_epoch,
        default_steps=max(_EPOCHS * batches.steps_per_epoch, _FEWEST_STEPS),
        validate=validate if len(held_out) else None,
        # Unlike BLEU, chrF tells checkpoints apart on short outputs and in scripts that have no spaces.
        score=lambda figures: figures["chrf"],
        config={
            "data": {
                "data": [text.digest for text in texts],
                "valid": None if valid is None else [t.digest for t in valid_texts],
            },
            "chosen": {"frozen": frozen},
            "model": architectures.describe(module) | {"length_ratio": length_ratio},
        },
        files={run_folder.TOKENIZER: tokenizer.to_json(), run_folder.SAMPLES: json.dumps(samples)},
    )


def _warm_start(start: Any, tokenizer: Tokenizer, dim: int) -> tuple[Callable[[PyTree], PyTree] | None, list[int]]:
    """How `--init` changes fresh parameters, and the tokens whose embeddings come from word vectors."""
    if start is None:
        return None, []
    if isinstance(start, Translator):
        return lambda _: start.params, []
    tokens, rows = embeddings.starting_rows(word_vectors_of(start), tokenizer, dim)
    return lambda params: embeddings.with_rows(params, len(tokenizer), tokens, rows), tokens


def _hold_out(usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A twentieth, the same for every seed. Under 400 pairs, that would be too few to choose a checkpoint by."""
    count = min(len(usable) // 20, _MOST_HELD_OUT) if len(usable) >= 400 else 0
    shuffled = np.random.default_rng(0).permutation(usable)
    return np.sort(shuffled[count:]), np.sort(shuffled[:count])


def _length_ratio(pairs: Pairs, examples: np.ndarray) -> float:
    """Target tokens to allow for each source token: enough for all but the most lopsided pairs, with room to spare."""
    source, target = (pairs.sequences[side].lengths[examples] for side in ("source", "target"))
    return round(max(1.5, 1.2 * float(np.quantile((target - LENGTH_SLACK) / source, 0.999))), 2)

"""From an image to a caption."""

import dataclasses
import json
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import xxhash
from jaxtyping import Array, PyTree

from ...data.batching.batches import Batches
from ...data.batching.shares import WHOLE, Share
from ...data.errors import UserError
from ...data.examples.encoding import encode_lines
from ...data.examples.pairs import usable_pairs
from ...data.io.images import as_base64, decode, random_box
from ...data.readers.captions import Captioned, read_captioned
from ...zoo.configs.search import Search
from ...zoo.formats import run_folder
from ...zoo.formats.checkpoints import load_variables
from ...zoo.loading import load
from ...zoo.models.recurrent.captioning import vision_of
from ...zoo.pipelines.generation.captioner import Captioner
from ...zoo.pipelines.image_encoder import ImageEncoder
from ..engine.job import Batch, Job, State
from ..metrics.text_scores import overlap_scores
from ..recipes.captions import SMALL, CaptionRecipe
from .networks import StartingPoint, hold_out, network_job, resolve_batch_size, row_multiple, starting_point
from .softmax import exact_loss
from .translation import shift_right

log = logging.getLogger("lexax")

_MOST_VALIDATED, _SAMPLES = 500, 8  # images
_ENCODER_RATE = 0.005  # of the decoder's learning rate, for a trained ResNet


def caption_loss(
    model: Any, batch: Batch, train: bool, smoothing: float = 0.0, doubly_stochastic: float = 0.0
) -> tuple[Array, Array]:
    target, real = batch["target"], batch["target_segments"] != 0
    inputs = *model.encode(batch["images"], train), shift_right(target, batch["target_segments"]), train
    if doubly_stochastic:
        features, _, weights = model.attend(*inputs)
        # The paper's sum of (1 - received)^2, less the part that the caption's length alone fixes.
        received = jnp.where(real[..., None], weights, 0).sum(1)
        penalty = doubly_stochastic * jnp.square(received - received.mean(1, keepdims=True)).sum()
    else:
        features, penalty = model.decode(*inputs)[0], jnp.float32(0)
    return exact_loss(model, features, target, real, batch, smoothing) + penalty, real.sum()


def prepare(recipe: CaptionRecipe, data: Any, valid: Any, resumed: Path | None) -> Job:
    captioned = read_captioned(data, recipe.encoding, recipe.fields)
    checked = captioned if valid is None else read_captioned(valid, recipe.encoding, recipe.fields, "dev")
    initial = _with_encoder(starting_point(recipe, (captioned.captions,), resumed), recipe)
    module, tokenizer = initial.module, initial.tokenizer
    size, most = module.config.image_size, module.config.max_length

    tokens = encode_lines(captioned.captions, tokenizer)
    examples = usable_pairs(
        captioned.captions.name, {f"over {most} tokens (--model.max-length)": tokens.lengths > most}, "training"
    )
    # Whole images are held out, or their other captions would give them away.
    held_out = hold_out(np.unique(captioned.image))[1] if valid is None else np.unique(checked.image)
    held_out = held_out[:: (len(held_out) - 1) // _MOST_VALIDATED + 1 or 1]
    examples = examples if valid is not None else examples[~np.isin(captioned.image[examples], held_out)]
    images = len(np.unique(captioned.image[examples]))
    log.info(f"{len(examples):,} captions of {images:,} images to train on, {len(held_out):,} images to validate on")
    order: dict[str, Any] = {"examples": examples, "seed": recipe.seed, "row_multiple": row_multiple(recipe)}
    recipe, batch_tokens = resolve_batch_size(recipe, initial, len(tokens.values), resumed)
    plain = Batches({"target": tokens}, batch_tokens, "bucketed", values={"images": captioned.image}, **order)

    frozen = _frozen_encoder(initial, resumed) if module.resnet and not recipe.tune_encoder else None
    if frozen:
        features = _features(frozen, captioned, np.arange(len(captioned.store)), module.config.attends)
        valid_features = (
            features[held_out] if valid is None else _features(frozen, checked, held_out, module.config.attends)
        )

    def batch(step: int, share: Share = WHOLE) -> Batch:
        chosen = plain(step, share)
        indices = chosen["images"][:, 0]
        if frozen:
            return chosen | {"images": features[indices]}
        pixels = np.zeros((len(indices), size, size, 3), np.uint8)
        for row in np.flatnonzero(chosen["target_segments"][:, 0]):
            box = random_box(np.random.default_rng([recipe.seed, step, indices[row]]))
            pixels[row] = decode(captioned.store[indices[row]], size, box)
        return chosen | {"images": pixels}

    references, captioner = checked.references(), Captioner(initial.exact, None, tokenizer)

    def validate(params: PyTree) -> dict[str, float]:
        captioner.params = params
        maps = valid_features if frozen else captioner.encoder.feature_maps([checked.store[i] for i in held_out])
        outputs = [found[0].text for found in captioner.decode_features(maps, Search())]
        scores = overlap_scores(outputs, [references[image] for image in held_out], tokenizer.lowercases)
        return {"bleu": scores["bleu"], "chrf": scores["chrf"]}

    shown = (held_out if len(held_out) else np.unique(checked.image))[:_SAMPLES]
    samples = [[as_base64(decode(checked.store[image], size)), *references[image]] for image in shown]
    penalty = getattr(recipe, "doubly_stochastic", 0.0)
    job = network_job(
        recipe,
        initial,
        partial(caption_loss, smoothing=recipe.label_smoothing, doubly_stochastic=penalty),
        batch,
        plain.steps_per_epoch,
        restrain=optax.masked(optax.scale(_ENCODER_RATE), _is_vision) if recipe.tune_encoder else None,
        validate=validate if len(held_out) else None,
        # chrF breaks the ties of a BLEU that is still 0.
        score=lambda figures: figures["bleu"] + figures["chrf"] / 100,
        data={"data": _digest(captioned), "valid": None if valid is None else _digest(checked)},
        files={run_folder.SAMPLES: json.dumps(samples)},
    )
    return dataclasses.replace(job, init=partial(_init_beside, job.init, frozen.params)) if frozen else job


def _with_encoder(initial: StartingPoint, recipe: CaptionRecipe) -> StartingPoint:
    """A new captioner gets the ResNet of --encoder. One that has been trained keeps its own."""
    if initial.inherited:
        if recipe.tune_encoder and not initial.module.resnet:
            raise UserError("--tune-encoder is for a ResNet, and --init has the small encoder, which always trains")
        return initial
    if recipe.encoder == SMALL:
        return initial
    try:
        encoder = load(recipe.encoder)
    except UserError as error:
        raise UserError(f"--encoder: {error}") from error
    if not isinstance(encoder, ImageEncoder):
        raise UserError(f"--encoder must be a ResNet or {SMALL}, not a {type(encoder).__name__}")
    embeddings = initial.warm_start or (lambda params: params)

    def warm_start(params: PyTree) -> PyTree:
        return params | embeddings(_without_vision(params)) | ({"vision": encoder.params} if "vision" in params else {})

    return initial._replace(module=initial.module.clone(resnet=encoder.module.config), warm_start=warm_start)


def _frozen_encoder(initial: StartingPoint, resumed: Path | None) -> ImageEncoder:
    vision, size = vision_of(initial.module), initial.module.config.image_size
    if resumed:
        *newer, oldest = reversed(run_folder.saved_steps(resumed))
        for step in newer:  # Every checkpoint has the same encoder, and some may be damaged.
            with suppress(UserError):
                return ImageEncoder(vision, load_variables(resumed, step)["frozen"]["vision"], size)
        return ImageEncoder(vision, load_variables(resumed, oldest)["frozen"]["vision"], size)
    assert initial.warm_start
    shapes = jax.eval_shape(vision.init, jax.random.key(0), np.zeros((1, 32, 32, 3)))["params"]
    return ImageEncoder(vision, initial.warm_start({"vision": shapes})["vision"], size)


def _features(encoder: ImageEncoder, captioned: Captioned, images: np.ndarray, attends: bool) -> np.ndarray:
    weights = [xxhash.xxh3_64_hexdigest(np.asarray(leaf).tobytes()) for leaf in jax.tree.leaves(encoder.params)]
    maps = captioned.store.features(images, encoder.size, encoder.encode, [repr(encoder.module), weights])
    # A model that does not attend reads only the mean, and its batches are then far smaller.
    return maps if attends else np.stack([each.astype(np.float32).mean(0, keepdims=True) for each in maps])


def _init_beside(init: Callable[[Any], State], vision: PyTree, key: Any) -> State:
    """The run keeps the frozen encoder, to be whole by itself. `warm_start` fills it in."""
    zeros = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape), vision)
    return init(key).replace(collections={"frozen": {"vision": zeros}})


def _is_vision(params: PyTree) -> dict[str, bool]:
    return {name: name == "vision" for name in params}


def _without_vision(params: PyTree) -> PyTree:
    return {name: part for name, part in params.items() if name != "vision"}


def _digest(captioned: Captioned) -> list[str]:
    return [captioned.captions.digest, captioned.store.digest(captioned.image)]

"""Image captioning."""

import dataclasses
import logging
from contextlib import suppress
from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import xxhash
from jaxtyping import Array, PRNGKeyArray, PyTree

from ...data.batching.batches import Batches
from ...data.batching.shares import WHOLE, Share
from ...data.errors import UserError
from ...data.examples.encoding import encode_lines
from ...data.examples.pairs import usable_pairs
from ...data.io.images import as_base64, decode, random_box
from ...data.readers.captions import Captioned, read_captioned
from ...data.tokenizers.base import SpecialTokens
from ...data.tokenizers.learned import Tokenizer
from ...data.types import Source
from ...zoo.configs.search import Search
from ...zoo.formats import run_folder
from ...zoo.formats.checkpoints import load_variables
from ...zoo.loading import load
from ...zoo.models.recurrent.captioning import Captioning, vision_of
from ...zoo.models.vit import ViT
from ...zoo.pipelines.generation.captioner import Captioner
from ...zoo.pipelines.image_encoder import ImageEncoder, resizing_of
from ..engine.job import Batch, Job, State, Variables
from ..metrics.text_scores import overlap_scores
from ..recipes.captions import SMALL, CaptionRecipe, ShowAttendTellRecipe
from .initialization.starting_point import StartingPoint, starting_point
from .parts.plan import TrainingPlan
from .parts.softmax import exact_loss
from .parts.validation import hold_out
from .translation import shift_right

log = logging.getLogger("lexax")

_MAX_VALIDATED, _SAMPLES = 500, 8  # images
_ENCODER_RATE = 0.005  # of the decoder's learning rate, for a pretrained encoder


def caption_loss(
    model: nn.Module,
    batch: Batch,
    train: bool,
    special: SpecialTokens,
    smoothing: float = 0.0,
    doubly_stochastic: float = 0.0,
) -> tuple[Array, Array]:
    target, real = batch["target"], batch["target_segments"] != 0
    inputs = *model.encode(batch["images"], train), shift_right(target, batch["target_segments"], special), train
    if doubly_stochastic:
        features, _, weights = model.attend(*inputs)
        # The paper's sum of (1 - received)^2, less the part that the caption's length alone fixes.
        received = jnp.where(real[..., None], weights, 0).sum(1)
        penalty = doubly_stochastic * jnp.square(received - received.mean(1, keepdims=True)).sum()
    else:
        features, penalty = model.decode(*inputs)[0], jnp.float32(0)
    return exact_loss(model, features, target, real, batch, smoothing) + penalty, real.sum()


def prepare(recipe: CaptionRecipe, data: Source, valid: Source | None, resumed: Path | None) -> Job:
    captioned = read_captioned(data, recipe.encoding, recipe.fields)
    valid_set = captioned if valid is None else read_captioned(valid, recipe.encoding, recipe.fields, "dev")
    start = _with_encoder(starting_point(recipe, [captioned.captions], resumed, Tokenizer), recipe)
    module, tokenizer = start.module, start.tokenizer
    assert isinstance(module, Captioning)
    size, max_length = module.config.image_size, module.config.max_length

    tokens = encode_lines(captioned.captions, tokenizer)
    too_long = {f"over {max_length} tokens (--model.max-length)": tokens.lengths > max_length}
    examples = usable_pairs(captioned.captions.name, too_long, "training")
    # Whole images are held out, so that none of their captions is trained on.
    held_out = hold_out(np.unique(captioned.image))[1] if valid is None else np.unique(valid_set.image)
    held_out = held_out[:: (len(held_out) - 1) // _MAX_VALIDATED + 1 or 1]
    examples = examples if valid is not None else examples[~np.isin(captioned.image[examples], held_out)]
    images = len(np.unique(captioned.image[examples]))
    log.info(f"{len(examples):,} captions of {images:,} images to train on, {len(held_out):,} images to validate on")
    plan, values = TrainingPlan(start, len(tokens.values)), {"images": captioned.image}
    plain = Batches(
        {"target": tokens}, plan.batch_tokens, "bucketed", examples=examples, values=values, **plan.batch_options
    )

    resizing = resizing_of(vision_of(module))
    frozen = _frozen_encoder(start) if (module.resnet or module.vit) and not recipe.tune_encoder else None
    if frozen:
        features_of = partial(_features, frozen, attends=module.config.attends)
        features = features_of(captioned, np.arange(len(captioned.store)))
        valid_features = features[held_out] if valid is None else features_of(valid_set, held_out)

    def batch(step: int, share: Share = WHOLE) -> Batch:
        chosen = plain(step, share)
        indices = chosen["images"][:, 0]
        if frozen:
            return chosen | {"images": features[indices]}
        pixels = np.zeros((len(indices), size, size, 3), np.uint8)
        for row in np.flatnonzero(chosen["target_segments"][:, 0]):
            box = random_box(np.random.default_rng([recipe.seed, step, indices[row]]))
            pixels[row] = decode(captioned.store[indices[row]], size, box, resizing)
        return chosen | {"images": pixels}

    references, captioner = valid_set.references(), Captioner(start.eval_module, None, tokenizer)

    def validate(params: PyTree) -> dict[str, float]:
        captioner.params = params
        maps = valid_features if frozen else captioner.encoder.feature_maps([valid_set.store[i] for i in held_out])
        outputs = [found[0].text for found in captioner.decode_features(maps, Search())]
        scores = overlap_scores(outputs, [references[image] for image in held_out], tokenizer.lowercases)
        return {"bleu": scores["bleu"], "chrf": scores["chrf"]}

    shown = (held_out if len(held_out) else np.unique(valid_set.image))[:_SAMPLES]
    samples = [[as_base64(decode(valid_set.store[image], size)), *references[image]] for image in shown]
    penalty = recipe.doubly_stochastic if isinstance(recipe, ShowAttendTellRecipe) else 0.0
    job = plan.job(
        partial(caption_loss, special=tokenizer.special, smoothing=recipe.label_smoothing, doubly_stochastic=penalty),
        batch,
        plain.steps_per_epoch,
        digests=[_digest(captioned), None if valid is None else _digest(valid_set)],
        validate=validate if len(held_out) else None,
        # chrF breaks ties while BLEU is still 0.
        score=lambda metrics: metrics["bleu"] + metrics["chrf"] / 100,
        samples=samples,
        after_optimizer=optax.masked(optax.scale(_ENCODER_RATE), _is_vision) if recipe.tune_encoder else None,
    )
    return _with_frozen_encoder(job, jax.device_get(frozen.params)) if frozen else job


def _with_encoder(start: StartingPoint[Tokenizer], recipe: CaptionRecipe) -> StartingPoint[Tokenizer]:
    """A new captioner gets the model of --encoder. One that has been trained keeps its own."""
    if start.inherited:
        if recipe.tune_encoder and not (start.module.resnet or start.module.vit):
            raise UserError(
                "--tune-encoder is for a ResNet or a ViT. --init has the small encoder, which always trains"
            )
        return start
    if recipe.encoder == SMALL:
        return start
    try:
        encoder = load(recipe.encoder)
    except UserError as error:
        raise UserError(f"--encoder: {error}") from error
    if not isinstance(encoder, ImageEncoder):
        raise UserError(f"--encoder must be a ResNet, a ViT or {SMALL}, not a {type(encoder).__name__}")
    kind = "vit" if isinstance(encoder.module, ViT) else "resnet"
    module, vision = start.module.clone(**{kind: encoder.module.config}), jax.device_get(encoder.params)
    return dataclasses.replace(start, module=module, pretrained={"vision": vision})


def _frozen_encoder(start: StartingPoint) -> ImageEncoder:
    assert isinstance(start.module, Captioning)
    vision, size = vision_of(start.module), start.module.config.image_size
    if resumed := start.resumed:
        *newer, oldest = reversed(run_folder.saved_steps(resumed))
        for step in newer:  # Every checkpoint has the same encoder, and some may be damaged.
            with suppress(UserError):
                return ImageEncoder(vision, load_variables(resumed, step)["frozen"]["vision"], size)
        return ImageEncoder(vision, load_variables(resumed, oldest)["frozen"]["vision"], size)
    return ImageEncoder(vision, start.pretrained["vision"], size)


def _features(encoder: ImageEncoder, captioned: Captioned, images: np.ndarray, attends: bool) -> np.ndarray:
    weights = [xxhash.xxh3_64_hexdigest(np.asarray(leaf).tobytes()) for leaf in jax.tree.leaves(encoder.params)]
    maps = captioned.store.features(
        images, encoder.size, encoder.encode, [repr(encoder.module), weights], encoder.resizing
    )
    # A model that does not attend reads only the mean, and its batches are then far smaller.
    return maps if attends else np.stack([each.astype(np.float32).mean(0, keepdims=True) for each in maps])


def _with_frozen_encoder(job: Job, vision: PyTree) -> Job:
    """Checkpoints store the encoder outside the trained parameters, so that the run folder is self-contained."""

    def init(key: PRNGKeyArray, pretrained: Variables) -> State:
        state = job.init(key, {"params": pretrained["params"]})
        return state.replace(collections={"frozen": pretrained["frozen"]})

    decoder = {name: layer for name, layer in (job.pretrained or {}).get("params", {}).items() if name != "vision"}
    return dataclasses.replace(job, init=init, pretrained={"params": decoder, "frozen": {"vision": vision}})


def _is_vision(params: PyTree) -> dict[str, bool]:
    return {name: name == "vision" for name in params}


def _digest(captioned: Captioned) -> list[str]:
    return [captioned.captions.digest, captioned.store.digest(captioned.image)]

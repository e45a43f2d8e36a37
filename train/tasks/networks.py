"""What the tasks that train a network by a loss and an optimizer share."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PyTree

from ...data.errors import UserError
from ...data.examples.encoding import learn_tokenizer
from ...data.io.text import Text
from ...data.tokenizers.learned import Tokenizer
from ...zoo import architectures
from ...zoo.adapters import merged
from ...zoo.formats import run_folder
from ...zoo.kernels.devices import row_parts
from ...zoo.vectors.words import WordVectors
from ..distributed import meshes
from ..engine import runtime
from ..engine.dense import Loss, dense_init, dense_step
from ..engine.job import Batch, Job
from ..optim import batch_size
from ..optim.optimizers import build_optimizer, build_schedule
from ..recipes.base import NetworkRecipe
from ..recipes.pretrained import EncoderRecipe, GPT2Recipe, TunableRecipe
from .initialization import embeddings
from .initialization.local_attention import local_attention_init
from .initialization.pretrained import adopt, load_init, word_vectors_of
from .lora import adapted_init, adapted_loss

log = logging.getLogger("lexax")

_MOST_HELD_OUT = 1000


class StartingPoint(NamedTuple):
    """What a run starts from: nothing, `--init`, or its own folder."""

    module: Any
    tokenizer: Any
    warm_start: Callable[[PyTree], PyTree] | None = None
    frozen: Sequence[int] = ()
    """Tokens whose embeddings stay as they start."""
    inherited: bool = False
    """Whether the module is that of an earlier run or of a checkpoint."""
    revision: str | None = None
    """Of a checkpoint from the hub, as NAME@COMMIT."""
    adapts_word_head: bool = True
    """Whether the head for masked words is trained beside adapters."""

    @property
    def exact(self) -> Any:
        """The module as users will see it, in float32, for validation."""
        return self.module.clone(dtype=np.float32)


def starting_point(
    recipe: NetworkRecipe,
    texts: tuple[Text, ...],
    resumed: Path | None,
    family: Any = Tokenizer,
    extend_vocabulary: Callable[[Any, Any, WordVectors], tuple[Any, Any]] | None = None,
    **attributes: Any,
) -> StartingPoint:
    """A new run learns a vocabulary of the class `family` from `texts`. `attributes` are the module's own.

    `extend_vocabulary` fits the recipe and that vocabulary to the word vectors in --init.
    """
    attributes["dtype"] = runtime.operand_type(recipe.precision)
    if resumed:
        saved, tokenizer = run_folder.read_config(resumed), family.load(resumed / run_folder.TOKENIZER)
        module = architectures.described(saved["model"]).clone(**attributes)
        frozen, word_head = saved["chosen"]["frozen"], saved["chosen"].get("adapts_word_head", False)
        return StartingPoint(module, tokenizer, frozen=frozen, inherited=True, adapts_word_head=word_head)
    start = load_init(recipe)
    if hasattr(start, "tokenizer"):
        if recipe.freeze or type(start.module.config) is not type(recipe.model):
            raise UserError("a network in --init must be of this recipe's architecture, and is not frozen")
        # Dropout is the only setting that the weights do not depend on.
        sizes = {
            name: value for name, value in dataclasses.asdict(start.module.config).items() if "dropout" not in name
        }
        # Another task's classes are not this one's, even if there are as many.
        trained = jax.device_get({name: part for name, part in start.params.items() if name != "classifier"})
        module = start.module.clone(config=adopt(recipe.model, **sizes), **attributes)
        if revision := getattr(start, "revision", None):
            log.info(f"Starting from {revision}")
        warm_start = partial(_overlaid, flatten_dict(trained))
        return StartingPoint(module, start.tokenizer, warm_start, inherited=True, revision=revision)
    if start is not None and isinstance(recipe, TunableRecipe):
        raise UserError("--init must be a model of this recipe's architecture, not word vectors")
    if isinstance(recipe, EncoderRecipe) and recipe.model.variant != "bert":
        raise UserError(f"the variant {recipe.model.variant} comes with a checkpoint; name one with --init")
    vectors = None if start is None else word_vectors_of(start)
    tokenizer = learn_tokenizer(texts, family, **dataclasses.asdict(recipe.vocab))
    if vectors is not None and extend_vocabulary:
        recipe, tokenizer = extend_vocabulary(recipe, tokenizer, vectors)
    module = architectures.build(recipe.model, len(tokenizer), **attributes)
    if isinstance(recipe, TunableRecipe):
        causal = isinstance(recipe, GPT2Recipe)
        return StartingPoint(module, tokenizer, partial(local_attention_init, heads=recipe.model.heads, causal=causal))
    if vectors is None:
        return StartingPoint(module, tokenizer)
    tokens, rows = embeddings.starting_rows(vectors, tokenizer, recipe.model.dim)
    warm_start = partial(embeddings.with_rows, vocab_size=len(tokenizer), tokens=tokens, rows=rows)
    return StartingPoint(module, tokenizer, warm_start, tokens * recipe.freeze)


def _overlaid(trained: dict[tuple[str, ...], Any], fresh: PyTree) -> PyTree:
    return unflatten_dict({path: trained.get(path, leaf) for path, leaf in flatten_dict(fresh).items()})


def training_length(recipe: NetworkRecipe, most: int) -> int:
    if (length := getattr(recipe, "length", None) or most) > most:
        raise UserError(f"--length is {length}, but the model reads at most {most} tokens")
    return length


def resolve_batch_size[Settled: NetworkRecipe](
    recipe: Settled, initial: StartingPoint, tokens_per_epoch: int, resumed: Path | None
) -> tuple[Settled, int]:
    """The recipe with its batch and its optimizer decided, and the tokens in that batch."""
    saved = run_folder.read_config(resumed) if resumed else None
    recipe = batch_size.resolve_batch_size(recipe, initial.module.config, tokens_per_epoch, _row_parts(recipe), saved)
    assert recipe.batch_tokens
    return recipe, recipe.batch_tokens


def row_multiple(recipe: NetworkRecipe) -> int:
    return _row_parts(recipe) * (recipe.accumulate or 1)


def _row_parts(recipe: NetworkRecipe) -> int:
    return row_parts(meshes.make_mesh(recipe.mesh, runtime.choose_devices(recipe)))


def hold_out(usable: np.ndarray, fingerprints: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """A twentieth, the same for every seed. Under 400 examples, that would be too few to choose a checkpoint by.

    Examples that have the same fingerprint stay on one side.
    """
    count = min(len(usable) // 20, _MOST_HELD_OUT) if len(usable) >= 400 else 0
    groups = usable if fingerprints is None else fingerprints[usable]
    _, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
    order = np.random.default_rng(0).permutation(np.argsort(firsts))
    order = order[sizes[order] <= count]
    held = np.isin(groups, groups[firsts[order[sizes[order].cumsum() <= count]]])
    return usable[~held], usable[held]


def network_job(
    recipe: NetworkRecipe,
    initial: StartingPoint,
    loss: Loss,
    batches: Callable[..., Batch],
    steps_per_epoch: int,
    *,
    data: dict[str, Any],
    model: dict[str, Any] | None = None,
    files: dict[str, str] | None = None,
    unit: str = "tokens",
    restrain: optax.GradientTransformation | None = None,
    validate: Callable[[PyTree], dict[str, float]] | None,
    **job: Any,
) -> Job:
    """`data` has the digests that a resumed run must match, and `model` what else its wrapper needs to know.

    `recipe` has its batch size. `batches` takes a step and a host's `share`, `restrain` follows the optimizer,
    and `validate` takes the parameters.
    """
    module, tokenizer, settings = initial.module, initial.tokenizer, recipe.optimizer
    if module.dtype == np.float32:  # A registered model may use layers that leave the precision to JAX.
        loss = jax.default_matmul_precision("highest")(loss)
    optimizer = build_optimizer(settings, module.dtype)
    if restrain:
        optimizer = optax.chain(optimizer, restrain)
    if initial.frozen:
        optimizer = optax.chain(optimizer, embeddings.freeze_rows(len(tokenizer), initial.frozen))
    init = dense_init(module, loss, batches(0), optimizer, averaged=bool(settings.average))
    if rank := getattr(recipe, "lora", 0):
        init, loss = adapted_init(init, optimizer, rank, initial.adapts_word_head), adapted_loss(loss)
    return Job(
        init=init,
        validate=validate and (lambda variables: validate(merged(variables))),
        warm_start=initial.warm_start,
        step=dense_step(
            module,
            loss,
            optimizer,
            schedule=build_schedule(settings),
            clip=settings.clip,
            average=settings.average,
        ),
        batch=lambda step, share: batches(step, share=share),
        pads_rows=True,
        unit=unit,
        steps_per_epoch=steps_per_epoch,
        default_steps=recipe.epochs * steps_per_epoch if recipe.epochs else recipe.default_steps(steps_per_epoch),
        config={
            "data": data,
            "revision": initial.revision,
            "chosen": {
                "frozen": list(initial.frozen),
                "adapts_word_head": initial.adapts_word_head,
                "batch_tokens": recipe.batch_tokens,
                "optimizer.kind": settings.kind,
                "optimizer.learning_rate": settings.learning_rate,
            },
            "model": architectures.describe(module) | (model or {}),
        },
        files={run_folder.TOKENIZER: tokenizer.to_json()} | (files or {}),
        **job,
    )

"""What the tasks that train a network by a loss and an optimizer share."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import optax
from jaxtyping import PyTree

from ...data.encoding import learn_tokenizer
from ...data.errors import UserError
from ...data.pipeline import prefetch
from ...data.text import Text
from ...data.tokenizer import Tokenizer
from ...zoo import architectures, run_folder
from .. import runtime
from ..dense import Loss, dense_init, dense_step
from ..job import Batch, Job
from ..optimizers import build_optimizer, build_schedule
from ..recipes.base import NetworkRecipe
from ..recipes.text import TextRecipe
from . import embeddings
from .pretrained import adopt, load_init, word_vectors_of

_MOST_HELD_OUT = 1000


class Beginning(NamedTuple):
    """What a run starts from: nothing, `--init`, or its own folder."""

    module: Any
    tokenizer: Any
    warm_start: Callable[[PyTree], PyTree] | None = None
    frozen: Sequence[int] = ()
    """Tokens whose embeddings stay as they start."""

    @property
    def exact(self) -> Any:
        """The module as users will see it, in float32, for validation."""
        return self.module.clone(dtype=np.float32)


def begin(recipe: TextRecipe, texts: tuple[Text, ...], resumed: Path | None) -> Beginning:
    """A new run learns its vocabulary from `texts`."""
    build = partial(architectures.build, dtype=runtime.operand_type(recipe.precision))
    if resumed:
        saved, tokenizer = run_folder.read_config(resumed), Tokenizer.load(resumed / run_folder.TOKENIZER)
        module = build(architectures.described(saved["model"]).config, len(tokenizer))
        return Beginning(module, tokenizer, frozen=saved["chosen"]["frozen"])
    start = load_init(recipe)
    if hasattr(start, "tokenizer"):
        if recipe.freeze or type(start.module.config) is not type(recipe.model):
            raise UserError("a network in --init must be of this recipe's architecture, and is not frozen")
        # Dropout is the only setting that the weights do not depend on.
        sizes = {name: value for name, value in dataclasses.asdict(start.module.config).items() if name != "dropout"}
        return Beginning(
            build(adopt(recipe.model, **sizes), len(start.tokenizer)), start.tokenizer, lambda _: start.params
        )
    tokenizer = learn_tokenizer(texts, **dataclasses.asdict(recipe.vocab))
    module = build(recipe.model, len(tokenizer))
    if start is None:
        return Beginning(module, tokenizer)
    tokens, rows = embeddings.starting_rows(word_vectors_of(start), tokenizer, recipe.model.dim)
    warm_start = partial(embeddings.with_rows, vocab_size=len(tokenizer), tokens=tokens, rows=rows)
    return Beginning(module, tokenizer, warm_start, tokens * recipe.freeze)


def row_multiple(recipe: NetworkRecipe) -> int:
    return len(runtime.choose_devices(recipe)) * recipe.accumulate


def hold_out(usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A twentieth, the same for every seed. Under 400 examples, that would be too few to choose a checkpoint by."""
    count = min(len(usable) // 20, _MOST_HELD_OUT) if len(usable) >= 400 else 0
    shuffled = np.random.default_rng(0).permutation(usable)
    return np.sort(shuffled[count:]), np.sort(shuffled[:count])


def network_job(
    recipe: NetworkRecipe,
    beginning: Beginning,
    loss: Loss,
    batches: Callable[[int], Batch],
    steps_per_epoch: int,
    *,
    data: dict[str, Any],
    model: dict[str, Any] | None = None,
    files: dict[str, str] | None = None,
    unit: str = "tokens",
    **job: Any,
) -> Job:
    """`data` has the digests that a resumed run must match, and `model` what else its wrapper needs to know."""
    module, tokenizer, settings = beginning.module, beginning.tokenizer, recipe.optimizer
    optimizer = build_optimizer(settings, module.dtype)
    if beginning.frozen:
        optimizer = optax.chain(optimizer, embeddings.freeze_rows(len(tokenizer), beginning.frozen))
    return Job(
        init=dense_init(module, loss, batches(0), optimizer, averaged=bool(settings.average)),
        warm_start=beginning.warm_start,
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
        unit=unit,
        steps_per_epoch=steps_per_epoch,
        default_steps=max(recipe.default_epochs * steps_per_epoch, recipe.fewest_steps),
        config={
            "data": data,
            "chosen": {"frozen": list(beginning.frozen)},
            "model": architectures.describe(module) | (model or {}),
        },
        files={run_folder.TOKENIZER: tokenizer.to_json()} | (files or {}),
        **job,
    )

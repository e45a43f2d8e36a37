"""From a model, a loss and batches to a `Job`: the batch size, the optimizer and what the run folder records."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import TypedDict

import flax.linen as nn
import jax
import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PyTree

from ....data.types import Json
from ....zoo import architectures
from ....zoo.adapters import merged
from ....zoo.formats import run_folder
from ....zoo.kernels.devices import row_parts
from ....zoo.layers.stack import sharing_traces
from ....zoo.pipelines.meshes import make_mesh
from ...engine import runtime
from ...engine.dense import LossWithMetrics, dense_init, dense_step
from ...engine.job import Batch, Calibrated, Job
from ...optim.batch_size import resolve_batch_size
from ...optim.optimizers import build_optimizer, build_schedule
from ...recipes.pretrained import TunableRecipe
from ..initialization.embeddings import freeze_rows
from ..initialization.starting_point import StartingPoint
from .lora import LoRA

log = logging.getLogger("lexax")


class BatchOptions(TypedDict):
    seed: int
    row_multiple: int


class TrainingPlan:
    """Chooses the batch size and the learning rate for this data and these devices, and then builds the job.

    Attributes:
        batch_tokens: The batch size.
        batch_options: Keywords for `data.Batches`: the seed, and what makes a batch divide over the devices.
    """

    def __init__(self, start: StartingPoint, tokens_per_epoch: int, least_batch_tokens: int = 0) -> None:
        recipe, saved = start.recipe, run_folder.read_config(start.resumed) if start.resumed else None
        shards = row_parts(make_mesh(recipe.mesh, runtime.choose_devices(recipe)))
        self.start, self.recipe = (
            start,
            resolve_batch_size(recipe, start.module.config, tokens_per_epoch, shards, saved, least_batch_tokens),
        )
        assert self.recipe.batch_tokens
        self.batch_tokens: int = self.recipe.batch_tokens
        self.batch_options = BatchOptions(seed=recipe.seed, row_multiple=shards * (recipe.accumulate or 1))

    def job(
        self,
        loss: LossWithMetrics,
        batches: Callable[..., Batch],
        steps_per_epoch: int,
        *,
        digests: Sequence[Json],
        validate: Callable[[PyTree], dict[str, float] | Calibrated] | None = None,
        score: Callable[[dict[str, float]], float] = lambda metrics: -metrics["loss"],
        samples: Sequence[Sequence[str]] = (),
        metadata: Mapping[str, Json] | None = None,
        unit: str = "tokens",
        after_optimizer: optax.GradientTransformation | None = None,
        whole_batch: bool = False,
    ) -> Job:
        """The job that `prepare` returns.

        Args:
            loss: `(bound module, batch, train) -> (sum, weight)`, and optionally metrics. Rows of zeros weigh nothing.
            batches: A pure function of the step and a host's `share`, such as `data.Batches`.
            digests: Hashes of the training data and of `valid` (or None). A resumed run must match them.
            validate: From the parameters to validation metrics.
            score: From those metrics to the number that picks the best checkpoint. Higher is better.
            samples: Examples for the report, each as its inputs and then its reference.
            metadata: Saved with the model, and passed to its pipeline's `from_run`.
            unit: What the loss's weight counts.
            after_optimizer: Transforms the optimizer's updates.
            whole_batch: The loss compares examples, so it gets the whole batch, with the number of `microbatches`.
        """
        recipe, start, settings = self.recipe, self.start, self.recipe.optimizer
        module, pretrained = start.module, start.pretrained
        if module.dtype == np.float32:  # A registered model may use layers that leave the precision to JAX.
            loss = jax.default_matmul_precision("highest")(loss)
        if type(recipe).__module__.startswith("lexax.") and not recipe.module_class:  # So no code of the user's runs.
            loss = sharing_traces()(loss)
        optimizer = build_optimizer(settings, module.dtype)
        if after_optimizer:
            optimizer = optax.chain(optimizer, after_optimizer)
        if start.frozen_tokens:
            optimizer = optax.chain(optimizer, freeze_rows(len(start.tokenizer), start.frozen_tokens))
        first_batch, new_layers = batches(0), start.new_layers
        if pretrained and recipe.module_class:
            pretrained, new_layers = _matching(pretrained, module, loss, first_batch)
        init = dense_init(module, loss, first_batch, optimizer, averaged=bool(settings.average))
        lora = (
            LoRA(recipe, start, pretrained, new_layers) if isinstance(recipe, TunableRecipe) and recipe.lora else None
        )
        if lora:
            init, loss, pretrained = lora.init(init, optimizer), lora.loss(loss), lora.pretrained
        params_of = lora.params if lora else merged
        return Job(
            init=init,
            pretrained={"params": pretrained} if pretrained else None,
            base=lora.base if lora else None,
            warm_start=start.warm_start,
            step=dense_step(
                module,
                loss,
                optimizer,
                schedule=build_schedule(settings),
                clip=settings.clip,
                average=settings.average,
                whole_batch=whole_batch,
            ),
            batch=lambda step, share: batches(step, share=share),
            validate=validate and (lambda variables: validate(params_of(variables))),
            score=score,
            pads_rows=True,
            unit=unit,
            steps_per_epoch=steps_per_epoch,
            default_steps=recipe.epochs * steps_per_epoch if recipe.epochs else recipe.default_steps(steps_per_epoch),
            config={
                **(lora.config if lora else {}),
                "data": dict(zip(("data", "valid"), digests, strict=True)),
                "revision": start.revision,
                "chosen": {
                    "frozen": list(start.frozen_tokens),
                    "adapts_word_head": start.adapts_word_head,
                    "new_layers": new_layers,
                    "batch_tokens": self.batch_tokens,
                    "optimizer.kind": settings.kind,
                    "optimizer.learning_rate": settings.learning_rate,
                },
                "model": {**architectures.describe(module), **start.generation_config.as_record(), **(metadata or {})},
            },
            files={run_folder.TOKENIZER: start.tokenizer.to_json(), run_folder.SAMPLES: json.dumps(samples)}
            | start.tokenizer.other_files(),
        )


def _matching(pretrained: PyTree, module: nn.Module, loss: LossWithMetrics, batch: Batch) -> tuple[PyTree, list[str]]:
    """The pretrained weights that a registered module has, by name and shape. Also, its layers that are new."""
    wanted = flatten_dict(jax.eval_shape(lambda: nn.init(loss, module)(jax.random.key(0), batch, False))["params"])
    given = flatten_dict(pretrained)
    kept = {path: given[path] for path, leaf in wanted.items() if path in given and given[path].shape == leaf.shape}
    if new := sorted({path[0] for path in wanted.keys() - kept.keys()}):
        log.info(f"Layers with new weights, not from --init: {', '.join(new)}")
    return unflatten_dict(kept), new

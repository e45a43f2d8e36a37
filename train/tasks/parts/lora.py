"""LoRA: training low-rank adapters in place of a model's own parameters."""

import math
from collections.abc import Sequence
from functools import partial

import flax.linen as nn
import jax
import optax
from jaxtyping import PRNGKeyArray, PyTree

from ....data.errors import UserError
from ....data.types import Json
from ....zoo.adapters import frozen_layers, merged, new_adapters, unmerged
from ....zoo.formats import run_folder
from ....zoo.formats.huggingface.files import weights_digest
from ....zoo.layers.basic import WHOLE_BATCH
from ....zoo.layers.roles import LAYER_MATRICES, Role
from ....zoo.loading import open_base
from ....zoo.pipelines.weights import stored_types
from ...distributed.meshes import step_variables
from ...engine.dense import LossOutput, LossWithMetrics
from ...engine.job import BASE, Base, Batch, Init, State, Variables
from ...recipes.pretrained import TunableRecipe
from ..initialization.pretrained import require_room_to_train
from ..initialization.starting_point import StartingPoint

_MOST_TO_SCAN = 10**9  # frozen parameters. A scan over layers copies them all.


class LoRA:
    """Adapts the parts of a job. A Hugging Face checkpoint becomes the job's `base`, and any other model is saved.

    Attributes:
        pretrained: The parameters that the adapted `init` still needs.
        config: Entries for config.json.
    """

    def __init__(
        self, recipe: TunableRecipe, start: StartingPoint, pretrained: PyTree, new_layers: Sequence[str]
    ) -> None:
        self._rank, self._scale = recipe.lora, (recipe.lora_alpha or recipe.lora) / recipe.lora
        self._frozen_of = partial(frozen_layers, new_layers=new_layers, word_head=start.adapts_word_head)
        names = {target.upper().replace("-", "_") for target in recipe.lora_targets}
        self._roles = LAYER_MATRICES if "ALL" in names else {Role[name] for name in names}
        self.pretrained, self.base, named, self._merges = pretrained, None, None, False
        if start.resumed:
            saved = run_folder.read_config(start.resumed)
            # lexax 0.4 merged the adapters in each step. Its runs go on that way, so that they keep their bits.
            self._merges, named = "lora" not in saved, saved.get("lora", {}).get("base")
            pretrained = named and open_base(start.resumed, named, partial(require_room_to_train, recipe))
        elif start.origin:
            named = {"name": start.origin.name, "digest": weights_digest(start.origin.folder)}
        if named:
            frozen = self._frozen_of(pretrained)
            self.base = Base(frozen, stored_types(start.module, frozen, recipe.lora_precision))
            self.pretrained = {name: layer for name, layer in pretrained.items() if name not in frozen}
        elif recipe.lora_precision != "float32":
            raise UserError("--lora-precision needs a Hugging Face checkpoint in --init; export it with --format hf")
        self.config: dict[str, Json] = {"lora": {"scale": self._scale, "base": named}}
        if named or self._scale != 1:
            self.config["lexax_format"] = run_folder.ADAPTER_FORMAT

    def init(self, init: Init, optimizer: optax.GradientTransformation) -> Init:
        def with_adapters(key: PRNGKeyArray, pretrained: Variables | None = None) -> State:
            plain = init(key, pretrained)
            frozen = self._frozen_of(plain.params)
            params = {name: layer for name, layer in plain.params.items() if name not in frozen}
            params |= new_adapters(frozen, self._rank, self._roles, jax.random.fold_in(key, 1))
            # With a base, `frozen` is random. Only its shapes are used, so XLA never makes it.
            collections = {} if self.base else {"frozen": frozen}
            return State(params, collections, optimizer.init(params), None if plain.average is None else params)

        return with_adapters

    def loss(self, loss: LossWithMetrics) -> LossWithMetrics:
        size = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(self.base.params)) if self.base else 0

        def through_adapters(model: nn.Module, batch: Batch, train: bool) -> LossOutput:
            module, variables = model.unbind()
            if size > _MOST_TO_SCAN:
                module = module.clone(scan_layers=False)
            keys = {stream: model.make_rng(stream) for stream in ("dropout", WHOLE_BATCH) if model.has_rng(stream)}
            if self._merges:
                return nn.apply(loss, module)({"params": merged(dict(variables))}, batch, train, rngs=keys)
            frozen = step_variables(variables[BASE if self.base else "frozen"])
            whole = {name: unmerged(frozen[name], variables[name], self._scale) for name in frozen}
            return nn.apply(loss, module)(whole, batch, train, rngs=keys)

        return through_adapters

    def params(self, variables: Variables) -> PyTree:
        """For validation."""
        if self._merges:
            return merged(variables)
        return unmerged(variables[BASE if self.base else "frozen"], variables["params"], self._scale)

"""LoRA adapters in the format of the PEFT library, in and out."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import flax.linen as nn
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PyTree

from ....data.errors import UserError
from ....data.types import Arrays, Json
from ...adapters import Adapter, MergedMatrix
from ...layers.roles import MASKED_LM_HEAD, TASK_HEADS
from ..run_folder import read_json
from . import files
from .family import CheckpointFamily, labels_of, require_settings

type _Parts = dict[tuple[int, int], tuple[np.ndarray, np.ndarray]]
"""For each `Weight.part`, its adapter's two factors."""

_PREFIX, _DOWN, _UP = "base_model.model.", ".lora_A.weight", ".lora_B.weight"
# For each of PEFT's tasks, how the names of transformers' classes end.
_TASKS = {
    "SEQ_CLS": ("ForSequenceClassification",),
    "TOKEN_CLS": ("ForTokenClassification",),
    "QUESTION_ANS": ("ForQuestionAnswering",),
    "SEQ_2_SEQ_LM": ("ForConditionalGeneration", "MTModel"),
    "CAUSAL_LM": ("ForCausalLM", "LMHeadModel"),
}
# These are followed, matter only in training, or show in the weights themselves. Any other must be off.
_KNOWN = {
    *("peft_type", "task_type", "base_model_name_or_path", "revision", "r", "lora_alpha", "use_rslora", "bias"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "rank_pattern", "modules_to_save"),
    *("fan_in_fan_out", "lora_dropout", "init_lora_weights", "eva_config", "inference_mode", "auto_mapping"),
    *("peft_version", "megatron_core", "qalora_group_size", "runtime_config"),
}
_KEEP_THE_BASE = True, False, "gaussian", "eva", "orthogonal"  # Other ways to initialize change the base's weights.


@dataclass(frozen=True)
class PeftAdapter:
    folder: Path
    config: Json
    weights: Arrays

    @classmethod
    def read(cls, folder: Path) -> Self:
        config = read_json(folder / files.ADAPTER_CONFIG)
        require_settings(config, {"peft_type": "LORA", "bias": "none"})
        require_settings(config, {name: None for name, value in config.items() if value and name not in _KNOWN})
        if config.get("init_lora_weights", True) not in _KEEP_THE_BASE:
            require_settings(config, {"init_lora_weights": None})
        if not config.get("base_model_name_or_path"):
            raise UserError(f"its {files.ADAPTER_CONFIG} has no base_model_name_or_path")
        if not (folder / files.ADAPTER_WEIGHTS).exists():
            raise UserError(f"it has no {files.ADAPTER_WEIGHTS}. lexax never opens pickles, such as adapter_model.bin")
        weights = files.map_tensors(folder / files.ADAPTER_WEIGHTS)
        return cls(folder, config, {name.removeprefix(_PREFIX): array for name, array in weights.items()})

    @property
    def base(self) -> str:
        name, revision = self.config["base_model_name_or_path"], self.config.get("revision")
        return f"{name}@{revision}" if revision and not Path(name).is_dir() else name

    def adapt_settings(self, theirs: Json, family: CheckpointFamily) -> Json:
        """The base's config.json, with the head of the adapter's task."""
        theirs = theirs | files.read_settings(self.folder / files.ADAPTER_MODEL)
        if (task := self.config.get("task_type")) in (None, "FEATURE_EXTRACTION"):
            return theirs
        if not (names := [name for name in family.architectures if name.endswith(_TASKS.get(task, ()))]):
            raise UserError(f"its task_type is {task!r}, which is not supported for {family.model_type}")
        last = self.weights.get("classifier.weight", self.weights.get("classifier.out_proj.weight"))
        if last is not None and len(last) != len(labels_of(theirs)):
            theirs |= {"id2label": None, "num_labels": len(last)}
        return theirs | {"architectures": names[:1]}

    def read_params(self, family: CheckpointFamily, base: Arrays, module: nn.Module) -> PyTree:
        """The base's, with the adapter merged in. Nothing of the adapter may be left over."""
        base, own = (
            {name.removeprefix(family.prefix): array for name, array in each.items()} for each in (base, self.weights)
        )
        params, used = flatten_dict(family.read_params(base | own, module), sep="/"), set()
        for path, matrix in params.items():
            name, (part, parts), _ = family.their_weight(path, module)
            used.add(name := name.removeprefix(family.prefix))
            pair = [name.removesuffix(".weight") + factor for factor in (_DOWN, _UP)]
            if not (path.endswith("kernel") and own.keys() >= set(pair)):
                continue
            used |= set(pair)
            down, up = (np.array(own[factor].T, np.float32) for factor in pair)
            rank, up = len(up), np.array_split(up, parts, -1)[part]
            if (down.shape, up.shape[1:]) != ((len(matrix), rank), matrix.shape[1:]):
                raise UserError(f"its adapter for {name} does not fit the base model, {self.base}")
            scale = self.config.get("lora_alpha", 8) / rank ** (0.5 if self.config.get("use_rslora") else 1)
            params[path] = MergedMatrix(matrix, down, up * np.float32(scale))
        if left := sorted(own.keys() - used):
            raise UserError(f"it has weights that lexax cannot apply: {', '.join(left[:4])}")
        return unflatten_dict(params, sep="/")


def write_adapter(adapter: Adapter, family: CheckpointFamily, module: nn.Module, params: PyTree) -> tuple[Json, Arrays]:
    """adapter_config.json and the weights. The task's head is taken from `params`."""
    if adapter.trained.keys() & set(MASKED_LM_HEAD):
        raise UserError("PEFT cannot hold a trained head for masked words; use --format hf")
    head = {name: params[name] for name in TASK_HEADS if name in adapter.trained}
    weights = family.write_weights(head, module) if head else {}
    # PEFT always keeps the whole of a module named classifier.
    heads = {"classifier" if name.startswith("classifier.") else name.rpartition(".")[0] for name in weights}
    flat, by_module = flatten_dict(adapter.trained, sep="/"), defaultdict[str, _Parts](dict)
    for place in [path.removesuffix("/up") for path in flat if path.endswith("/up")]:
        name, part, _ = family.their_weight(f"{place}/kernel", module)
        by_module[name.removesuffix(".weight")][part] = flat[f"{place}/down"], flat[f"{place}/up"]
    factors = {name: _side_by_side(parts) for name, parts in by_module.items()}
    rank = max(len(up) for _, up in factors.values())
    for name, (down, up) in factors.items():
        extra = (0, rank - len(up)), (0, 0)
        weights |= {name + _DOWN: np.pad(down.T, extra), name + _UP: np.pad(up, extra).T}
    (architecture,) = family.write_config(module)["architectures"]
    base, _, revision = (adapter.base, "", "") if Path(adapter.base).is_absolute() else adapter.base.partition("@")
    config = {
        "peft_type": "LORA",
        "task_type": next((task for task, endings in _TASKS.items() if architecture.endswith(endings)), None),
        "base_model_name_or_path": base,
        "revision": revision or None,
        "r": rank,
        "lora_alpha": adapter.scale * rank,
        "target_modules": sorted(factors),
        "modules_to_save": sorted(heads) or None,
        "fan_in_fan_out": not family.transposed,
        "inference_mode": True,
    }
    return config, {_PREFIX + name: np.ascontiguousarray(array) for name, array in weights.items()}


def _side_by_side(parts: _Parts) -> tuple[np.ndarray, np.ndarray]:
    """One adapter for matrices that transformers joins, as it does GPT-2's queries, keys and values. Ranks add up."""
    ups = [
        np.pad(up, ((0, 0), (index * up.shape[1], (count - 1 - index) * up.shape[1])))
        for (index, count), (_, up) in parts.items()
    ]
    return np.concatenate([down for down, _ in parts.values()], 1), np.concatenate(ups)

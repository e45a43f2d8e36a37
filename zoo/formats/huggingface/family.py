"""A family of checkpoints: tables that map transformers' settings and weights to ours, in both directions."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PyTree

from ....data.errors import UserError
from ....data.types import Arrays, Json

FAMILIES: dict[str, "CheckpointFamily"] = {}
"""By `model_type`. Defining a subclass adds it."""

_ACTIVATIONS = {
    "gelu_pytorch_tanh": "gelu-tanh",
    "gelu_new": "gelu-tanh",
    "gelu": "gelu",
    "relu": "relu",
    "silu": "silu",
}
_LEAVES = {"kernel": "weight", "scale": "weight", "bias": "bias"}
_PLAIN = {"add_cross_attention": False, "pruned_heads": {}, "quantization_config": None}


class Weight(NamedTuple):
    """A weight that transformers stores in another layout."""

    name: str
    part: tuple[int, int] = (0, 1)
    """Ours is this one of so many equal parts, side by side in theirs."""
    skipped_rows: int = 0
    """Theirs starts with this many rows that are never used."""


class CheckpointFamily:
    model_type: ClassVar[str]
    module: ClassVar[type[nn.Module]]
    config: ClassVar[type]
    architectures: ClassVar[Mapping[str, Mapping[str, str]]]
    """Each class of transformers that is supported, with the attributes of our module."""
    settings: ClassVar[Mapping[str, tuple[str, Json]]]
    """For each field of our config, its name in config.json and its value when the file leaves it out."""
    constants: ClassVar[Mapping[str, Json]] = {}
    """Fields of our config that are the same for the whole family."""
    required: ClassVar[Mapping[str, Json]] = {}
    """Settings in config.json of which only one value is supported."""
    vocab_size: ClassVar[int]
    weights: ClassVar[Mapping[str, str | Weight]]
    """Their name for each of our parameters or layers. N stands for a layer's number, and ~ for `prefix`."""
    prefix: ClassVar[str] = ""
    """What a model with a head puts before the names of its body's weights."""
    transposed: ClassVar[bool] = True
    """Whether matrices are stored as (outputs, inputs), as in `torch.nn.Linear`."""
    takes_images: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        FAMILIES[cls.model_type] = cls()

    def read_module(self, theirs: Json) -> nn.Module:
        """From config.json. A setting that our module would ignore is refused."""
        name = (theirs.get("architectures") or list(self.architectures))[0]
        if name not in self.architectures:
            raise UserError(f"its architecture is {name}, and lexax opens {', '.join(self.architectures)}")
        require_settings(theirs, _PLAIN | dict(self.required))
        config = self.config(**self.read_config(theirs), **self.constants)
        if self.takes_images:
            return self.module(config)
        return self.module(config, theirs.get("vocab_size", self.vocab_size), **self.architectures[name])

    def read_config(self, theirs: Json) -> dict[str, Json]:
        ours = {field: theirs.get(name, default) for field, (name, default) in self.settings.items()}
        if "activation" in ours:
            if ours["activation"] not in _ACTIVATIONS:
                raise UserError(f"its activation is {ours['activation']!r}, and lexax has {', '.join(_ACTIVATIONS)}")
            ours["activation"] = _ACTIVATIONS[ours["activation"]]
        return ours

    def write_config(self, module: nn.Module) -> dict[str, Json]:
        ours = dataclasses.asdict(module.config) | {"hidden": module.config.inner}
        ours["activation"] = {our: their for their, our in _ACTIVATIONS.items()}[ours["activation"]]
        name = [name for name, attributes in self.architectures.items() if _has(module, attributes)][-1]
        theirs = {"model_type": self.model_type, "architectures": [name], "vocab_size": module.vocab_size}
        return theirs | {name: ours[field] for field, (name, _) in self.settings.items()}

    def writes(self, module: nn.Module) -> bool:
        """A subclass of our module may compute something else, and transformers would not."""
        same_classes = (type(module), type(module.config)) == (self.module, self.config)
        return same_classes and _has(module.config, self.constants)

    def as_embedder(self, module: nn.Module, weights: Arrays) -> nn.Module:
        """The module of a sentence-transformers checkpoint, whose config.json may name a head that it has dropped."""
        return module

    def weights_of(self, module: nn.Module) -> Mapping[str, str | Weight]:
        """`weights`, unless their names depend on the settings."""
        return self.weights

    def optional_shapes(self, module: nn.Module) -> dict[str, tuple[int, ...]]:
        """Parameters that the module does not use, but that are kept for fine-tuning if they are there."""
        return {}

    def needed_shapes(self, module: nn.Module) -> dict[str, tuple[int, ...]]:
        """By path. It is known before any weights are fetched."""
        return _needed_shapes(self, module)

    def example_inputs(self, module: nn.Module) -> list[np.ndarray]:
        """Arguments of the module, with which it creates all its parameters."""
        return [np.ones((1, 1), np.int32)]

    def read_params(self, weights: Arrays, module: nn.Module) -> PyTree:
        """Views of `weights`, which are not read yet. A checkpoint that lacks any that the module needs is refused."""
        weights = {
            re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name)).removeprefix(self.prefix): array
            for name, array in weights.items()
        }
        needed, params, missing = self.needed_shapes(module), {}, dict[str, str]()
        for path, shape in (self.optional_shapes(module) | needed).items():
            name, (part, parts), skipped_rows = self._weight(path, module, prefix="")
            if (array := weights.get(name)) is None:
                missing |= {name: path} if path in needed else {}
                continue
            if not jax.dtypes.issubdtype(array.dtype, np.floating):
                raise UserError(f"its weight {name} is quantized, and lexax reads floats of 16 bits or more")
            ours = np.array_split(self._turned(path, array), parts, -1)[part][skipped_rows:]
            if ours.shape != shape:
                raise UserError(f"its weight {name} has the shape {array.shape}, which does not fit its config.json")
            params[path] = ours
        if missing:
            raise UserError(f"it lacks {len(missing)} weights that it needs: {', '.join(list(missing)[:4])}")
        return unflatten_dict(params, sep="/")

    def write_weights(self, params: PyTree, module: nn.Module) -> Arrays:
        flat = {path: np.asarray(array, np.float32) for path, array in flatten_dict(params, sep="/").items()}
        # The softmax ignores a bias on the keys, so our attention has none, unless the keys are rotated.
        for path in [path for path in flat if path.endswith("query/bias")]:
            flat.setdefault(path.replace("query", "key"), np.zeros_like(flat[path]))
        prefix = "" if _has(module, {"head": "none"}) else self.prefix
        fused = defaultdict[str, dict[int, np.ndarray]](dict)
        for path, array in flat.items():
            name, (part, _), skipped_rows = self._weight(path, module, prefix)
            fused[name][part] = self._turned(path, np.pad(array, [(skipped_rows, 0)] + [(0, 0)] * (array.ndim - 1)))
        axis = 0 if self.transposed else -1
        return {
            name: np.ascontiguousarray(np.concatenate([parts[index] for index in sorted(parts)], axis))
            for name, parts in fused.items()
        }

    def their_weight(self, path: str, module: nn.Module) -> Weight:
        """Where transformers keeps one of our parameters."""
        return self._weight(path, module, "" if _has(module, {"head": "none"}) else self.prefix)

    def _turned(self, path: str, array: np.ndarray) -> np.ndarray:
        return array.T if self.transposed and path.endswith("kernel") else array

    def _weight(self, path: str, module: nn.Module, prefix: str) -> Weight:
        pattern, number = re.sub(r"_\d+/", "_N/", path), re.sub(r"\D", "", path)
        (layer, _, leaf), names = pattern.rpartition("/"), self.weights_of(module)
        entry, suffix = (names[pattern], "") if pattern in names else (names[layer], f".{_LEAVES[leaf]}")
        weight = Weight(entry) if isinstance(entry, str) else entry
        return weight._replace(name=weight.name.replace("~", prefix).replace(".N.", f".{number}.") + suffix)


def require_settings(theirs: Json, required: Mapping[str, Json]) -> None:
    for name, value in required.items():
        if theirs.get(name) not in (None, value):
            raise UserError(f"its setting {name} is {theirs[name]!r:.60}, which is not supported")


@lru_cache(maxsize=1)
def _needed_shapes(family: CheckpointFamily, module: nn.Module) -> dict[str, tuple[int, ...]]:
    return parameter_shapes(module, *family.example_inputs(module))


def parameter_shapes(module: nn.Module, *inputs: np.ndarray) -> dict[str, tuple[int, ...]]:
    abstract = jax.eval_shape(lambda: module.init(jax.random.key(0), *inputs))["params"]
    return {path: leaf.shape for path, leaf in flatten_dict(abstract, sep="/").items()}


def labels_of(theirs: Json) -> list[str]:
    names = theirs.get("id2label") or {str(index): f"LABEL_{index}" for index in range(theirs.get("num_labels", 2))}
    return [str(names[index]) for index in sorted(names, key=int)]


def label_settings(labels: Sequence[str]) -> dict[str, Json]:
    return {"id2label": dict(enumerate(labels)), "label2id": {label: index for index, label in enumerate(labels)}}


def _has(instance: object, values: Mapping[str, Json]) -> bool:
    return values.items() <= {name: vars(instance).get(name) for name in values}.items()

"""A ResNet as transformers saves it."""

import re
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from ....data.errors import UserError
from ...configs.captioning import ResNetConfig
from ...models.resnet import ResNet
from ...pipelines.image_encoder import ImageEncoder
from . import files

_USUAL = {
    "hidden_act": "relu",
    "num_channels": 3,
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}
_EPSILON = 1e-5  # PyTorch's, in batch normalization


def open_resnet(folder: Path, theirs: dict[str, Any]) -> ImageEncoder:
    for name, usual in _USUAL.items():
        if theirs.get(name, usual) != usual:
            raise UserError(f"its {name} is {theirs[name]!r}, and only {usual!r} is supported")
    colours = files.read_settings(folder / "preprocessor_config.json")
    config = ResNetConfig(
        depths=theirs["depths"],
        widths=theirs["hidden_sizes"],
        stem=theirs["embedding_size"],
        bottleneck=theirs["layer_type"] == "bottleneck",
        mean=colours.get("image_mean", ResNetConfig.mean),
        deviation=colours.get("image_std", ResNetConfig.deviation),
    )
    module = ResNet(config)
    weights = {name.removeprefix("resnet."): array for name, array in files.read_weights(folder).items()}
    shapes = flatten_dict(jax.eval_shape(module.init, jax.random.key(0), np.zeros((1, 32, 32, 3)))["params"])
    params = {path: _parameter(weights, path) for path in shapes}
    if misfits := [path for path, shape in shapes.items() if params[path].shape != shape.shape]:
        raise UserError(f"its weights for {'/'.join(misfits[0])} do not have the shape that its config.json gives")
    return ImageEncoder(module, unflatten_dict(params))


def _parameter(weights: dict[str, np.ndarray], path: tuple[str, ...]) -> np.ndarray:
    layer = re.sub(r"block_(\d+)_", r"encoder.stages.\1.layers.", ".".join(path[:-1]))
    layer = layer.replace("layer_", "layer.").replace("stem", "embedder.embedder")

    def theirs(name: str) -> np.ndarray:
        if f"{layer}.{name}" not in weights:
            raise UserError(f"it lacks the weight {layer}.{name}")
        return weights[f"{layer}.{name}"].astype(np.float32)

    if path[-1] == "kernel":
        return theirs("convolution.weight").transpose(2, 3, 1, 0)
    scale = theirs("normalization.weight") / np.sqrt(theirs("normalization.running_var") + _EPSILON)
    return scale if path[-1] == "scale" else theirs("normalization.bias") - scale * theirs("normalization.running_mean")

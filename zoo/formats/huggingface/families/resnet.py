"""ResNet. Batch normalization is folded into a scale and a bias, so it can be read but not written."""

import re

import flax.linen as nn
import numpy as np
from flax.traverse_util import unflatten_dict
from jaxtyping import PyTree

from .....data.errors import UserError
from .....data.types import Arrays, Json
from ....configs.captioning import ResNetConfig
from ....models.resnet import ResNet
from ..family import CheckpointFamily, require_settings

_EPSILON = 1e-5  # PyTorch's, in batch normalization


class ResNetFamily(CheckpointFamily):
    model_type, prefix, takes_images = "resnet", "resnet.", True
    settings = {
        "depths": ("depths", ResNetConfig.depths),
        "widths": ("hidden_sizes", ResNetConfig.widths),
        "stem": ("embedding_size", ResNetConfig.stem),
        "mean": ("image_mean", ResNetConfig.mean),
        "deviation": ("image_std", ResNetConfig.deviation),
    }
    required = {
        "hidden_act": "relu",
        "num_channels": 3,
        "downsample_in_first_stage": False,
        "downsample_in_bottleneck": False,
    }

    def read_module(self, theirs: Json) -> nn.Module:
        require_settings(theirs, self.required)
        return ResNet(ResNetConfig(**self.read_config(theirs), bottleneck=theirs["layer_type"] == "bottleneck"))

    def writes(self, module: nn.Module) -> bool:
        return False

    def example_inputs(self, module: nn.Module) -> list[np.ndarray]:
        return [np.zeros((1, 32, 32, 3))]

    def read_params(self, weights: Arrays, module: nn.Module) -> PyTree:
        weights = {name.removeprefix(self.prefix): array for name, array in weights.items()}
        shapes = self.needed_shapes(module)
        params = {path: _parameter(weights, path) for path in shapes}
        if misfits := [path for path, shape in shapes.items() if params[path].shape != shape]:
            raise UserError(f"its weights for {misfits[0]} do not have the shape that its config.json gives")
        return unflatten_dict(params, sep="/")


def _parameter(weights: Arrays, path: str) -> np.ndarray:
    layer, _, leaf = re.sub(r"block_(\d+)_", r"encoder.stages.\1.layers.", path).replace("/", ".").rpartition(".")
    layer = layer.replace("layer_", "layer.").replace("stem", "embedder.embedder")

    def theirs(name: str) -> np.ndarray:
        if f"{layer}.{name}" not in weights:
            raise UserError(f"it lacks the weight {layer}.{name}")
        return weights[f"{layer}.{name}"].astype(np.float32)

    if leaf == "kernel":
        return theirs("convolution.weight").transpose(2, 3, 1, 0)
    scale = theirs("normalization.weight") / np.sqrt(theirs("normalization.running_var") + _EPSILON)
    return scale if leaf == "scale" else theirs("normalization.bias") - scale * theirs("normalization.running_mean")

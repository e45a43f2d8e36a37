"""ViT and DINOv2, with the settings of their image processors. A classifier's last layer is left out."""

from typing import ClassVar

import flax.linen as nn
import numpy as np
from jaxtyping import PyTree

from .....data.errors import UserError
from .....data.types import Arrays, Json
from ....configs.captioning import ResNetConfig, ViTConfig
from ....models.vit import ViT
from ..family import CheckpointFamily, Weight

_FILTERS = {2: "bilinear", 3: "bicubic"}  # Pillow's numbers
_CLASS, _POSITIONS = "embeddings.cls_token", "embeddings.position_embeddings"
_PATCHES, _LAYER = "embeddings.patch_embeddings.projection", "encoder.layer.N"
_SHARED: dict[str, str | Weight] = {
    "class_token": _CLASS,
    "position_embedding": _POSITIONS,
    "patches": _PATCHES,
    **{f"layers_N/self_attention/{part}": f"{_LAYER}.attention.attention.{part}" for part in ("query", "key", "value")},
    "layers_N/self_attention/output": f"{_LAYER}.attention.output.dense",
    "norm": "layernorm",
}


class ViTFamily(CheckpointFamily):
    model_type, prefix, takes_images = "vit", "vit.", True
    module, config = ViT, ViTConfig
    architectures = {"ViTModel": {}, "ViTForImageClassification": {}}
    settings = {
        "dim": ("hidden_size", 768),
        "heads": ("num_attention_heads", 12),
        "hidden": ("intermediate_size", 3072),
        "layers": ("num_hidden_layers", 12),
        "activation": ("hidden_act", "gelu"),
        "epsilon": ("layer_norm_eps", 1e-12),
        "patch": ("patch_size", 16),
        "mean": ("image_mean", ViTConfig.mean),
        "deviation": ("image_std", ViTConfig.deviation),
    }
    required = {
        **dict.fromkeys(("qkv_bias", "do_resize", "do_rescale", "do_normalize"), True),
        **dict.fromkeys(("use_swiglu_ffn", "do_pad"), False),
        "num_channels": 3,
        "rescale_factor": 1 / 255,
    }
    weights = _SHARED | {
        "layers_N/self_norm": f"{_LAYER}.layernorm_before",
        "layers_N/expand": f"{_LAYER}.intermediate.dense",
        "layers_N/contract": f"{_LAYER}.output.dense",
        "layers_N/feed_forward_norm": f"{_LAYER}.layernorm_after",
    }
    resizing: ClassVar[dict[str, Json]] = {"size": 224, "resample": 2, "do_center_crop": False}
    """The image processor's defaults."""

    def read_config(self, theirs: Json) -> dict[str, Json]:
        ours, theirs = super().read_config(theirs), self.resizing | theirs
        if theirs["resample"] not in _FILTERS:
            raise UserError(f"its setting resample is {theirs['resample']!r}, and lexax has 2 and 3")
        size, crop = theirs["size"], None
        if theirs["do_center_crop"] and isinstance(size, dict) and size.keys() == {"shortest_edge"}:
            side = _side(theirs, "crop_size")
            crop = side / size["shortest_edge"]
        elif theirs["do_center_crop"]:
            raise UserError("its setting do_center_crop is supported only with a size that is a shortest_edge")
        else:
            side = _side(theirs, "size")
        grid = theirs.get("image_size", 224) // ours["patch"]
        return ours | {"grid": grid, "image_size": side, "resample": _FILTERS[theirs["resample"]], "crop": crop}

    def writes(self, module: nn.Module) -> bool:
        return False

    def example_inputs(self, module: nn.Module) -> list[np.ndarray]:
        return [np.zeros((1, module.config.patch, module.config.patch, 3), np.uint8)]

    def read_params(self, weights: Arrays, module: nn.Module) -> PyTree:
        """Their convolution with a stride of one patch is our matrix, and their tokens have a batch axis."""
        dim, weights = module.config.dim, {name.removeprefix(self.prefix): array for name, array in weights.items()}
        shapes = {_CLASS: (-1,), _POSITIONS: (-1, dim), f"{_PATCHES}.weight": (dim, -1)}
        reshaped = {name: weights[name].reshape(shape) for name, shape in shapes.items() if name in weights}
        return super().read_params(weights | reshaped, module)


class Dinov2Family(ViTFamily):
    model_type, prefix = "dinov2", "dinov2."
    architectures = {"Dinov2Model": {}, "Dinov2ForImageClassification": {}}
    settings = ViTFamily.settings | {
        "epsilon": ("layer_norm_eps", 1e-6),
        "patch": ("patch_size", 14),
        "mean": ("image_mean", ResNetConfig.mean),
        "deviation": ("image_std", ResNetConfig.deviation),
    }
    constants = {"layer_scale": True}
    weights = _SHARED | {
        "layers_N/self_norm": f"{_LAYER}.norm1",
        "layers_N/self_scale": f"{_LAYER}.layer_scale1.lambda1",
        "layers_N/expand": f"{_LAYER}.mlp.fc1",
        "layers_N/contract": f"{_LAYER}.mlp.fc2",
        "layers_N/feed_forward_norm": f"{_LAYER}.norm2",
        "layers_N/feed_forward_scale": f"{_LAYER}.layer_scale2.lambda1",
    }
    resizing = {"size": {"shortest_edge": 256}, "crop_size": 224, "resample": 3, "do_center_crop": True}

    def read_config(self, theirs: Json) -> dict[str, Json]:
        ours = super().read_config(theirs)
        return ours | {"hidden": int(ours["dim"] * theirs.get("mlp_ratio", 4))}


def _side(theirs: Json, name: str) -> int:
    if isinstance(size := theirs[name], int):
        return size
    if size.keys() != {"height", "width"} or size["height"] != size["width"]:
        raise UserError(f"its setting {name} is {size!r:.60}, and lexax reads square images")
    return size["height"]

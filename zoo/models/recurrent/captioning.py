"""What the two captioners share: they are translators whose source is an image."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ...configs.captioning import CaptionConfig, ResNetConfig, ViTConfig
from ...layers.basic import Dense
from ...layers.recurrent_text import RecurrentTranslator
from ..resnet import Pixels, ResNet, SmallCNN
from ..vit import ViT

Places = Float[Array, "batch places features"]
Images = Pixels | Places
"""Pixels, or what `see` has already made of them."""


class Captioning(RecurrentTranslator):
    config: CaptionConfig
    resnet: ResNetConfig | None = None
    vit: ViTConfig | None = None
    """With neither a ResNet nor a ViT, the encoder is the small CNN."""

    def __post_init__(self) -> None:
        for name, config in ("resnet", ResNetConfig), ("vit", ViTConfig):
            if isinstance(stored := vars(self)[name], dict):  # As config.json stores it.
                object.__setattr__(self, name, config(**stored))
        super().__post_init__()

    def setup(self) -> None:
        super().setup()
        self.vision = vision_of(self)
        self.projection, self.norm = Dense(self.config.hidden, self.dtype), nn.LayerNorm()

    def see(self, images: Images) -> Places:
        """The encoder's feature map, row after row."""
        return jax.lax.collapse(self.vision(images), 1, 3) if images.ndim == 4 else images.astype(jnp.float32)

    def project(self, features: Float[Array, "*batch features"], train: bool) -> Float[Array, "*batch hidden"]:
        return self.drop(self.norm(self.projection(features)), train)


def vision_of(module: Captioning) -> nn.Module:
    """Its image encoder, whose parameters are those under `vision`."""
    if module.vit:
        return ViT(module.vit, module.dtype)
    return ResNet(module.resnet, module.dtype) if module.resnet else SmallCNN(module.dtype)

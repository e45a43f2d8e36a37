"""ViT: An Image is Worth 16x16 Words (Dosovitskiy et al. 2021), and DINOv2 (Oquab et al. 2023).

An image is cut into square patches, and a Transformer encoder reads them as it would words, after a class token that
comes to stand for the whole image. DINOv2 is a ViT trained with no labels, whose layers scale their branches.

    z = LayerNorm(Layers([class; patch_1 E; ...; patch_n E] + P))
"""

from dataclasses import replace

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from ..configs.captioning import ViTConfig
from ..kernels.attention import attention
from ..kernels.matmul import product
from ..layers.attention_fn import AttentionFn
from ..layers.basic import Dense, LayerNorm, record
from ..layers.stack import run_layers
from ..layers.transformer import LayerConfig, States, TransformerLayer
from .resnet import Map, Pixels


class ViT(nn.Module):
    """It takes pixels from 0 to 255, at any size. Those past the last whole patch are left out."""

    config: ViTConfig
    dtype: DTypeLike = jnp.float32
    attention_fn: AttentionFn = attention

    def setup(self) -> None:
        config, small = self.config, nn.initializers.normal(0.02)
        self.patches = Dense(config.dim, self.dtype)
        self.class_token = self.param("class_token", small, (config.dim,))
        self.positions = self.param("position_embedding", small, (1 + config.grid**2, config.dim))
        layer = LayerConfig.of(config, self.attention_fn, self.dtype, causal=False, pre_norm=True)
        self.layers = [TransformerLayer(replace(layer, layer_scale=config.layer_scale)) for _ in range(config.layers)]
        self.norm = LayerNorm(config.epsilon)

    def __call__(self, pixels: Pixels) -> Map:
        """The last state of each patch, where it lies in the image."""
        return self.encode(pixels)[:, 1:].reshape(len(pixels), *self._grid(pixels), -1)

    def embed(self, pixels: Pixels) -> Float[Array, "batch dim"]:
        """The last state of the class token."""
        return self.encode(pixels)[:, 0]

    def encode(self, pixels: Pixels) -> States:
        """The last states: the class token's, and then the patches', row after row."""
        config, side, batch, (rows, columns) = self.config, self.config.patch, len(pixels), self._grid(pixels)
        pixels = pixels[:, : rows * side, : columns * side].astype(jnp.float32)
        pixels = (pixels / 255 - jnp.array(config.mean)) / jnp.array(config.deviation)
        patches = pixels.reshape(batch, rows, side, columns, side, 3).transpose(0, 1, 3, 5, 2, 4)
        words = self.patches(patches.reshape(batch, rows * columns, -1)) + self._patch_positions(rows, columns)
        first = jnp.broadcast_to(self.class_token + self.positions[0], (batch, 1, config.dim))
        states = record(self, "embeddings", jnp.concatenate([first, words], 1))
        return self.norm(run_layers(self.layers, states, None)).astype(jnp.float32)

    def _grid(self, pixels: Pixels) -> tuple[int, int]:
        return pixels.shape[1] // self.config.patch, pixels.shape[2] // self.config.patch

    def _patch_positions(self, rows: int, columns: int) -> Float[Array, "patches dim"]:
        """For another size of image, the learned grid of positions is stretched."""
        if rows == columns == (grid := self.config.grid):
            return self.positions[1:]
        stretched = product("ry,yxd->rxd", _bicubic(rows, grid), self.positions[1:].reshape(grid, grid, -1))
        return product("cx,rxd->rcd", _bicubic(columns, grid), stretched).reshape(rows * columns, -1)


def _bicubic(new: int, old: int, slope: float = -0.75) -> Float[Array, "new old"]:
    """Cubic convolution (Keys 1981) as in PyTorch. `jax.image.resize` has another slope, and other edges."""
    taps = np.arange(-2, old + 2)
    x = np.abs((np.arange(new)[:, None] + 0.5) * old / new - 0.5 - taps)
    weights = np.select([x <= 1, x < 2], [(x - 1) * ((slope + 2) * x**2 - x - 1), slope * (x - 1) * (x - 2) ** 2])
    return jnp.asarray(weights @ np.eye(old)[taps.clip(0, old - 1)], jnp.float32)

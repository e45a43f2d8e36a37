"""Deep Residual Learning for Image Recognition (He et al. 2016), and a small CNN for training from scratch.

Each block adds a few convolutions' output to its own input, so a deep network starts out near a shallow one. Each stage
halves the map's sides. Both networks take pixels from 0 to 255, and give a feature map 32 times smaller a side.

    block(x) = relu(x + F(x))
"""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Num

from ..configs.captioning import ResNetConfig
from ..kernels.convolution import convolve

Pixels = Num[Array, "batch height width 3"]
Map = Float[Array, "batch rows columns features"]


class Convolution(nn.Module):
    """With a scale and a shift, which equal batch normalization with fixed statistics."""

    features: int
    side: int
    stride: int = 1
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, inputs: Map) -> Map:
        shape = self.side, self.side, inputs.shape[-1], self.features
        outputs = convolve(
            inputs, self.param("kernel", nn.initializers.lecun_uniform(), shape), self.stride, self.dtype
        )
        scale = self.param("scale", nn.initializers.ones, (self.features,))
        return outputs * scale + self.param("bias", nn.initializers.zeros, (self.features,))


class Block(nn.Module):
    features: int
    stride: int
    bottleneck: bool
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, inputs: Map) -> Map:
        wide, narrow, branch = self.features, self.features // 4, inputs
        bottleneck, plain = (
            [(narrow, 1, 1), (narrow, 3, self.stride), (wide, 1, 1)],
            [(wide, 3, self.stride), (wide, 3, 1)],
        )
        for index, sizes in enumerate(bottleneck if self.bottleneck else plain):
            branch = Convolution(*sizes, self.dtype, name=f"layer_{index}")(nn.relu(branch) if index else branch)
        if self.stride > 1 or inputs.shape[-1] != wide:
            inputs = Convolution(wide, 1, self.stride, self.dtype, name="shortcut")(inputs)
        return nn.relu(inputs + branch)


class ResNet(nn.Module):
    config: ResNetConfig
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, pixels: Pixels) -> Map:
        config = self.config
        states = (pixels.astype(jnp.float32) / 255 - jnp.array(config.mean)) / jnp.array(config.deviation)
        states = nn.relu(Convolution(config.stem, 7, 2, self.dtype, name="stem")(states))
        states = nn.max_pool(states, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for stage, (depth, width) in enumerate(zip(config.depths, config.widths, strict=True)):
            for index in range(depth):
                stride = 2 if stage and not index else 1
                states = Block(width, stride, config.bottleneck, self.dtype, name=f"block_{stage}_{index}")(states)
        return states


class SmallCNN(nn.Module):
    """It normalizes each position by itself, so an image's features never depend on the rest of its batch."""

    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, pixels: Pixels) -> Map:
        states = pixels.astype(jnp.float32) / 64 - 2
        for index, sizes in enumerate([(32, 5, 4), (64, 3, 2), (128, 3, 2), (256, 3, 2)]):
            states = Convolution(*sizes, self.dtype, name=f"layer_{index}")(states)
            states = nn.relu(nn.LayerNorm(name=f"norm_{index}")(states))
        return states

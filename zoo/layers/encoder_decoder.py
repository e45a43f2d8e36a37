"""What the Transformer, T5 and BART share: an encoder, and a causal decoder that also attends to the encoder's output.

A row may hold several examples, told apart by `segments` (1, 2, ..., and 0 at padding).
"""

from dataclasses import replace
from typing import ClassVar, Literal

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from ..configs.transformer import Seq2SeqConfig, TransformerConfig
from ..kernels.attention import KeyValueCache, attention
from .attention_fn import AttentionFn
from .basic import record
from .embeddings import Source, Tokens, not_padding, token_logits
from .positions import positions_in_segments
from .stack import run_cached_layers, run_layers
from .transformer import Bias, LayerConfig, Memory, Positions, Segments, States, TransformerLayer

Side = Literal["source", "target"]


class EncoderDecoderTransformer(nn.Module):
    """A subclass defines `embed`. Its `setup` calls `add_layers`, and sets `output_embedding`."""

    config: TransformerConfig | Seq2SeqConfig
    vocab_size: int
    dtype: DTypeLike = jnp.float32
    attention_fn: AttentionFn = attention
    """Any function with the signature of `flax.linen.dot_product_attention`. A run folder does not store it."""
    scan_layers: bool | None = None
    """Compile one layer and loop over the stack. By default the depth decides."""
    table_first: ClassVar[bool] = False
    """See `token_logits`."""

    @nn.nowrap
    def add_layers(self, layer: LayerConfig) -> None:
        self.encoder = [TransformerLayer(layer) for _ in range(self.config.encoder_layers)]
        self.decoder = [TransformerLayer(replace(layer, causal=True)) for _ in range(self.config.decoder_layers)]
        # Post-norm layers already end in a norm.
        self.encoder_norm = layer.new_norm() if layer.pre_norm else lambda states: states
        self.decoder_norm = layer.new_norm() if layer.pre_norm else lambda states: states

    def embed(self, side: Side, tokens: Source, positions: Positions, train: bool) -> States:
        """The input of the encoder's or the decoder's first layer."""
        raise NotImplementedError

    def position_bias(self, side: Side, queries: Positions, keys: Positions) -> Bias | None:
        """What every layer of that side adds to the scores of its self-attention."""
        return None

    def finish(self, side: Side, states: States, train: bool) -> States:
        """From the last layer's output to that of the encoder or the decoder."""
        return (self.encoder_norm if side == "source" else self.decoder_norm)(states)

    def default_segments(self, side: Side, tokens: Source) -> Segments:
        """For rows that each hold one example."""
        return not_padding(tokens).astype(jnp.int32)

    def __call__(
        self,
        source: Source,
        target: Tokens,
        source_segments: Segments | None = None,
        target_segments: Segments | None = None,
        train: bool = False,
    ) -> Float[Array, "batch length vocab"]:
        """The logits of the token that follows each position of `target`."""
        return self.logits(self.features(source, target, source_segments, target_segments, train))

    def features(
        self,
        source: Source,
        target: Tokens,
        source_segments: Segments | None = None,
        target_segments: Segments | None = None,
        train: bool = False,
    ) -> States:
        """The decoder's last states, before the output layer."""
        states, segments, bias = self._inputs("target", target, target_segments, train)
        sources = self.encode(source, source_segments, train)
        states = run_layers(self.decoder, states, segments, sources, bias=bias, train=train, scan=self.scan_layers)
        return self.finish("target", states, train).astype(jnp.float32)

    def encode(self, source: Source, segments: Segments | None = None, train: bool = False) -> list[Memory]:
        """For each decoder layer, the keys and values of the encoded source."""
        states, segments, bias = self._inputs("source", source, segments, train)
        states = run_layers(self.encoder, states, segments, bias=bias, train=train, scan=self.scan_layers)
        states = self.finish("source", states, train)
        return [layer.source_attention.keys_and_values(states, segments) for layer in self.decoder]

    def logits(self, features: Float[Array, "*batch dim"]) -> Float[Array, "*batch vocab"]:
        logits = token_logits(self, features.astype(jnp.float32), self.output_embedding, self.table_first)
        bias: Array | None = self.get_variable("params", "output_bias")
        return logits if bias is None else logits + bias

    def start(self, source: Source | tuple[Source, Segments], steps: int) -> tuple[list[Memory], list[KeyValueCache]]:
        """The context and the first carry for decoding up to `steps` tokens."""
        tokens, segments = source if isinstance(source, tuple) else (source, None)
        # The source is laid out as a cache is, or XLA would transpose all of it at every token.
        context = [_moved(source, 1, -1) for source in self.encode(tokens, segments)]
        return context, [layer.config.empty_cache(len(tokens), steps) for layer in self.decoder]

    def advance(
        self, context: list[Memory], carry: list[KeyValueCache], tokens: Int[Array, " batch"]
    ) -> tuple[Float[Array, "batch vocab"], list[KeyValueCache]]:
        """Read one token a row, and give the logits of the next."""
        positions = carry[0].length[:, None]
        states = self.embed("target", tokens[:, None], positions, train=False)
        bias = self.position_bias("target", positions, jnp.arange(carry[0].filled.shape[1]))
        sources = [_moved(source, -1, 1) for source in context]
        states, caches = run_cached_layers(self.decoder, states, carry, sources, bias=bias)
        return self.logits(self.finish("target", states, train=False)[:, 0]), caches

    def _inputs(
        self, side: Side, tokens: Source, segments: Segments | None, train: bool
    ) -> tuple[States, Segments, Bias | None]:
        segments = self.default_segments(side, tokens) if segments is None else jnp.asarray(segments, jnp.int32)
        states = record(self, f"{side}_embeddings", self.embed(side, tokens, positions_in_segments(segments), train))
        # Distances within an example are the same wherever it is in its row, so all rows share one bias.
        columns = jnp.arange(tokens.shape[1])[None]
        return states, segments, self.position_bias(side, columns, columns)


class PretrainedEncoderDecoder(EncoderDecoderTransformer):
    """For a published vocabulary, in which padding may have any id, and may also be the decoder's start token."""

    padding: int = 0
    table_first: ClassVar[bool] = True

    def default_segments(self, side: Side, tokens: Source) -> Segments:
        # The decoder is causal, so no token of a target sees the padding after it.
        return jnp.where((tokens != self.padding) | (side == "target"), 1, 0)


def _moved(memory: Memory, old: int, new: int) -> Memory:
    """With its axis of positions in another place."""
    return Memory(jnp.moveaxis(memory.key, old, new), jnp.moveaxis(memory.value, old, new), memory.padding)

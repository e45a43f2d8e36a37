"""ModernBERT (Warner et al. 2024): BERT with the parts of a recent language model, for texts of 8,192 tokens.

It has rotary positions, a norm before each branch, a gated feed-forward network and no biases. Every third layer
sees the whole text, and the others a window around each token.

    h = LayerNorm(Layers(LayerNorm(token embedding)))
"""

from dataclasses import replace

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..configs.bert import ModernBertConfig
from ..kernels.devices import as_activations
from ..kernels.matmul import product
from ..layers.basic import Dense, LayerNorm, record
from ..layers.embeddings import Tokens, new_table
from ..layers.positions import positions_with_gaps, rotary_frequencies
from ..layers.stack import run_layers
from ..layers.transformer import LayerConfig, Padding, States, TransformerLayer
from .bert import Bert

_UNSEEN = -1e9


class ModernBert(Bert):
    config: ModernBertConfig

    def setup(self) -> None:
        config = self.config
        self.output_embedding = new_table(self, "embedding", self.vocab_size, config.dim, self.dtype)
        layer = LayerConfig.of(config, self.attention_fn, self.dtype, causal=False, pre_norm=True)
        layer = replace(layer, norm="layer-no-bias", gated=True, biases=())
        bases = [config.local_rope_base if self.is_local(n) else config.global_rope_base for n in range(config.layers)]
        self.layers = [
            TransformerLayer(replace(layer, rotary=rotary_frequencies(layer.key_shape[1], base), normed_input=n == 0))
            for n, base in enumerate(bases)
        ]
        self.embedding_norm, self.norm, self.words_norm = (LayerNorm(config.epsilon, False) for _ in range(3))
        self.words_transform = Dense(config.dim, self.dtype, use_bias=False)
        self.add_heads()

    def is_local(self, layer: int) -> bool:
        return layer % self.config.global_every != 0

    def encode(
        self, tokens: Tokens, segments: Padding = None, types: Tokens | None = None, train: bool = False
    ) -> States:
        config, columns = self.config, jnp.arange(tokens.shape[1])
        segments = jnp.asarray(tokens != config.padding if segments is None else segments, jnp.int32)
        segments = (columns < segments[:, None]).astype(jnp.int32) if segments.ndim == 1 else segments
        states = as_activations(jnp.take(self.output_embedding, tokens, axis=0), self.dtype)
        states = record(self, "embeddings", self.drop(self.embedding_norm(states), train))
        window = jnp.where(abs(columns[:, None] - columns) <= config.window // 2, 0.0, _UNSEEN)[None, None]
        positions = positions_with_gaps(segments)
        for index, layer in enumerate(self.layers):
            bias = window if self.is_local(index) else None
            states = run_layers([layer], states, segments, positions=positions, bias=bias, train=train, scan=False)
        states = self.norm(states).astype(jnp.float32)
        if self.head == "classes" and config.class_pooling == "mean":  # Every token then holds the mean of its text.
            together = segments[:, :, None] == segments[:, None]
            return product("bqk,bkd->bqd", together / together.sum(-1, keepdims=True), states)
        return states

    def class_logits(self, first: Float[Array, "*batch dim"], train: bool = False) -> Float[Array, "*batch classes"]:
        return self.classifier(self.drop(self.word_features(first), train))

    def tag_logits(self, states: States, train: bool = False) -> Float[Array, "batch length classes"]:
        return self.class_logits(states, train)

    def span_logits(self, states: States) -> Float[Array, "batch length 2"]:
        return self.spans(self.word_features(states))

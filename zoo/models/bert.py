"""BERT (Devlin et al. 2019). RoBERTa (Liu et al. 2019), XLM-R, DistilBERT and MPNet are variants of it.

A Transformer encoder in which every token sees the whole text. It learns by filling in masked words, and a small head
on top then turns it to a task: a class for the text, a tag for each token, or the span that answers a question.

    h = Layers(LayerNorm(token embedding + position embedding + type embedding))
    loss = -sum over masked positions i of log softmax(E transform(h_i) + b)[word_i]
"""

from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from ..configs.bert import BertConfig
from ..kernels.activations import activate
from ..kernels.attention import attention
from ..kernels.devices import as_activations
from ..kernels.matmul import matmul
from ..layers.attention_fn import AttentionFn
from ..layers.basic import Dense, Dropout, LayerNorm, record
from ..layers.embeddings import Tokens, new_table
from ..layers.positions import RelativeBias, positions_with_gaps
from ..layers.stack import run_layers
from ..layers.transformer import LayerConfig, Padding, States, TransformerLayer


class Bert(nn.Module):
    """`segments` is 1 at tokens and 0 at padding, or numbers the examples in a row; or it is each row's length.

    `types` is 1 in a second text.
    """

    config: BertConfig
    vocab_size: int
    dtype: DTypeLike = jnp.float32
    head: Literal["none", "words", "classes", "tags", "spans"] = "words"
    classes: int = 2
    """1 means regression."""
    attention_fn: AttentionFn = attention
    """Any function with the signature of `flax.linen.dot_product_attention`. A run folder does not store it."""
    scan_layers: bool | None = None
    """Compile one layer and loop over the stack. By default the depth decides."""

    def setup(self) -> None:
        config, small = self.config, nn.initializers.normal(0.2 * self.config.dim**-0.5)
        self.output_embedding = new_table(self, "embedding", self.vocab_size, config.dim, self.dtype)
        self.positions = self.param("position_embedding", small, (config.max_length, config.dim))
        if config.token_types:
            self.types = self.param("types", small, (config.token_types, config.dim))
        self.embedding_norm, self.words_norm = LayerNorm(config.epsilon), LayerNorm(config.epsilon)
        layer = LayerConfig.of(config, self.attention_fn, self.dtype, causal=False, pre_norm=False)
        self.layers = [TransformerLayer(layer) for _ in range(config.layers)]
        self.relative_bias = RelativeBias(config.heads)
        self.words_transform, self.pooler = Dense(config.dim, self.dtype), Dense(config.dim, self.dtype)
        self.add_heads()

    @nn.nowrap
    def add_heads(self) -> None:
        self.drop = Dropout(self.config.dropout)
        self.classifier, self.next_sentence, self.spans = (Dense(n, gain=0.1) for n in (self.classes, 2, 2))
        if self.head == "words":
            self.words_bias = self.param("words_bias", nn.initializers.zeros, (self.vocab_size,))

    def __call__(
        self, tokens: Tokens, segments: Padding = None, types: Tokens | None = None, train: bool = False
    ) -> Array:
        """The logits of the head: for words, classes, tags, or a span's two ends. With no head, the last states."""
        states = self.encode(tokens, segments, types, train)
        if self.head == "words":
            return matmul(self.word_features(states), self.output_embedding.T, self.dtype) + self.words_bias
        if self.head == "classes":
            return self.class_logits(states[:, 0], train)
        if self.head == "tags":
            return self.tag_logits(states, train)
        return self.span_logits(states) if self.head == "spans" else states

    def encode(
        self, tokens: Tokens, segments: Padding = None, types: Tokens | None = None, train: bool = False
    ) -> States:
        segments = jnp.asarray(tokens != self.config.padding if segments is None else segments, jnp.int32)
        states = jnp.take(self.output_embedding, tokens, axis=0)
        positions = jnp.arange(tokens.shape[1]) if segments.ndim == 1 else positions_with_gaps(segments)
        states += jnp.take(self.positions, positions, axis=0)
        if self.config.token_types > 2 and types is not None:
            states += jnp.take(self.types, types.astype(jnp.int32), axis=0)
        elif self.config.token_types:  # With a choice of two, the gradient is a sum and not a scatter.
            states += self.types[0] if types is None else jnp.where(types[..., None], self.types[:2][-1], self.types[0])
        states = record(self, "embeddings", self.drop(self.embedding_norm(as_activations(states, self.dtype)), train))
        columns = jnp.arange(tokens.shape[1])[None]
        bias = self.relative_bias(columns, columns) if self.config.variant == "mpnet" else None
        states = run_layers(self.layers, states, segments, bias=bias, train=train, scan=self.scan_layers)
        return states.astype(jnp.float32)

    def word_features(self, states: Float[Array, "*batch dim"]) -> Float[Array, "*batch dim"]:
        """The masked-word head, before its product with the embedding table."""
        return self.words_norm(activate(self.config.activation, self.words_transform(states)))

    def class_logits(self, first: Float[Array, "*batch dim"], train: bool = False) -> Float[Array, "*batch classes"]:
        """From the state of a text's first token."""
        squash = nn.relu if self.config.variant == "distilbert" else jnp.tanh
        return self.classifier(self.drop(squash(self.pooler(first)), train))

    def tag_logits(self, states: States, train: bool = False) -> Float[Array, "batch length classes"]:
        return self.classifier(self.drop(states, train))

    def next_sentence_logits(self, first: Float[Array, "batch dim"]) -> Float[Array, "batch 2"]:
        """Class 0 says that the second text follows the first."""
        return self.next_sentence(jnp.tanh(self.pooler(first)))

    def span_logits(self, states: States) -> Float[Array, "batch length 2"]:
        return self.spans(states)

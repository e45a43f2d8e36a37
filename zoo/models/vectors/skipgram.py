"""Skip-gram (Mikolov et al. 2013).

Each word has two vectors, one as a centre and one as a context. Training raises their dot product for words that occur
near each other, so words that occur in similar contexts end up with similar centre vectors: those are the word vectors.

    loss = -log sigmoid(u_context . v_centre) - sum over negatives n of log sigmoid(-u_n . v_centre)
"""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ...kernels.matmul import matmul
from ...kernels.negative_sampling import negative_sampling_blocks, negative_sampling_loss, softmax_blocks
from ...layers.basic import record
from ...layers.word_tables import Blocks, RowUpdates, Tables, WordTables, gather, window_weights


class SkipGram(WordTables):
    # Every centre is scored against every row of its block, so larger blocks would waste most of their scores.
    block_centres: ClassVar[int] = 16

    def setup(self) -> None:
        self.inputs, self.outputs = self.random_table("inputs", self.vocab_size), self.output_table(self.config.dim)

    def hidden(self, centres: Int[Array, "*batch"]) -> Float[Array, "*batch dim"]:
        return self.inputs[centres]

    def loss(self, centres: Array, contexts: Int[Array, " pairs"], negatives: Int[Array, "pairs negatives"]) -> Array:
        """The paper's loss, averaged over pairs."""
        return negative_sampling_loss(self.hidden(centres), self.outputs[contexts], self.outputs[negatives])

    def __call__(self, centres: Int[Array, "*batch"]) -> Float[Array, "*batch vocab"]:
        """The score of every word as a context of each centre."""
        return matmul(record(self, "hidden", self.hidden(centres)), self.outputs.T, self.dtype)

    @nn.nowrap
    def noise_shape(self, blocks: int) -> tuple[int, int]:
        """About four noise words for each negative keep a block's shared draw as good as separate ones.

        The count is rounded so that a block's output rows fill whole vector registers.
        """
        return blocks, 4 * self.negatives + -(self.block_centres + 2 * self.window + 4 * self.negatives) % 8

    @nn.nowrap
    def gradients(self, tables: Tables, blocks: Blocks) -> tuple[Array, RowUpdates]:
        """The fast form of `loss`, on blocks. `blocks["centres"]`, if given, has the centres' input rows."""
        words, noise = blocks["words"], blocks["noise"]
        centres, outputs = blocks.get("centres", self.centres(words)), jnp.concatenate([words, noise], axis=1)
        is_context = np.arange(outputs.shape[1]) < words.shape[1]
        pairs = window_weights(blocks["lines"], self.window, outputs.shape[1])
        # Each pair needs `negatives` draws, which are spread over the block's noise words.
        weights = jnp.where(is_context, pairs, pairs.sum(2, keepdims=True) * (self.negatives / noise.shape[1]))
        loss, for_centres, for_outputs = negative_sampling_blocks(
            gather(tables["inputs"], centres), gather(tables["outputs"], outputs), weights, is_context.astype("f")
        )
        updates = {"inputs": (centres, for_centres), "outputs": (outputs, for_outputs)}
        return loss / jnp.maximum(pairs.sum(), 1e-6), updates

    @nn.nowrap
    def softmax_gradients(self, tables: Tables, blocks: Blocks) -> tuple[Array, RowUpdates]:
        """By the exact softmax, which updates every output row."""
        centres, pairs = self.centres(blocks["words"]), window_weights(blocks["lines"], self.window)
        loss, for_centres, for_outputs = softmax_blocks(
            gather(tables["inputs"], centres), tables["outputs"], blocks["words"], pairs
        )
        updates = {"inputs": (centres, for_centres), "outputs": (jnp.arange(self.vocab_size)[None], for_outputs)}
        return loss / jnp.maximum(pairs.sum(), 1e-6), updates

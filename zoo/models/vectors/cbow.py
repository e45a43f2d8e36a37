"""The continuous bag of words (Mikolov et al. 2013).

Skip-gram turned around: the mean of the vectors in a window predicts the word at its centre. That is one prediction for
each word where skip-gram makes one for each pair, so it trains faster and learns rare words less well.

    h = mean of v_c over the context words c
    loss = -log sigmoid(u_centre . h) - sum over negatives n of log sigmoid(-u_n . h)
"""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ...kernels.matmul import matmul
from ...kernels.negative_sampling import negative_sampling_loss, negative_sampling_targets
from ...layers.basic import record
from ...layers.word_tables import Blocks, RowUpdates, Tables, WordTables, gather, share_with_contexts, window_sum


class CBOW(WordTables):
    def setup(self) -> None:
        self.inputs, self.outputs = self.random_table("inputs", self.vocab_size), self.output_table(self.config.dim)

    def loss(self, contexts: Array, centres: Int[Array, " batch"], negatives: Int[Array, "batch negatives"]) -> Array:
        """The paper's loss, averaged over windows."""
        return negative_sampling_loss(self.inputs[contexts].mean(-2), self.outputs[centres], self.outputs[negatives])

    def __call__(self, contexts: Int[Array, "*batch contexts"]) -> Float[Array, "*batch vocab"]:
        """The score of every word as the centre of each window."""
        return matmul(record(self, "hidden", self.inputs[contexts].mean(-2)), self.outputs.T, self.dtype)

    @nn.nowrap
    def gradients(self, tables: Tables, blocks: Blocks) -> tuple[Array, RowUpdates]:
        """The fast form of `loss`. As in word2vec, each context word takes the whole gradient of the mean."""
        words, lines = blocks["words"], blocks["lines"]
        sizes = jnp.maximum(window_sum(jnp.ones(lines.shape), lines, self.window), 1e-6)
        means = window_sum(gather(tables["inputs"], words), lines, self.window) * (1 / sizes)[..., None]
        loss, for_means, for_outputs = negative_sampling_targets(
            means, tables["outputs"], self.centres(words), blocks["noise"], self.centres(lines) >= 0, self.negatives
        )
        return loss, {
            "inputs": (words.ravel(), share_with_contexts(for_means, lines, self.window)),
            "outputs": for_outputs,
        }

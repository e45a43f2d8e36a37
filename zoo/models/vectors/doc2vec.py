"""Paragraph vectors (Le and Mikolov 2014).

Each document has a vector, trained to predict the document's words: alone (the distributed bag of words), or with the
words around each one (distributed memory), by their mean or side by side. A new document gets its vector by the same
training, with every other table frozen.

    h = d_document, or its mean or concatenation with the context words' vectors
    loss = -log sigmoid(u_word . h) - sum over negatives n of log sigmoid(-u_n . h)
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ...configs.vectors import Doc2VecConfig
from ...kernels.matmul import matmul
from ...kernels.negative_sampling import RowGradients, negative_sampling_loss, negative_sampling_targets
from ...layers.basic import record
from ...layers.word_tables import Blocks, RowUpdates, Tables, WordTables, gather, share_with_contexts, window_sum


class Doc2Vec(WordTables):
    config: Doc2VecConfig
    document_count: int = 1

    @property
    def run(self) -> int:
        """The bag of words looks a document's vector up once for this many words, so documents start at multiples."""
        return 16 if self.config.mode == "dbow" else 1

    def setup(self) -> None:
        mode, dim = self.config.mode, self.config.dim
        self.documents = self.random_table("documents", self.document_count)
        self.inputs = None if mode == "dbow" else self.random_table("inputs", self.vocab_size)
        self.outputs = self.output_table(dim * (2 * self.window + 1) if mode == "dm-concat" else dim)

    def hidden(self, documents: Int[Array, " batch"], contexts: Int[Array, "batch contexts"]) -> Array:
        """The bag of words ignores `contexts`."""
        parts = self.documents[documents, None]
        if self.inputs is not None:
            parts = jnp.concatenate([parts, self.inputs[contexts]], axis=1)
        return parts.reshape(len(parts), -1) if self.config.mode == "dm-concat" else parts.mean(1)

    def loss(self, documents: Array, contexts: Array, words: Array, negatives: Int[Array, "batch negatives"]) -> Array:
        """The paper's loss, averaged over the predicted words."""
        return negative_sampling_loss(self.hidden(documents, contexts), self.outputs[words], self.outputs[negatives])

    def __call__(self, documents: Array, contexts: Array) -> Float[Array, "batch vocab"]:
        """The score of every word as the centre of a window in a document."""
        return matmul(record(self, "hidden", self.hidden(documents, contexts)), self.outputs.T, self.dtype)

    @nn.nowrap
    def gradients(self, tables: Tables, blocks: Blocks) -> tuple[Array, RowUpdates]:
        """The fast form of `loss`. `blocks["documents"]` has each word's document."""
        words, lines, documents = blocks["words"], blocks["lines"], self.centres(blocks["documents"])[:, :: self.run]
        document = gather(tables["documents"], documents)

        def predict(hidden: Array) -> tuple[Array, RowGradients, tuple[Array, RowGradients]]:
            targets, real = self.centres(words), self.centres(lines) >= 0
            return negative_sampling_targets(hidden, tables["outputs"], targets, blocks["noise"], real, self.negatives)

        if self.config.mode == "dbow":
            loss, for_documents, for_outputs = predict(document)
            return loss, {"documents": (documents, for_documents), "outputs": for_outputs}

        contexts = gather(tables["inputs"], words)
        if self.config.mode == "dm-mean":
            sizes = 1 + window_sum(jnp.ones(lines.shape), lines, self.window)
            loss, for_means, for_outputs = predict(
                (document + window_sum(contexts, lines, self.window)) / sizes[..., None]
            )
            for_documents, for_inputs = for_means, share_with_contexts(for_means, lines, self.window)
        else:
            # Places beyond the document's ends hold zeros.
            places = np.arange(documents.shape[1])[:, None] + np.delete(np.arange(2 * self.window + 1), self.window)
            inside = (lines[:, places] == self.centres(lines)[..., None])[..., None]

            def concatenated(document: Array, contexts: Array) -> Array:
                return jnp.concatenate([document[:, :, None], inside * contexts[:, places]], 2).reshape(
                    *documents.shape, -1
                )

            hidden, pull_back = jax.vjp(concatenated, document, contexts)
            loss, for_hidden, for_outputs = predict(hidden)
            gradients, curvature = pull_back(for_hidden.gradient), for_hidden.curvature
            for_documents = RowGradients(gradients[0], curvature)
            spread = jnp.zeros(words.shape).at[:, places].add(curvature[..., None] * inside[..., 0])
            for_inputs = RowGradients(jax.lax.collapse(gradients[1], 0, 2), spread.ravel())
        return loss, {
            "documents": (documents, for_documents),
            "inputs": (words.ravel(), for_inputs),
            "outputs": for_outputs,
        }

"""fastText (Bojanowski et al. 2017).

Skip-gram, where a centre word's vector is the mean of a row of its own and the rows of its character n-grams. Words
spelled alike share rows, so a rare word borrows from frequent ones, and a word never seen still has a vector.

    h = mean of z_g over the centre word's rows g
    loss = -log sigmoid(u_context . h) - sum over negatives n of log sigmoid(-u_n . h)

A word has some twenty rows, and updating them all at each occurrence would be most of the work. So a step composes each
of its distinct words once, trains those vectors as plain skip-gram does, and adds each word's net change to its rows.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ...configs.vectors import FastTextConfig
from ...layers.word_tables import gather
from .skipgram import SkipGram

# The share of its error that a word corrects with one occurrence, for each unit of the learning rate.
_GAIN = 3.0
# How many overlapping n-grams typically pull the same words the same way.
_OVERLAP = 6.0
_IN_BOUNDS = "promise_in_bounds"

type Table = Float[Array, "rows dim"]
type Spellings = dict[str, Array]


class FastText(SkipGram):
    config: FastTextConfig
    ngrams: int = 0
    """Rows for n-grams, which follow the words' own in `inputs`. Only buckets that the vocabulary reaches have one."""

    def setup(self) -> None:
        self.inputs = self.random_table("inputs", self.vocab_size + self.ngrams)
        self.outputs = self.output_table(self.config.dim)

    def hidden(self, centres: Int[Array, "*batch rows"]) -> Float[Array, "*batch dim"]:
        """Here and in `loss` and `__call__`, a centre word is given as its rows, padded with -1."""
        return self.inputs[centres].mean(-2, where=centres[..., None] >= 0)

    @nn.nowrap
    def compose(self, inputs: Table, spellings: Spellings, rate: Array) -> tuple[Table, Float[Array, " rows"]]:
        """A table of the distinct words that `spellings` lists, and how much of its error each row's words correct."""
        rows, owners, share = spellings["rows"], spellings["owners"], spellings["shares"]
        corrected = -jnp.expm1(-_GAIN * rate * spellings["counts"])

        def add(chunk: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            (words, load), row, owner = sums, rows[chunk], owners[chunk]
            words = words.at[owner].add(gather(inputs, row) * share[owner, None], mode=_IN_BOUNDS)
            return words, load.at[row].add((corrected * share)[owner], mode=_IN_BOUNDS)

        zeros = jnp.zeros((len(share), self.config.dim)), jnp.zeros(len(inputs))
        return jax.lax.fori_loop(0, spellings["chunks"], add, zeros)

    @nn.nowrap
    def spread(self, inputs: Table, spellings: Spellings, change: Table, load: Float[Array, " rows"]) -> Table:
        """Add each word's `change` to its rows."""
        rows, owners = spellings["rows"], spellings["owners"]
        change = jnp.where(spellings["shares"][:, None] > 0, change, 0)

        def add(chunk: Array, inputs: Array) -> Array:
            # Words that share a row each corrected their common error alone; in full, their changes would overshoot.
            scale = 1 / jnp.maximum(1, _OVERLAP * load[rows[chunk]])
            return inputs.at[rows[chunk]].add(gather(change, owners[chunk]) * scale[:, None], mode=_IN_BOUNDS)

        return jax.lax.fori_loop(0, spellings["chunks"], add, inputs)

"""Recurrent Neural Network Based Language Model (Mikolov et al. 2010).

A recurrent network reads text a token at a time, and its state predicts the next token. It has dropout between layers
(Zaremba et al. 2014), and one table for its input and its output (Press and Wolf 2017).

    h_t = RNN(h_{t-1}, E[x_t]),  p(x_{t+1}) = softmax(E W h_t)
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ...configs.recurrent import RecurrentLMConfig
from ...layers.cells import State
from ...layers.embeddings import Tokens
from ...layers.recurrent import States
from ...layers.recurrent_text import Readout, RecurrentText


class RecurrentLM(RecurrentText):
    config: RecurrentLMConfig

    def setup(self) -> None:
        super().setup()
        self.layers = self.stack()
        self.readout = Readout(self.config.dim, self.config.dropout, dtype=self.dtype)

    def __call__(self, tokens: Tokens, train: bool = False) -> Float[Array, "batch length vocab"]:
        """The logits of the token that follows each position."""
        return self.logits(self.features(tokens, train))

    def features(self, tokens: Tokens, train: bool = False) -> States:
        return self.readout(self.layers(self.embed(tokens, train), train=train)[0], train=train)

    def start(self, prompts: tuple[Tokens, Int[Array, " batch"]], steps: int) -> tuple[None, list[State]]:
        """Read each row's tokens, up to its length."""
        tokens, lengths = prompts
        return None, self.layers(self.embed(tokens, False), jnp.arange(tokens.shape[1]) < lengths[:, None])[1]

    def advance(
        self, context: None, carry: list[State], tokens: Int[Array, " batch"]
    ) -> tuple[Float[Array, "batch vocab"], list[State]]:
        outputs, carry = self.layers(self.embed(tokens[:, None], False), states=carry)
        return self.logits(self.readout(outputs, train=False)[:, 0]), carry

"""Sequence to Sequence Learning with Neural Networks (Sutskever et al. 2014).

One deep LSTM reads the source, then a start symbol, and then writes the target until the end symbol. All that it knows
of the source is its state. Reading the source backward puts the first words of both sentences close together.

    p(y | x) = product over t of p(y_t | v, y_1 ... y_{t-1}),  where v is the state after reading x
"""

import jax.numpy as jnp

from ...configs.recurrent import SutskeverConfig
from ...layers.cells import State
from ...layers.embeddings import Source, Tokens, not_padding
from ...layers.recurrent import States
from ...layers.recurrent_text import Readout, RecurrentTranslator


class Sutskever(RecurrentTranslator):
    config: SutskeverConfig

    def setup(self) -> None:
        super().setup()
        self.stream = self.stack()
        self.readout = Readout(self.config.dim, self.config.dropout, dtype=self.dtype)

    def encode(self, source: Source, train: bool) -> tuple[None, list[State]]:
        # Reversal moves the padding to the front, where it leaves the state at zero.
        source = jnp.flip(source, 1) if self.config.reverse else source
        return None, self.stream(self.embed(source, train), not_padding(source), train=train)[1]

    def decode(self, context: None, state: list[State], target: Tokens, train: bool) -> tuple[States, list[State]]:
        outputs, state = self.stream(self.embed(target, train), states=state, train=train)
        return self.readout(outputs, train=train), state

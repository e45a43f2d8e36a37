"""Learning Phrase Representations using RNN Encoder-Decoder (Cho et al. 2014).

The encoder's last state summarizes the source in one vector of fixed size. The decoder starts from that summary, and is
given it again at every step, as is the maxout layer that chooses each word.

    s_t = RNN(s_{t-1}, y_{t-1}, c),  p(y_t) = softmax(g(s_t, y_{t-1}, c)),  where c is the summary
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from ...configs.recurrent import EncoderDecoderConfig
from ...layers.basic import Dense
from ...layers.cells import CELLS, State
from ...layers.embeddings import Source, Tokens, not_padding
from ...layers.recurrent import States
from ...layers.recurrent_text import Readout, RecurrentTranslator

Summary = Float[Array, "batch hidden"]


class EncoderDecoder(RecurrentTranslator):
    config: EncoderDecoderConfig

    def setup(self) -> None:
        super().setup()
        self.encoder, self.decoder = self.stack(bidirectional=self.config.bidirectional), self.stack()
        self.bridge = Dense(self.config.hidden, self.dtype)
        self.readout = Readout(self.config.dim, self.config.dropout, pieces=2, dtype=self.dtype)

    def encode(self, source: Source, train: bool) -> tuple[Summary, list[State]]:
        _, last = self.encoder(self.embed(source, train), not_padding(source), train=train)
        summary = last[-1][0]
        first = (jnp.tanh(self.bridge(summary)),) * CELLS[self.config.cell].parts
        return summary, [first] * self.config.layers

    def decode(self, summary: Summary, state: list[State], target: Tokens, train: bool) -> tuple[States, list[State]]:
        words = self.embed(target, train)
        outputs, state = self.decoder(words, states=state, train=train, steady=summary)
        return self.readout(outputs, jnp.broadcast_to(summary[:, None], outputs.shape), words, train=train), state

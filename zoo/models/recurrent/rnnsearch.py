"""Neural Machine Translation by Jointly Learning to Align and Translate (Bahdanau et al. 2014).

A bidirectional encoder annotates each source word. Before each target word, the decoder's previous state weighs those
annotations, and their weighted mean enters the next state and the choice of the word.

    c_t = sum_j softmax_j(score(s_{t-1}, h_j)) h_j
    s_t = RNN(s_{t-1}, y_{t-1}, c_t),  p(y_t) = softmax(g(s_t, y_{t-1}, c_t))
"""

import jax.numpy as jnp

from ...configs.recurrent import RNNSearchConfig
from ...layers.attention import Annotations, AttentiveRecurrent
from ...layers.basic import Dense
from ...layers.cells import State
from ...layers.embeddings import Source, Tokens, not_padding
from ...layers.recurrent import States
from ...layers.recurrent_text import Readout, RecurrentTranslator


class RNNSearch(RecurrentTranslator):
    config: RNNSearchConfig

    def setup(self) -> None:
        super().setup()
        config = self.config
        self.encoder = self.stack(bidirectional=True)
        self.bridge = Dense(config.hidden, self.dtype)
        self.decoder = AttentiveRecurrent(config.hidden, config.cell, self.dtype, config.score)
        self.upper = self.stack(layers=config.layers - 1)
        self.readout = Readout(config.dim, config.dropout, pieces=2, dtype=self.dtype)

    def encode(self, source: Source, train: bool) -> tuple[Annotations, list[State]]:
        mask = not_padding(source)
        outputs, last = self.encoder(self.embed(source, train), mask, train=train)
        first = self.decoder.state_from(jnp.tanh(self.bridge(last[-1][0])))
        return self.decoder.source_attention.annotate(outputs, mask), [first, *self.upper.zero_states(len(source))]

    def decode(
        self, source: Annotations, state: list[State], target: Tokens, train: bool
    ) -> tuple[States, list[State]]:
        words = self.embed(target, train)
        outputs, contexts, bottom, _ = self.decoder(words, state[0], source)
        outputs, upper = self.upper(outputs, states=state[1:], train=train)
        return self.readout(outputs, contexts, words, train=train), [bottom, *upper]

"""Show, Attend and Tell (Xu et al. 2015).

A CNN gives a vector for each place in the image. Before each word the decoder weighs the places, and reads their mean
(soft attention) or one of them (hard attention), through a gate that lets it look away for words such as "the".

    z_t = sigmoid(w . h_{t-1}) * sum_i softmax_i(score(h_{t-1}, a_i)) a_i,  h_t = LSTM(h_{t-1}, y_{t-1}, z_t)

Here attention also knows the word just written, and the hard choice learns by a straight-through Gumbel softmax
(Jang et al. 2017), where the paper has REINFORCE.
"""

import jax
import jax.numpy as jnp

from ...configs.captioning import ShowAttendTellConfig
from ...layers.attention import Annotations, AttentiveRecurrent, Weights
from ...layers.basic import Dense
from ...layers.cells import State
from ...layers.embeddings import Tokens
from ...layers.recurrent import States
from ...layers.recurrent_text import Readout
from .captioning import Captioning, Images


class ShowAttendTell(Captioning):
    config: ShowAttendTellConfig

    def setup(self) -> None:
        super().setup()
        config, hard = self.config, self.config.attention == "hard"
        self.bridge, self.cue = Dense(config.hidden, self.dtype), Dense(config.hidden, self.dtype, gain=0.3)
        self.decoder = AttentiveRecurrent(config.hidden, config.cell, self.dtype, config.score, gated=True, hard=hard)
        self.upper = self.stack(layers=config.layers - 1)
        self.readout = Readout(config.dim, config.dropout, dtype=self.dtype)

    def encode(self, images: Images, train: bool) -> tuple[Annotations, list[State]]:
        places = self.project(self.see(images), train)
        first = self.decoder.state_from(jnp.tanh(self.bridge(places.mean(1))))
        source = self.decoder.source_attention.annotate(places, jnp.ones(places.shape[:2], bool))
        return source, [first, *self.upper.zero_states(len(places))]

    def decode(
        self, source: Annotations, state: list[State], target: Tokens, train: bool
    ) -> tuple[States, list[State]]:
        return self.attend(source, state, target, train)[:2]

    def attend(
        self, source: Annotations, state: list[State], target: Tokens, train: bool
    ) -> tuple[States, list[State], Weights]:
        """`decode`, also giving the weights of the places at each word."""
        words, noise = self.embed(target, train), None
        if train and self.config.attention == "hard":
            noise = jax.random.gumbel(self.make_rng("dropout"), (*target.shape, source.mask.shape[1]))
        outputs, contexts, bottom, weights = self.decoder(words, state[0], source, self.cue(words), noise)
        outputs, upper = self.upper(outputs, states=state[1:], train=train)
        return self.readout(outputs, contexts, words, train=train), [bottom, *upper], weights

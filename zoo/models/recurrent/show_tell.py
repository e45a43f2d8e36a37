"""Show and Tell: A Neural Image Caption Generator (Vinyals et al. 2015).

A CNN sums up the image in one vector. A recurrent decoder reads that once, as though it were a word before the first,
and then writes the caption.

    x_{-1} = CNN(image),  x_t = E[word_t],  p(word_{t+1}) = softmax(LSTM(x_t))
"""

from ...configs.captioning import ShowTellConfig
from ...layers.basic import Dense
from ...layers.cells import State
from ...layers.embeddings import Tokens
from ...layers.recurrent import States
from ...layers.recurrent_text import Readout
from .captioning import Captioning, Images


class ShowTell(Captioning):
    config: ShowTellConfig

    def setup(self) -> None:
        super().setup()
        self.as_word, self.decoder = Dense(self.config.dim, self.dtype), self.stack()
        self.readout = Readout(self.config.dim, self.config.dropout, dtype=self.dtype)

    def encode(self, images: Images, train: bool) -> tuple[None, list[State]]:
        image = self.as_word(self.project(self.see(images).mean(1, keepdims=True), train))
        return None, self.decoder(image, train=train)[1]

    def decode(self, context: None, state: list[State], target: Tokens, train: bool) -> tuple[States, list[State]]:
        outputs, state = self.decoder(self.embed(target, train), states=state, train=train)
        return self.readout(outputs, train=train), state

"""Google's Neural Machine Translation System (Wu et al. 2016).

Two deep stacks of LSTMs with residual connections. Only the encoder's bottom layer is bidirectional, and only the
decoder's bottom layer attends; its context goes to every layer above, so no layer waits for a higher one.

    x_t^{i+1} = LSTM_i(x_t^i, state_{t-1}^i) + x_t^i,  for layer i at step t
"""

from ...configs.recurrent import GNMTConfig
from ...layers.attention import Annotations, Attention
from ...layers.cells import State
from ...layers.embeddings import Source, Tokens, not_padding
from ...layers.recurrent import States
from ...layers.recurrent_text import Readout, RecurrentTranslator


class GNMT(RecurrentTranslator):
    config: GNMTConfig

    def setup(self) -> None:
        super().setup()
        config = self.config
        self.encoder_bottom = self.stack(layers=1, bidirectional=True, residual=False)
        self.decoder_bottom = self.stack(layers=1, residual=False)
        self.encoder, self.decoder = self.stack(layers=config.layers - 1), self.stack(layers=config.layers - 1)
        self.source_attention = Attention(config.hidden, config.score, self.dtype)
        self.readout = Readout(config.dim, config.dropout, dtype=self.dtype)

    def encode(self, source: Source, train: bool) -> tuple[Annotations, list[State]]:
        mask = not_padding(source)
        outputs, bottom = self.encoder_bottom(self.embed(source, train), mask)
        outputs, upper = self.encoder(self.drop(outputs, train), mask, train=train)
        return self.source_attention.annotate(outputs, mask), bottom + upper

    def decode(
        self, source: Annotations, state: list[State], target: Tokens, train: bool
    ) -> tuple[States, list[State]]:
        outputs, bottom = self.decoder_bottom(self.embed(target, train), states=state[:1])
        contexts = self.source_attention(outputs, source)
        outputs, upper = self.decoder(self.drop(outputs, train), states=state[1:], train=train, beside=contexts)
        return self.readout(outputs, contexts, train=train), bottom + upper

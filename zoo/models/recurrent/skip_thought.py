"""Skip-Thought Vectors (Kiros et al. 2015).

Skip-gram for sentences: an encoder turns a sentence into one vector, from which two decoders write the sentence before
it and the sentence after it. The decoders are then set aside, and the vector serves other tasks.

    loss = -log p(previous sentence | h) - log p(next sentence | h),  where h = encoder(sentence)
"""

from jaxtyping import Array, Float

from ...configs.recurrent import SkipThoughtConfig
from ...layers.embeddings import Source, Tokens, not_padding
from ...layers.recurrent import States
from ...layers.recurrent_text import Readout, RecurrentText


class SkipThought(RecurrentText):
    config: SkipThoughtConfig

    def setup(self) -> None:
        super().setup()
        config = self.config
        self.encoder = self.stack(bidirectional=config.bidirectional)
        self.decoders = [self.stack(layers=1, hidden=config.decoder_hidden) for _ in range(2)]
        self.readout = Readout(config.dim, config.dropout, dtype=self.dtype)

    def __call__(self, sentence: Source, train: bool = False) -> Float[Array, "batch hidden"]:
        """The sentence's vector: the encoder's last output."""
        return self.encoder(self.embed(sentence, train), not_padding(sentence), train=train)[1][-1][0]

    def features(self, sentence: Source, previous: Tokens, following: Tokens, train: bool = False) -> list[States]:
        """For each of the two neighbours, the features that predict the token after each position."""
        thought = self(sentence, train)
        return [
            self.readout(decoder(self.embed(tokens, train), train=train, steady=thought)[0], train=train)
            for decoder, tokens in zip(self.decoders, (previous, following), strict=True)
        ]

"""T5, BART and Marian: translators that open from Hugging Face checkpoints, and export to them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, PyTree

from ....data.errors import UserError
from ....data.tokenizers.seq2seq import Seq2SeqTokenizer
from ....data.types import PathLike
from ... import decoding
from ...configs.search import Search
from ...formats.huggingface.checkpoint import Checkpoint
from ...formats.huggingface.export import export
from ...formats.huggingface.seq2seq_tokenizer import read_seq2seq_tokenizer, tokenizer_files
from .requests import Tokens
from .translator import Translator


class Seq2SeqModel(Translator):
    """It decodes as transformers does: greedily, unless its checkpoint or its run asks for beams."""

    tokenizer_class = Seq2SeqTokenizer
    tokenizer: Seq2SeqTokenizer
    beam_rule = "transformers"

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        if checkpoint.pooling:
            raise UserError("sentence-transformers pooling is not supported on an encoder-decoder")
        model = cls(checkpoint.module, checkpoint.params, read_seq2seq_tokenizer(checkpoint))
        return model.with_generation_config(checkpoint)

    def save(self, path: PathLike, format: str = "hf") -> None:
        """Write a folder that transformers opens."""
        special, prefix = self.special, self.tokenizer.prefix
        ids = {"pad_token_id": special.pad, "eos_token_id": self.tokenizer.end, "decoder_start_token_id": special.start}
        files = tokenizer_files(self.tokenizer, self.max_length) | {
            # Without the two Nones, transformers would take the ids of BART's own vocabulary.
            "config.json": ids
            | {"bos_token_id": self.tokenizer.first, "forced_eos_token_id": None}
            | ({"prefix": prefix, "lexax_prefix": prefix} if prefix else {}),
            "generation_config.json": ids | self.exported_generation_config(),
        }
        export(path, format, self.module, self.params, None, files)

    def _with_defaults(self, search: Search) -> Search:
        return super()._with_defaults(replace(search, beam=search.beam or 1))

    def _first_tokens(self, search: Search) -> Sequence[int]:
        """BART's texts begin with <s>, so a prefix comes after it."""
        if search.prefix and search.first_tokens is None and (first := self.tokenizer.first) is not None:
            search = replace(search, first_tokens=(first,))
        return super()._first_tokens(search)

    def _decoder(self, steps: int, tokens: Array, lengths: Array) -> tuple[decoding.Decoder, PyTree]:
        # Batches are padded with 0, which is a token like any other in BART and Marian.
        return super()._decoder(steps, tokens, lengths)[0], (tokens, jnp.arange(tokens.shape[1]) < lengths[:, None])

    def _labels(self, ids: Tokens) -> list[str]:
        """A special token has no text, so it is shown by its name."""
        names = map(self.tokenizer.backend.id_to_token, ids)
        return [text or name or "" for text, name in zip(super()._labels(ids), names, strict=True)]

    def _settled(self, text: str) -> str:
        # T5's tokenizer may remove the last space, or the last two around an apostrophe, when punctuation follows.
        return re.sub(r"( ')? \S{0,2}$", "", super()._settled(text))

"""The tokenizers of T5, BART and Marian, which may read a source and a target differently."""

import base64
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Self

import tokenizers
from tokenizers import decoders, models, processors

from ..io.paths import reading
from ..types import Json, PathLike
from .base import BaseTokenizer, SpecialTokens
from .learned import END, PAD, START, Kind, Tokenizer


class Seq2SeqTokenizer(BaseTokenizer):
    """`encode` is for targets, and `for_sources().encode` for sources. A blank line is the end token alone."""

    def __init__(self, backend: tokenizers.Tokenizer, special: SpecialTokens, prefix: str = "") -> None:
        super().__init__(backend)
        self.special = special
        self.prefix = prefix
        """Text that goes before every source, such as T5's `summarize: `."""

    @classmethod
    def load(cls, path: PathLike) -> "Seq2SeqTokenizer":
        with reading(path) as file:
            saved = json.loads(file.read_bytes())
        backend, ids = tokenizers.Tokenizer.from_str(json.dumps(saved["tokenizer"])), saved["special"]
        special = SpecialTokens(ids["pad"], ids["start"], tuple(ids["ends"]), tuple(ids["suppressed"]))
        if "sentencepiece" in saved:
            source, target = map(base64.b64decode, saved["sentencepiece"])
            return MarianTokenizer(backend.get_vocab(), source, target, special, saved["prefix"])
        return cls(backend, special, saved["prefix"])

    @classmethod
    def learn(
        cls, lines: Iterable[str], kind: Kind = "bpe", size: int = 8000, min_count: int = 2, lowercase: bool = False
    ) -> Self:
        backend = Tokenizer.learn(lines, kind, size, min_count, lowercase).backend
        end = {"id": "end", "ids": [END], "tokens": [backend.id_to_token(END)]}
        backend.post_processor = processors.TemplateProcessing("$A end", "$A end $B end", [end])
        return cls(backend, SpecialTokens(PAD, START, (END,)))

    @property
    def first(self) -> int | None:
        """The special token that begins every text, as <s> does in BART."""
        (ids,), (plain,) = self.encode(["a"]), self.ids(["a"])
        return ids[0] if len(ids) > len(plain) + 1 else None

    def to_json(self) -> str:
        return json.dumps(self._saved())

    def for_sources(self) -> BaseTokenizer:
        return _Sources(self)

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        """Each line's ids, with the special tokens that the model expects around them."""
        return self._unless_blank(lines, self._encode(lines, are_sources=False))

    def encode_sources(self, lines: Sequence[str]) -> list[list[int]]:
        return self._unless_blank(lines, self._encode([self.prefix + line for line in lines], are_sources=True))

    def _encode(self, texts: Sequence[str], are_sources: bool) -> list[list[int]]:
        return [encoding.ids for encoding in self.backend.encode_batch_fast(list(texts))]

    def _unless_blank(self, lines: Sequence[str], encoded: list[list[int]]) -> list[list[int]]:
        return [ids if line.strip() else [self.end] for line, ids in zip(lines, encoded, strict=True)]

    def _saved(self) -> dict[str, Json]:
        return {"special": asdict(self.special), "prefix": self.prefix, "tokenizer": json.loads(self.backend.to_str())}


class MarianTokenizer(Seq2SeqTokenizer):
    """Each language has a SentencePiece model that splits its text. One vocabulary numbers the pieces of both."""

    def __init__(
        self, vocabulary: dict[str, int], source: bytes, target: bytes, special: SpecialTokens, prefix: str = ""
    ) -> None:
        from sentencepiece import SentencePieceProcessor

        backend = tokenizers.Tokenizer(models.WordLevel(vocabulary, "<unk>"))
        backend.add_special_tokens(["<unk>"])
        backend.decoder = decoders.Replace("▁", " ")
        super().__init__(backend, special, prefix)
        self.vocabulary, self.source_model, self.target_model = vocabulary, source, target
        self._source, self._target = (SentencePieceProcessor(model_proto=model) for model in (source, target))

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        return [ids[:-1] for ids in self._encode(texts, are_sources=False)]

    def decode(self, sequences: Iterable[Sequence[int]]) -> list[str]:
        return [text.strip() for text in super().decode(sequences)]

    def _encode(self, texts: Sequence[str], are_sources: bool) -> list[list[int]]:
        splitter, unknown, encoded = self._source if are_sources else self._target, self.vocabulary["<unk>"], []
        for text in texts:
            # A model with several target languages is told which to write by a first token such as >>fra<<.
            end = text.index("<<") + 2 if text.startswith(">>") and "<<" in text else 0
            pieces = [text[:end]] * bool(end) + splitter.encode(text[end:], out_type=str)
            encoded.append([*(self.vocabulary.get(piece, unknown) for piece in pieces), self.end])
        return encoded

    def _saved(self) -> dict[str, Json]:
        files = [base64.b64encode(model).decode() for model in (self.source_model, self.target_model)]
        return super()._saved() | {"sentencepiece": files}


class _Sources(BaseTokenizer):
    def __init__(self, both: Seq2SeqTokenizer) -> None:
        super().__init__(both.backend)
        self.both, self.special = both, both.special

    def to_json(self) -> str:
        return self.both.to_json()

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        return self.both.encode_sources(lines)

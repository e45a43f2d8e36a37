"""Word, character and byte-pair vocabularies, learned from the data."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Literal, Self

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from ..scripts import UNSPACED, first_words, lower, needs_segmenting, split_unspaced
from .base import BaseTokenizer, SpecialTokens

PAD, START, END, UNKNOWN = range(4)
# No text can be split into a token with a space in it, so "<pad>" or "</s>" in a user's file stays text.
_RESERVED = ["<padding symbol>", "<start symbol>", "<end symbol>", "<unknown word>"]
_BYTES = [f"<0x{byte:02X}>" for byte in range(256)]

Kind = Literal["bpe", "char", "word"]


class Tokenizer(BaseTokenizer):
    """Text to token ids and back. `bpe` and `char` give back any text exactly; `word` has an unknown word."""

    special = SpecialTokens(PAD, START, (END,), suppressed=(PAD, START))

    @classmethod
    def learn(
        cls,
        lines: Iterable[str],
        kind: Kind = "bpe",
        size: int = 8000,
        min_count: int = 2,
        lowercase: bool = False,
        split_punctuation: bool = False,
    ) -> Self:
        """Learn a vocabulary of at most `size` tokens, from what occurs at least `min_count` times."""
        if lowercase:
            lines = map(lower_casing().normalize_str, lines)
        words = _learn_words_and_punctuation if split_punctuation else _learn_words
        backend = {"bpe": _learn_byte_pairs, "char": _learn_characters, "word": words}[kind](lines, size, min_count)
        if lowercase:
            steps = [lower_casing(), *([backend.normalizer] if backend.normalizer else [])]
            backend.normalizer = normalizers.Sequence(steps)
        return cls(backend)

    def with_words(self, words: Sequence[str], size: int) -> Self:
        """Extend a word vocabulary to `size`, with the first of `words` that would each be one token."""
        saved, texts = json.loads(self.to_json()), list(words[: 4 * size])
        vocabulary = saved["model"]["vocab"]
        for word, ids in zip(texts, self.ids(texts), strict=True):
            if ids == [UNKNOWN] and len(vocabulary) < size:
                vocabulary.setdefault(lower(word) if self.lowercases else word, len(vocabulary))
        return type(self)(tokenizers.Tokenizer.from_str(json.dumps(saved)))

    def whole_words(self) -> dict[int, str]:
        """The tokens that are a whole word, each with that word."""
        words = [word.strip() for word in self.decode([token] for token in range(len(self)))]
        return {
            token: word
            for token, (word, ids) in enumerate(zip(words, self.encode(words), strict=True))
            if ids == [token, END]
        }

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        """Each line's ids, followed by the end symbol."""
        return [[*ids, END] for ids in self.ids(lines)]


def lower_casing() -> normalizers.Normalizer:
    """A normalizer that does what `scripts.lower` does."""
    return normalizers.Sequence([normalizers.Replace("İ", "i"), normalizers.Lowercase()])


def has_reserved_ids(backend: tokenizers.Tokenizer) -> bool:
    return backend.token_to_id(_RESERVED[END]) == END


def _learn_byte_pairs(lines: Iterable[str], size: int, min_count: int) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.BPE())
    # With a space in front, a line's first word has the tokens that it has elsewhere.
    backend.normalizer = normalizers.Prepend(" ")
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Strip(" ", left=1)])
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=min_count,
        special_tokens=_RESERVED,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(lines, trainer)
    return without_added_tokens(backend)


def without_added_tokens(backend: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    """Stop the special tokens' names from being matched in text. They keep their ids."""
    return tokenizers.Tokenizer.from_str(json.dumps(json.loads(backend.to_str()) | {"added_tokens": []}))


def _learn_characters(lines: Iterable[str], size: int, min_count: int) -> tokenizers.Tokenizer:
    vocabulary = _top_tokens(_counted(lines), _RESERVED + _BYTES, size, min_count)
    backend = tokenizers.Tokenizer(models.BPE(vocabulary, merges=[], byte_fallback=True))
    backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    return backend


def _learn_words(lines: Iterable[str], size: int, min_count: int) -> tokenizers.Tokenizer:
    counts = _counted(map(str.split, lines))
    if unspaced := needs_segmenting(counts):
        counts = _counted(split_unspaced(word) * count for word, count in counts.items())
    backend = tokenizers.Tokenizer(
        models.WordLevel(_top_tokens(counts, _RESERVED, size, min_count), _RESERVED[UNKNOWN])
    )
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if unspaced:
        character = pre_tokenizers.Split(tokenizers.Regex(rf"(?=[{UNSPACED}])\X"), "isolated")
        backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), character])
        # Tokens are joined by spaces, which then go from around those characters.
        beside = decoders.Replace(tokenizers.Regex(f"(?<=[{UNSPACED}]) | (?=[{UNSPACED}])"), "")
        backend.decoder = decoders.Sequence([decoders.WordPiece(" ", cleanup=False), decoders.Fuse(), beside])
    return backend


def _learn_words_and_punctuation(lines: Iterable[str], size: int, min_count: int) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.WordLevel(unk_token=_RESERVED[UNKNOWN]))
    lines = iter(lines)
    lines = chain(sample := list(islice(lines, 2000)), lines)
    # A word keeps its inner apostrophes. A Chinese character stands alone, and so does any that no spaces group.
    alone = UNSPACED if needs_segmenting(first_words(sample)) else r"\p{Han}"
    letters = rf"[\w&&[^{alone}]]+"
    word = tokenizers.Regex(rf"{letters}(?:['\x{{2019}}]{letters})*|\S")
    backend.pre_tokenizer = pre_tokenizers.Split(word, "removed", invert=True)
    trainer = trainers.WordLevelTrainer(
        vocab_size=size, min_frequency=min_count, special_tokens=_RESERVED, show_progress=False
    )
    backend.train_from_iterator(lines, trainer)
    return without_added_tokens(backend)


def _counted(lines: Iterable[Iterable[str]]) -> Counter[str]:
    return Counter(chain.from_iterable(lines))


def _top_tokens(counts: Counter[str], fixed: list[str], size: int, min_count: int) -> dict[str, int]:
    learned = [token for token, count in counts.most_common(size - len(fixed)) if count >= min_count]
    return {token: number for number, token in enumerate(fixed + learned)}

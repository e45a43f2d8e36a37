"""Scripts that put no spaces between words: Chinese, Japanese, Thai, Lao, Khmer, Burmese and Tibetan."""

import logging
from collections import Counter
from collections.abc import Iterable
from itertools import islice

import regex

log = logging.getLogger("lexax")

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
"""The inside of a character class, in the syntax of `regex` and of `tokenizers`."""
_CHARACTER = regex.compile(rf"(?=[{UNSPACED}])\X")
_PIECES = regex.compile(rf"(?=[{UNSPACED}])\X|[^{UNSPACED}]+")
_LONGEST_MEAN_WORD = 4.5  # characters. Segmented Chinese has under 2, and Thai under 4.
_SAMPLE = 2000  # lines


def has_unspaced_script(text: str) -> bool:
    return not text.isascii() and bool(_CHARACTER.search(text))


def split_unspaced(word: str) -> list[str]:
    """Split unspaced scripts into characters, each with its marks. Text in other scripts stays whole."""
    return [word] if word.isascii() else _PIECES.findall(word)


def first_words(lines: Iterable[str]) -> Counter[str]:
    return Counter(word for line in islice(lines, _SAMPLE) for word in line[:1000].split())


def needs_segmenting(words: Counter[str]) -> bool:
    """Whether much of a text has no spaces between its words. If so, a message says how it will be split."""
    sizes = [(len(_CHARACTER.findall(word)), n) for word, n in words.items() if has_unspaced_script(word)]
    characters, everything = sum(size * n for size, n in sizes), sum(len(word) * n for word, n in words.items())
    if found := characters > max(_LONGEST_MEAN_WORD * sum(n for _, n in sizes), everything / 8):
        log.info("The text has no spaces between words, so each character is a token. For words, segment it first")
    return found


def lower(text: str) -> str:
    """Lower-case `text`. Turkish İ becomes a plain i, where Unicode would add a second dot."""
    return text.replace("İ", "i").lower()

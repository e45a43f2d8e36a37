"""How much a model's targets repeat themselves. A repeat that the data never has is most likely a loop."""

from collections.abc import Iterable, Sequence

_SIZES = 4, 6, 8, 12, 16
_RARE = 0.01


def repeats_ngram(ids: Sequence[int], size: int, start: int = 0) -> bool:
    """Whether an n-gram that ends at index `start` or later has occurred before."""
    ngrams = list(zip(*(ids[shift:] for shift in range(size)), strict=False))
    earlier = ngrams[: max(start - size + 1, 0)]
    return len(set(ngrams)) - len(set(earlier)) < len(ngrams) - len(earlier)


def unrepeated_size(replies: Iterable[tuple[Sequence[int], int]]) -> int | None:
    """The shortest n-gram that hardly any reply repeats. Each is its conversation so far, and where it starts."""
    replies = list(replies)
    rare = (n for n in _SIZES if sum(repeats_ngram(ids, n, start) for ids, start in replies) < _RARE * len(replies))
    return next(rare, None)

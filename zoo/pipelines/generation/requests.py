"""What a search is asked for: each line's request, and a batch of them as arrays."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import PRNGKeyArray

from ...configs.search import Search
from ...decoding.controls import NO_TOKEN, Controls

type Tokens = Sequence[int] | np.ndarray

SAMPLE_STRIDE = 2**32
"""A line's further samples are requested as lines of their own, whose numbers are this far apart."""


class Hypothesis(NamedTuple):
    tokens: list[int]
    score: float


class Request(NamedTuple):
    line: int
    tokens: Tokens
    limit: int
    """The most new tokens."""
    minimum: int = 0
    """The fewest new tokens before an end token."""
    first_tokens: Sequence[int] = ()
    end_at: int = 0
    """The length at which the end token is forced, or 0."""

    def after(self, written: int) -> "Request":
        """What is left of it when this many tokens are written."""
        return self._replace(
            limit=self.limit - written,
            minimum=max(self.minimum - written, 0),
            first_tokens=self.first_tokens[written:],
            end_at=max(self.end_at - written, 0),
        )


class Generation(NamedTuple):
    """What the requests of one call share."""

    search: Search
    n: int
    steps: int
    """The largest limit."""
    key: PRNGKeyArray
    interval: int | None
    """New tokens between partial results."""
    stopped: Callable[[int, list[int]], bool]
    """Whether a line's new tokens hold a stop string."""


def controls_for(
    requests: Sequence[Request],
    search: Search,
    shape: tuple[int, int],
    histories: Sequence[Tokens] | None,
    banned: Sequence[int],
    end_token: int,
) -> Controls:
    """The controls of a batch of this shape, whose first rows are `requests`. Those that do nothing are None."""
    rows, width = shape

    def column(values: Sequence[int]) -> np.ndarray:
        return np.pad(np.array(values, np.int32), (0, rows - len(values)))

    def table(sequences: Sequence[Tokens], min_width: int, to_the_right: bool) -> np.ndarray:
        padded = np.full((rows, max(min_width, 1 << (max(map(len, sequences)) - 1).bit_length())), NO_TOKEN, np.int32)
        for row, tokens in zip(padded, sequences, strict=False):
            start = len(row) - len(tokens) if to_the_right else 0
            row[start : start + len(tokens)] = tokens
        return padded

    _, _, _, minimums, firsts, ends_at = zip(*requests, strict=True)
    penalty, ngram = search.repetition_penalty or 1, search.no_repeat_ngram_size
    arrays = {
        "history": table(histories, width, True) if histories and (penalty != 1 or ngram) else None,
        "repetition_penalty": np.full(rows, penalty, np.float32) if penalty != 1 else None,
        "no_repeat_ngram_size": np.full(rows, ngram, np.int32) if ngram else None,
        "min_new_tokens": column(minimums) if any(minimums) else None,
        "banned": np.tile(np.array(banned, np.int32), (rows, 1)) if banned else None,
        "first_tokens": table(firsts, 32, False) if any(firsts) else None,
        "forced_end": (column(ends_at), np.full(rows, end_token, np.int32)) if any(ends_at) else None,
    }
    return Controls(**arrays)  # type: ignore[arg-type]  # They are still on the host.

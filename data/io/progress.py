"""A progress bar for a long job."""

import sys
from collections.abc import Iterable, Iterator
from itertools import batched

from tqdm.auto import tqdm

_STEPS, _MOST = 50, 8192


def with_progress[Item](items: Iterable[Item], total: int, unit: str, least: int) -> Iterator[list[Item]]:
    """Yield blocks of at least `least` items, and count each when the next is asked for."""
    size = min(max(least, total // _STEPS), _MOST)
    with tqdm(
        total=total, unit=f" {unit}", disable=total <= size, mininterval=0.1 if sys.stderr.isatty() else 10
    ) as bar:
        for block in batched(items, size):
            yield list(block)
            bar.update(len(block))

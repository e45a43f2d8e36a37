"""The rows of each batch that one host feeds to its devices."""

from typing import NamedTuple

import numpy as np


class Share(NamedTuple):
    """A batch is cut into `total` equal runs of rows, and this host has those numbered `parts`, in ascending order."""

    parts: tuple[int, ...] = (0,)
    total: int = 1

    def rows(self, height: int) -> np.ndarray:
        return np.arange(height).reshape(self.total, -1)[list(self.parts)].ravel()


WHOLE = Share()

"""The rows of each batch that one host feeds to its devices."""

from typing import NamedTuple

import numpy as np


class Share(NamedTuple):
    """A batch's rows are split into `total` equal parts. This host takes those numbered `parts`, ascending."""

    parts: tuple[int, ...] = (0,)
    total: int = 1

    def rows(self, height: int) -> np.ndarray:
        return np.arange(height).reshape(self.total, -1)[list(self.parts)].ravel()


WHOLE = Share()

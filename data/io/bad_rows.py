"""Skipping a few bad rows. Many bad rows mean that the file is being misread, so they are an error."""

import logging

from ..errors import UserError

log = logging.getLogger("lexax")

MAX_BAD_FRACTION = 0.01
"""The fraction of a file's rows that may be skipped."""
_EARLY = 1000  # bad rows, after which a file that is mostly bad is not read to its end


class BadRows:
    """Call `add` for each bad row, and `finish` at the end."""

    def __init__(self, name: str, what: str = "rows", most: float = MAX_BAD_FRACTION) -> None:
        self._name, self._what, self._most, self._first, self.count = name, what, most, "", 0

    def add(self, fault: str, so_far: int | None = None) -> None:
        """`fault` says where the row is and what is wrong. `so_far` is the number of rows that have been read."""
        self._first, self.count = self._first or fault, self.count + 1
        if so_far and self.count >= _EARLY and self.count > max(self._most, 0.1) * so_far:
            self.finish(so_far)

    def finish(self, total: int) -> None:
        share = f"{self.count:,} of {total:,} {self._what}"
        if self.count > self._most * total:
            raise UserError(
                self._first if self.count == 1 else f"{self._first}. {share} are bad, too many to leave out"
            )
        if self.count:
            log.warning(f"{self._name}: left out {share}. The first: {self._first}")

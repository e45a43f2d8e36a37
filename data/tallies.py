"""Warnings about some of a job's inputs. A job that works in blocks gives each once, at its end."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, Self

from .errors import UserError

log = logging.getLogger("lexax")


class Tally(NamedTuple):
    affected: int
    total: int
    problem: str
    """It follows "2 of 10"."""
    such_as: str = ""
    first: int = 0
    """The number of the first that is affected, from 1."""
    fatal: bool = False
    """Whether it is an error if all are affected."""

    def followed_by(self, later: Self) -> Self:
        first = self.first or (later.first and self.total + later.first)
        counts = self.affected + later.affected, self.total + later.total
        return type(self)(*counts, self.problem, self.such_as or later.such_as, first, self.fatal)

    def report(self) -> None:
        if (waiting := _waiting.get()) is not None:
            waiting[self.problem] = waiting[self.problem].followed_by(self) if self.problem in waiting else self
        elif self.affected:
            message = f"{self.affected:,} of {self.total:,} {self.problem}"
            message += f", such as {self.such_as}" * bool(self.such_as)
            message += f", the first being number {self.first}" * bool(self.first)
            if self.fatal and self.affected == self.total:
                raise UserError(message)
            log.warning(message)


_waiting = ContextVar[dict[str, Tally] | None]("tallies", default=None)


@contextmanager
def tallies_summed() -> Iterator[None]:
    before = _waiting.set(waiting := dict[str, Tally]())
    try:
        yield
    finally:
        _waiting.reset(before)
    for tally in waiting.values():
        tally.report()

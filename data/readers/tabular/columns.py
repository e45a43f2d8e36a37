"""Choosing a table's columns. The choice is logged, and an ambiguous table is refused."""

import logging
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from ...errors import UserError
from .base import NumberedRows, Recognizes, Table, normalize_name
from .values import as_text, is_missing, is_numeric, mean_words

log = logging.getLogger("lexax")

type Group = list[int]
"""Columns that are joined into one value."""
type Reading = list[Group]
"""One way to read a table: a group for each of the schema's roles."""

_MAX_GUESSED = 100  # columns. In a wider table, only names count.
_chosen = ContextVar[list[list[str]] | None]("chosen", default=None)


class NoColumnsError(UserError):
    pass


class SavedFields(tuple[str, ...]):
    """The fields that a run was trained on. If a table lacks them, its columns are chosen again."""


class ColumnFinder:
    """Finds a table's columns by their names or their contents, for a schema's rules."""

    def __init__(self, table: Table) -> None:
        self.table, self._names = table, [normalize_name(name) for name in table.columns] if table.header else []

    def named(self, *names: str) -> list[int]:
        """The columns that have any of these names, in the table's order."""
        wanted = set(map(normalize_name, names))
        return [index for index, name in enumerate(self._names) if name in wanted]

    def candidates(self, *names: str) -> list[int]:
        """Like `named`, but the first name wins unless another column has longer texts."""
        found, usual = self.named(*names), self.named(names[0])
        longer = [index for index in found if usual and self.words(index) > max(self.words(usual[0]), 1.5)]
        return sorted({*usual, *longer}) or found

    def words(self, index: int) -> float:
        return mean_words(self._values(index))

    def texts(self, *taken: int) -> list[int]:
        """The other columns that hold phrases."""
        return [index for index in self._guessable(*taken) if self.words(index) >= 2 and not self._is_credit(index)]

    def values(self, *taken: int) -> list[int]:
        """The other columns that hold numbers or single words, and are not ids."""
        return [index for index in self._guessable(*taken) if self.words(index) < 2 and not self._is_id(index)]

    def others(self, *taken: int) -> list[int]:
        """The other columns, except blank ones and the parents of nested fields."""
        return [index for index in self._filled if index not in taken]

    @cached_property
    def _filled(self) -> list[int]:
        columns = self.table.columns
        holders = {name.rpartition("/")[0] for name in columns if "/" in name}
        return [index for index, name in enumerate(columns) if name not in holders and self._values(index)]

    def _guessable(self, *taken: int) -> list[int]:
        return self.others(*taken) if len(self._filled) <= _MAX_GUESSED else []

    def is_numeric(self, index: int) -> bool:
        return all(map(is_numeric, self._values(index)))

    def _values(self, index: int) -> list[object]:
        column = (row[index] for row in self.table.sample)
        return [
            value for value in column if not is_missing(value) and not (isinstance(value, str) and not value.strip())
        ]

    def _is_id(self, index: int) -> bool:
        values = list(map(str, self._values(index)))
        if self._names and (
            self._names[index] in ("", "idx", "index", "unnamed:0") or self._names[index].endswith("id")
        ):
            return True
        return len(set(values)) == len(values) > 10 and not any("." in value or "," in value for value in values)

    def _is_credit(self, index: int) -> bool:
        """Tatoeba's pairs have a column of licences."""
        return all(str(value).startswith("CC-BY") for value in self._values(index))


class Schema(NamedTuple):
    """The columns that one kind of input needs from a table."""

    usage: str
    """Its --fields, as in `TEXT [TEXT] LABEL`."""
    readings: Callable[[ColumnFinder], list[Reading]]
    """Finds the likely readings, by the columns' names or else by their contents."""
    given: Callable[[Reading], Reading | None]
    """Turns the user's fields into a reading, or None if there are too many or too few."""
    roles: Callable[[int], Sequence[str]]
    """The names of a reading's parts, given their number."""
    names: Sequence[Sequence[str]]
    """A row is a header if it has a name from each of these."""


def recognizer(schema: Schema, fields: Sequence[str]) -> Recognizes:
    """A test of whether a row is the header, which may be below a title."""
    usual = [set(map(normalize_name, names)) for names in schema.names]
    names = (field for field in fields if not field.replace("+", "").isdecimal())
    named = [(normalize_name(name), set(map(normalize_name, name.split("+")))) for name in names]

    def recognizes(cells: list[str]) -> bool:
        present = set(map(normalize_name, cells))
        if named and all(whole in present or parts <= present for whole, parts in named):
            return True
        return (not named or isinstance(fields, SavedFields)) and all(present & names for names in usual)

    return recognizes


def choose_columns(table: Table, schema: Schema, fields: Sequence[str] = ()) -> Reading:
    """`fields` are names, or numbers from 1. `a+b` joins two columns into one text."""
    given = [_group(table, field, isinstance(fields, SavedFields)) for field in fields]
    if given and all(given):
        if (reading := schema.given(given)) is None:
            raise UserError(f"--fields takes {schema.usage} here, and + joins columns, as in title+body")
        find, roles = ColumnFinder(table), schema.roles(len(reading))
        if roles[-1] == "id" and find.words(reading[-1][0]) > max(2, sum(map(find.words, reading[0]))):
            raise UserError(
                f"--fields takes {schema.usage} here, but {fields[-1]!r} holds longer texts than {fields[0]!r}. "
                f"To join them, write --fields {shlex.quote('+'.join(fields))}"
            )
    elif given and not isinstance(fields, SavedFields):
        raise NoColumnsError(f"{table.name} has no column {fields[given.index([])]!r}; {_listing(table)}")
    else:
        reading = _only_reading(table, schema)
    _log_choice(table, schema, reading)
    return reading


def read_columns(table: Table, schema: Schema, fields: Sequence[str] = (), every_row: bool = False) -> NumberedRows:
    """Each row's number, and a value for each part of the reading. With `every_row`, none is left out."""
    reading = choose_columns(table, schema, fields)
    rows = table.read([index for group in reading for index in group], every_row)
    if all(len(group) == 1 for group in reading):
        return rows

    def joined(number: int, row: Sequence[object]) -> tuple[int, list[object]]:
        values, where = iter(row), f"{table.name}, {table.unit} {number}"
        groups = [list(islice(values, len(group))) for group in reading]
        return number, [g[0] if len(g) == 1 else " ".join(as_text(value, where) for value in g) for g in groups]

    return (joined(*each) for each in rows)


@contextmanager
def recording_columns() -> Iterator[list[list[str]]]:
    """Yield a list that collects the fields chosen for each table in the block. Later tables follow the first."""
    token = _chosen.set(chosen := [] if (outer := _chosen.get()) is None else outer)
    try:
        yield chosen
    finally:
        _chosen.reset(token)


def or_previous_fields(fields: Sequence[str]) -> Sequence[str]:
    """`fields`, or else the first table's, so that all shards and the validation set are read alike."""
    return fields or SavedFields((_chosen.get() or [[]])[0])


def as_flag(table: Table, reading: Reading) -> str:
    return f"--fields {shlex.join(_fields(table, reading))}"


def _group(table: Table, field: str, remembered: bool) -> Group:
    """The columns that `field` names, if any. It is tried as a name first, then as a number, then as `a+b`."""
    names = [normalize_name(name) for name in table.columns]
    if field in table.columns and table.columns.count(field) == 1:
        return [table.columns.index(field)]
    if names.count(normalize_name(field)) > 1:
        places = [str(number) for number, name in enumerate(names, 1) if name == normalize_name(field)]
        raise UserError(f"{table.name} has several columns named {field!r}; choose by number: {' or '.join(places)}")
    if normalize_name(field) in names:
        return [names.index(normalize_name(field))]
    if field.isdecimal() and not remembered:
        return [int(field) - 1] if 0 < int(field) <= len(names) else []
    parts = [_group(table, part, remembered) for part in field.split("+")] if "+" in field else [[]]
    return [index for part in parts for index in part] if all(parts) else []


def _only_reading(table: Table, schema: Schema) -> Reading:
    readings = schema.readings(ColumnFinder(table))
    if not readings:
        raise NoColumnsError(f"{table.name}: {_listing(table)}; name yours with --fields {schema.usage}")
    flags = ", or ".join(as_flag(table, reading) for reading in readings[:6])
    if len(readings) > 1:
        raise UserError(f"{table.name} can be read in more than one way, since {_listing(table)}. Add {flags}")
    if table.header is None and len(table.columns) > 1:
        first = table.sample[0]
        named = shlex.join("+".join(str(first[index]) for index in group) for group in readings[0])
        raise NoColumnsError(
            f"{table.name} starts with {_quoted(first)}. If that is a header, add --fields {named}; if not, add {flags}"
        )
    return readings[0]


def _log_choice(table: Table, schema: Schema, reading: Reading) -> None:
    fields, chosen = _fields(table, reading), _chosen.get()
    if chosen is not None:
        shown = fields in chosen
        chosen.append(fields)
        if shown:  # Shards repeat it.
            return
    roles, used = schema.roles(len(reading)), [index for group in reading for index in group]
    choice = ", ".join(f"{role} from {field!r}" for role, field in zip(roles, fields, strict=True))
    left = [table.columns[index] for index in ColumnFinder(table).others(*used)]
    left = [name for name in left if not any(name.startswith(f"{field}/") for field in fields)]
    notes = ("" if table.header else " (it has no header)") + (f". Left out: {_quoted(left)}" if left else "")
    example = [" ".join(_brief(row[index]) for index in group) for row in table.sample[:1] for group in reading]
    log.info(f"{table.name}: {choice}{notes}. The first row gives {' | '.join(map(repr, example))}")


def _fields(table: Table, reading: Reading) -> list[str]:
    def field(index: int) -> str:
        name = table.columns[index]
        return name.strip() if name.strip() and table.columns.count(name) == 1 else str(index + 1)

    return ["+".join(map(field, group)) for group in reading]


def _brief(value: object) -> str:
    text = value[:200].decode(errors="replace") if isinstance(value, bytes) else str(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _quoted(names: Sequence[object]) -> str:
    return ", ".join(repr(str(name)[:30]) for name in names[:20])


def _listing(table: Table) -> str:
    if table.header:
        return f"the columns are {_quoted(table.columns)}"
    return f"it has no header that lexax knows, and starts with {_quoted(table.sample[0])}"

"""Several labels for one text: as a list, in one cell with a mark between them, or as a 0 or a 1 for each label."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

from ..errors import UserError
from .tabular.values import as_name, list_in

log = logging.getLogger("lexax")

_SEPARATORS = ",", ";", "|"
_ON, _OFF = ("1", "1.0", "true"), ("0", "0.0", "false")
_ADVICE = "Add --predict labels if a text can have several, or --predict class if each cell is one class"


class LabelSet(str):
    """As a string it is a JSON list, so it can be counted, stored and read again like a single label."""

    @classmethod
    def of(cls, names: Iterable[str]) -> Self:
        return cls(json.dumps(sorted(set(filter(None, map(str.strip, names)))), ensure_ascii=False))

    @property
    def names(self) -> list[str]:
        return json.loads(self)


def names_in(label: object) -> list[str]:
    """Of a single label or a `LabelSet`."""
    return label.names if isinstance(label, LabelSet) else [str(label)]


def as_label_sets(cells: list[str], name: str, columns: Sequence[str], asked: bool) -> list[str] | None:
    """A `LabelSet` for each cell. Unless they are `asked` for, it gives None if the cells look like single labels.

    `columns` are the names of the columns that were joined into each cell.
    """
    distinct = [cell for cell in dict.fromkeys(cells) if cell]
    if len(columns) > 1 and {word for cell in distinct for word in cell.lower().split()} <= {*_ON, *_OFF}:
        lists = {cell: cell.split() for cell in distinct}
        if any(len(row) != len(columns) for row in lists.values()):
            raise UserError(f"{name}: some cells of {', '.join(columns)} are blank, and each must hold a 0 or a 1")
    elif parsed := _parsed_lists(distinct):
        lists = {cell: [as_name(each, name) for each in row] for cell, row in parsed.items()}
    else:
        mark = max(_SEPARATORS, key=lambda mark: sum(mark in cell for cell in distinct))
        lists = {cell: [part.strip() for part in cell.split(mark)] for cell in distinct}
        if not (asked or _are_combinations(lists, name)):
            return None
        log.info(f"{name}: taking {mark!r} to stand between the labels of a text")
    if (flags := _flag_names(list(lists.values()), columns)) is not None:
        log.info(f"{name}: taking a 0 or a 1 for each of the labels {', '.join(flags[:10])}")
        lists = {
            cell: [label for label, on in zip(flags, row, strict=True) if on.lower() in _ON]
            for cell, row in lists.items()
        }
    sets = {cell: LabelSet.of(lists.get(cell, ())) for cell in ["", *distinct]}
    if blank := cells.count(""):
        log.info(f"{name}: taking {blank:,} blank cells for texts that have none of the labels")
    return [sets[cell] for cell in cells]


def _parsed_lists(cells: Iterable[str]) -> dict[str, list[object]] | None:
    """The list that each cell spells, unless one spells none."""
    parsed = {}
    for cell in cells:
        if (row := list_in(cell)) is None:
            return None
        parsed[cell] = row
    return parsed


def _flag_names(rows: list[list[str]], columns: Sequence[str]) -> Sequence[str] | None:
    """If the rows are flags and not names, the label that each place stands for."""
    if len(widths := set(map(len, rows))) != 1 or not {each.lower() for row in rows for each in row} <= {*_ON, *_OFF}:
        return None
    (width,) = widths
    return None if width < 2 else columns if len(columns) == width else [str(place) for place in range(width)]


def _are_combinations(lists: dict[str, list[str]], name: str) -> bool:
    """Labels that combine turn up in several different cells. The parts of `Arts, Culture` do not."""
    compound = {cell: parts for cell, parts in lists.items() if len(parts) > 1}
    cells_with = Counter(part for parts in lists.values() for part in set(parts))
    parts = {part for each in compound.values() for part in each}
    if sum(cells_with[part] > 1 for part in parts) <= len(parts) / 2:
        return False
    if all(re.fullmatch(r"[-+]?\d+,\d+|[-+]?\d{1,3}(,\d{3})+", cell) for cell in compound):
        raise UserError(
            f"{name} has labels such as {next(iter(compound))}. Write numbers with a point and no commas. {_ADVICE}"
        )
    if not any(part in lists for part in parts):
        raise UserError(f"{name} has labels such as {next(iter(compound))[:60]!r}. {_ADVICE}")
    return True

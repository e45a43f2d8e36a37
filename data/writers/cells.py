"""Values as the cells of a spreadsheet. Text stays text there, and never runs as a formula."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence

from ..readers.tabular.values import is_numeric

type Results = Mapping[int, Sequence[object]]
"""The values to add, by the number of the row."""


def flat(value: object) -> object:
    """A list or an object becomes JSON."""
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | tuple | dict) else value


def delimited_cell(value: object, quoted: bool = True) -> str:
    """For a CSV or TSV file. If the file does not use quotes, tabs and line ends are escaped."""
    text = "" if value is None else str(flat(value))
    # A spreadsheet would take the quotation marks off a cell, even in a file that does not use them.
    if re.match(r"\s*[-+=@＝＋－＠]|[\t\r]" if quoted else r"[\s\"]*[-+=@＝＋－＠]", text) and not is_numeric(text):  # noqa: RUF001
        text = f"'{text}"
    if not quoted:
        return text.translate({9: r"\t", 10: r"\n", 13: r"\r"})
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;|\t\r\n]|^ ', text) else text


def distinct_names(taken: Iterable[str], wanted: Iterable[str]) -> list[str]:
    """Each of `wanted`, with a number if that name is in use."""
    used, names = set(taken), []
    for name in wanted:
        numbered = (name if number == 1 else f"{name}_{number}" for number in range(1, len(used) + 2))
        names.append(next(each for each in numbered if each not in used))
        used.add(names[-1])
    return names

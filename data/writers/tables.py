"""A table of inputs with their results, in the format that its name says. It appears whole or not at all."""

import json
import logging
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import IO

import pyarrow as pa
from xopen import xopen

from ..errors import UserError
from ..io.compression import chunks_of, format_suffix
from ..io.files import open_binary, open_raw, read_lines
from ..io.paths import replacing
from ..readers.inputs import AllInputs
from ..readers.tabular.base import Delimited, Sheet, Table
from ..readers.tabular.delimited import rows_of
from ..readers.tabular.records import json_records
from .cells import delimited_cell, distinct_names, flat
from .delimited import extended_lines

log = logging.getLogger("lexax")

_FORMATS = ".csv", ".tsv", ".jsonl", ".json", ".xlsx", ".parquet"


def check_output(out: Path, given: AllInputs | None = None) -> None:
    """It comes before the work, so that none is lost."""
    suffix = format_suffix(out)
    if suffix not in _FORMATS or (suffix in (".xlsx", ".parquet") and out.suffix.lower() != suffix):
        raise UserError(f"--out must name a table that ends in {', '.join(_FORMATS)}, not {out.name}")
    if suffix == ".xlsx" and given:
        from .workbook import MAX_ROWS

        if len(given.inputs) > MAX_ROWS:
            raise UserError(f"a workbook holds at most {MAX_ROWS:,} rows; use .csv")
        if given.table and out.exists() and out.resolve() == Path(given.table.name).resolve():
            raise UserError("a copy of a workbook can lack its drawings, so --out cannot replace --input")


def write_results(
    out: Path, given: AllInputs, encoding: str, wanted: Sequence[str], values: Sequence[Sequence[object]]
) -> None:
    """`values` has, for each input, one for each of the columns that are `wanted`."""
    table, suffix, results = given.table, format_suffix(out), dict(zip(given.numbers, values, strict=True))
    layout, same = table and table.layout, table and format_suffix(table.name) == suffix
    extends = same and (isinstance(layout, Delimited | Sheet) or suffix == ".parquet")
    records = [] if extends else _records(given, encoding)
    taken = table.columns if table and extends else {key for record in records for key in record}
    if (names := distinct_names(taken, wanted)) != list(wanted):
        log.info(f"The table already has a column of that name, so the new ones are {', '.join(names)}")
    with replacing(out) as place, xopen(place, "wb", threads=0) as file:
        if table and extends and isinstance(layout, Delimited):
            _write_text(extended_lines(table, layout, encoding, names, results), file)
        elif table and extends and isinstance(layout, Sheet):
            from .workbook import extend_workbook

            extend_workbook(table, layout, names, results, file)
        elif table and extends:
            import pyarrow.parquet as pq

            whole = _read_parquet(table)
            for index, name in enumerate(names):
                whole = whole.append_column(name, pa.array([row[index] for row in values]))
            pq.write_table(whole, file)
        else:
            _write_records(
                [record | dict(zip(names, row, strict=True)) for record, row in zip(records, values, strict=True)],
                names,
                suffix,
                file,
            )


def _records(given: AllInputs, encoding: str) -> list[dict[str, object]]:
    """All the columns of the rows that were read, with the types that their file gives them."""
    if (table := given.table) is None:
        return [{"text": line} for line in given.inputs]
    rows: dict[int, Sequence[object]]
    if isinstance(layout := table.layout, Delimited):
        rows = dict(rows_of(*layout))
    elif isinstance(layout, Sheet):
        import openpyxl

        with open_raw(table.name) as file:
            sheet = openpyxl.load_workbook(file, read_only=True, data_only=True)[layout.title]
            sheet.reset_dimensions()
            rows = dict(enumerate(sheet.iter_rows(values_only=True), 1))
    elif format_suffix(table.name) == ".parquet":
        return _read_parquet(table).to_pylist()
    elif table.unit == "line":
        lines = list(chain.from_iterable(read_lines(table.name, encoding)))
        return [json.loads(lines[number - 1]) for number in given.numbers]
    else:
        with open_binary(table.name) as file:
            return json_records(chunks_of(file), table.name, encoding, numbers_as_text=False)
    names = distinct_names((), table.columns)
    return [dict(zip(names, [*rows[number], *[None] * len(names)], strict=False)) for number in given.numbers]


def _read_parquet(table: Table) -> pa.Table:
    import pyarrow.parquet as pq

    with open_raw(table.name) as file:
        return pq.ParquetFile(file).read()


def _write_records(records: list[dict[str, object]], added: list[str], suffix: str, file: IO[bytes]) -> None:
    columns = [*dict.fromkeys(key for record in records for key in record if key not in added), *added]
    rows = chain[Sequence[object]]([columns], ([record.get(name) for name in columns] for record in records))
    if suffix in (".csv", ".tsv"):
        separator = "," if suffix == ".csv" else "\t"
        _write_text((separator.join(map(delimited_cell, row)) + "\n" for row in rows), file)
    elif suffix == ".xlsx":
        from .workbook import write_workbook

        write_workbook(rows, file)
    elif suffix == ".parquet":
        import pyarrow.parquet as pq

        pq.write_table(pa.table({name: _arrow([record.get(name) for record in records]) for name in columns}), file)
    else:
        lines = (json.dumps(record, ensure_ascii=False, default=str) for record in records)
        _write_text(["[\n", ",\n".join(lines), "\n]\n"] if suffix == ".json" else (f"{line}\n" for line in lines), file)


def _arrow(values: list[object]) -> pa.Array:
    """A column that mixes types becomes text."""
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        return pa.array([None if value is None else str(flat(value)) for value in values])


def _write_text(lines: Iterable[str], file: IO[bytes]) -> None:
    for line in lines:
        file.write(line.encode(errors="backslashreplace"))

"""The chosen columns of tables, wherever those are: in files, shards, folders, archives or memory."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from ...errors import UserError
from ...io.archives import is_archive, split_member
from ...io.files import read_lines, seekable_copy
from ...io.folders import inside, is_collection, names_in, read_each
from ...io.text import Text
from .columns import NoColumnsError, SavedFields, Schema, or_as_before, read_columns, recognizer
from .records import has_records
from .tables import Table, in_memory, is_table, open_table, spool, table_of_file, table_of_text

log = logging.getLogger("lexax")

type Row = tuple[str, Sequence[Any]]
"""Where it is, and a value for each of the schema's roles."""

# What `datasets`, TFDS and publishers put beside a set's tables describes them.
_ABOUT = re.compile(
    r"(dataset_infos?|dataset_dict|state|features)\.json|(readme|licen[cs]e|citation|_success)\b.*", re.I
)


class Rows:
    """Reads one schema from tables. Within `recording_columns`, the first table's choice holds for the others."""

    def __init__(self, schema: Schema, encoding: str, fields: Sequence[str], every_row: bool = False) -> None:
        self._schema, self.encoding, self._fields, self._every_row = schema, encoding, fields, every_row
        self.asked = bool(fields) and not isinstance(fields, SavedFields)
        """Whether the user has named fields."""

    def of_paths(self, paths: Iterable[str]) -> Iterator[Row]:
        """Each is a table, or a folder or an archive of them."""
        for path in paths:
            if has_records(path) or not is_collection(path):
                yield from self.of_table(self.open(path))
                continue
            tables, others = contents(path)
            if not tables:
                raise UserError(f"{path} holds no table")
            if others:
                log.warning(f"{path}: reading its tables, and not {len(others):,} other files such as {others[0]}")
            yield from self.of_members(path, tables)

    def of_members(self, path: str, names: list[str]) -> Iterator[Row]:
        def opened(name: str, file: IO[bytes]) -> Table:
            return table_of_file(inside(path, name), seekable_copy(file), self.encoding, self._recognizes)

        tables: Iterable[Table | None] = (self.open(inside(path, name)) for name in names)
        if is_archive(split_member(path)[0]):  # One pass, since a tar has no index.
            tables = (table for _, table in read_each(path, opened, set(names).__contains__))
        for table in filter(None, tables):
            yield from self.of_table(table)

    def of_table(self, table: Table) -> Iterator[Row]:
        """The columns are chosen at once, and the rows are read as they are asked for."""
        rows, place = read_columns(table, self._schema, or_as_before(self._fields), self._every_row), table.unit
        return ((f"{table.name}, {place} {number}", values) for number, values in rows)

    def of_text(self, text: Text) -> Iterator[Row]:
        return self.of_table(self.table_of(text))

    def of_plain_file(self, path: str) -> Iterator[Row] | None:
        """Named fields make a table of any file that has columns. None if it is to be read as plain text."""
        if not self.asked or not os.path.isfile(path):  # A pipe could not be read again.
            return None
        table = self.open(path)
        try:
            return self.of_table(table)
        except NoColumnsError:
            if len(table.columns) > 1:
                raise
        log.warning(f"{path} has no columns, so --fields does not apply to it")
        return None

    def of_objects(self, data: Any) -> Iterator[tuple[str | None, Any]]:
        """Items with no named fields come as they are, and with no place."""
        found = in_memory(data)
        return self.of_table(found) if isinstance(found, Table) else ((None, item) for item in found)

    def open(self, path: str) -> Table:
        return open_table(path, self.encoding, self._recognizes)

    def table_of(self, text: Text) -> Table:
        return table_of_text(text, self._recognizes)

    def lines(self, path: str) -> Text:
        return spool(path, read_lines(path, self.encoding))

    def _recognizes(self, cells: list[str]) -> bool:
        return recognizer(self._schema, or_as_before(self._fields))(cells)


def contents(collection: str) -> tuple[list[str], list[str]]:
    """The names of its tables, and of its other files."""
    names = names_in(collection)
    data = [name for name in names if not _ABOUT.fullmatch(os.path.basename(name))]
    tables = list(filter(is_table, data))
    return tables, [name for name in data if not is_table(name)] if tables else names

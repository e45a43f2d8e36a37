"""Reading the chosen columns from tables in files, shards, folders, archives or memory."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from typing import IO, Any

from ...errors import UserError
from ...io.archives import is_archive, split_member
from ...io.compression import seekable_copy
from ...io.files import read_lines
from ...io.folders import inside, is_collection, names_in, read_each
from ...io.text import Text
from ...io.threads import map_ahead
from ...types import Source
from .base import Table
from .columns import NoColumnsError, SavedFields, Schema, or_previous_fields, read_columns, recognizer
from .records import has_records
from .tables import in_memory, is_table, open_table, spool, table_of_file, table_of_text
from .tfrecords import SHARDS_AHEAD, is_tfrecord

log = logging.getLogger("lexax")

type Row = tuple[str, Sequence[object]]
"""A row's location for messages, and a value for each of the schema's roles."""

# Metadata files that `datasets`, TFDS and publishers put beside the tables.
_METADATA = re.compile(
    r"(dataset_infos?|dataset_dict|state|features)\.json|(readme|licen[cs]e|citation|_success)\b.*", re.I
)


class Rows:
    """Reads tables by one schema. Within `recording_columns`, the first table's choice holds for the others."""

    def __init__(self, schema: Schema, encoding: str, fields: Sequence[str], every_row: bool = False) -> None:
        self._schema, self.encoding, self._fields, self._every_row = schema, encoding, fields, every_row
        self.asked = bool(fields) and not isinstance(fields, SavedFields)
        """Whether the user has named fields."""

    def of_paths(self, paths: Sequence[str]) -> Iterator[Row]:
        """Each path is a table, or a folder or archive of tables."""
        for is_files, group in groupby(paths, lambda path: has_records(path) or not is_collection(path)):
            if is_files:
                yield from self._of_files(list(group))
            else:
                yield from (row for path in group for row in self.of_collection(path, *contents(path)))

    def of_collection(self, path: str, tables: list[str], others: list[str]) -> Iterator[Row]:
        if not tables:
            raise UserError(f"{path} holds no table")
        if others:
            log.warning(f"{path}: reading its tables, and not {len(others):,} other files such as {others[0]}")
        return self.of_members(path, tables)

    def of_members(self, path: str, names: list[str]) -> Iterator[Row]:
        def opened(name: str, file: IO[bytes]) -> Table:
            return table_of_file(inside(path, name), seekable_copy(file), self.encoding, self._recognizes)

        if not is_archive(split_member(path)[0]):
            yield from self._of_files([inside(path, name) for name in names])
            return
        for _, table in read_each(path, opened, set(names).__contains__):  # One pass, since a tar has no index.
            yield from self.of_table(table) if table else ()

    def of_table(self, table: Table) -> Iterator[Row]:
        """Choose the columns now. The rows are read lazily."""
        rows, place = read_columns(table, self._schema, or_previous_fields(self._fields), self._every_row), table.unit
        return ((f"{table.name}, {place} {number}", values) for number, values in rows)

    def of_text(self, text: Text) -> Iterator[Row]:
        return self.of_table(self.table_of(text))

    def of_plain_file(self, path: str) -> Iterator[Row] | None:
        """With named fields, any file that has columns is a table. Otherwise None: it is plain text."""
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

    def of_source(self, data: Source, paths: Sequence[str] = ()) -> Iterator[tuple[str | None, Any]]:
        """The rows of `paths`, or else of `data`. Items that have no named fields come unchanged, with no location."""
        if paths:
            return self.of_paths(paths)
        found = in_memory(data)
        return self.of_table(found) if isinstance(found, Table) else ((None, item) for item in found)

    def open(self, path: str) -> Table:
        return open_table(path, self.encoding, self._recognizes)

    def table_of(self, text: Text) -> Table:
        return table_of_text(text, self._recognizes)

    def lines(self, path: str) -> Text:
        return spool(path, read_lines(path, self.encoding))

    def _of_files(self, paths: list[str]) -> Iterator[Row]:
        # Opening a TFRecord shard starts to read it in the background.
        tables = map_ahead(self.open, paths, SHARDS_AHEAD) if all(map(is_tfrecord, paths)) else map(self.open, paths)
        return chain.from_iterable(map(self.of_table, tables))

    def _recognizes(self, cells: list[str]) -> bool:
        return recognizer(self._schema, or_previous_fields(self._fields))(cells)


def contents(collection: str) -> tuple[list[str], list[str]]:
    """The names of the tables in a folder or an archive, and the names of its other files."""
    names = names_in(collection)
    data = [name for name in names if not _METADATA.fullmatch(os.path.basename(name))]
    tables = list(filter(is_table, data))
    return tables, [name for name in data if not is_table(name)] if tables else names

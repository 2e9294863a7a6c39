"""Reads the large values of an SQLite database, which are stored across pages."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, cast

import apsw

from sensiscan.evidence.container_types import (
    CHANGED_REASON,
    ContainerError,
    ContainerLimitError,
    ReadMonitor,
    describe_corruption,
)
from sensiscan.evidence.documents.base import Document, EmbeddedFile, MediaTest, wrap_bytes
from sensiscan.evidence.documents.sqlite_vfs import SourceVfs
from sensiscan.formats.container_signatures import RandomAccessSource

MIN_VALUE_BYTES = 1024
_ROWID_ALIASES = ("_rowid_", "rowid", "oid")
_VIRTUAL_COLUMN = 2  # In `table_xinfo`: a generated column that is not stored.
_HEARTBEAT_INSTRUCTIONS = 100_000
_LOCATOR_LENGTHS = (256, 16)
_DATABASE_ERRORS = (apsw.Error, UnicodeError)


class _SqliteTable(NamedTuple):
    name: str
    columns: list[str]
    rowid_alias: str | None
    """None if blob I/O is impossible. Its rows are then addressed by their position."""


class _BlobSource:
    def __init__(self, blob: apsw.Blob) -> None:
        self._blob, self.size = blob, blob.length()
        # A blob that failed raises its error again when it is closed, unless that is forced.
        weakref.finalize(self, blob.close, True)

    def read_at(self, offset: int, length: int) -> bytes:
        if offset >= self.size:
            return b""
        try:
            self._blob.seek(offset)
            return self._blob.read(length)
        except apsw.Error as error:
            reason = describe_corruption("its database is corrupt or truncated")
            raise ContainerError(reason) from error


class SqliteDatabase(Document):
    def __init__(self, source: RandomAccessSource, monitor: ReadMonitor) -> None:
        super().__init__(source, monitor)
        self._vfs = SourceVfs(source)

    def list_files(self, has_media: MediaTest) -> Iterator[EmbeddedFile]:
        has_files, is_intact = False, True
        for table_index, table in enumerate(self._tables):
            try:
                for row, column_index, value in self._scan_table(table):
                    try:
                        is_media = has_media(value, "")
                    except ContainerLimitError:
                        raise
                    except ContainerError:
                        is_media = is_intact = False
                    if is_media:
                        has_files, column = True, table.columns[column_index]
                        parts = (part.replace("/", "_") for part in (table.name, column))
                        yield EmbeddedFile(
                            f"{table_index}:{row}:{column_index}",
                            f"/row {row}/".join(parts),
                            self._locate_value(table, row, column),
                            value.size,
                        )
            except _DATABASE_ERRORS:
                is_intact = False
        # Otherwise the carver reads the whole file, and reports the media that it cannot extract.
        if has_files and is_intact:
            self._consume_live_pages()

    def open(self, key: str) -> RandomAccessSource:
        table_index, row, column_index = map(int, key.split(":"))
        try:
            table = self._tables[table_index]
            return self._open_value(table, row, table.columns[column_index])
        except (*_DATABASE_ERRORS, IndexError) as error:
            raise ContainerError(CHANGED_REASON) from error

    @cached_property
    def _connection(self) -> apsw.Connection:
        connection = self._vfs.connect()
        # A handler that returns None lets the query continue.
        handler = cast("Callable[[], bool]", self._monitor.heartbeat)
        connection.set_progress_handler(handler, _HEARTBEAT_INSTRUCTIONS)
        return connection

    @cached_property
    def _tables(self) -> list[_SqliteTable]:
        tables = []
        query = "SELECT name FROM sqlite_schema WHERE type = 'table' AND rootpage ORDER BY rowid"
        with suppress(*_DATABASE_ERRORS):
            for (name,) in self._connection.execute(query).fetchall():
                with suppress(*_DATABASE_ERRORS):
                    tables.append(self._describe_table(str(name)))
        return tables

    def _describe_table(self, name: str) -> _SqliteTable:
        execute = self._connection.execute
        rows = execute("SELECT name, hidden FROM pragma_table_xinfo(?)", (name,)).fetchall()
        columns = [str(column) for column, hidden in rows if hidden != _VIRTUAL_COLUMN]
        # Only a table without rowids is its own index.
        lacks_rowids = execute("SELECT 1 FROM pragma_index_info(?)", (name,)).fetchall()
        if lacks_rowids or any(hidden for _, hidden in rows):
            return _SqliteTable(name, columns, None)
        aliases = (alias for alias in _ROWID_ALIASES if alias not in map(str.lower, columns))
        return _SqliteTable(name, columns, next(aliases, None))

    def _scan_table(self, table: _SqliteTable) -> Iterator[tuple[int, int, RandomAccessSource]]:
        """Yield the row, the column index and the content of each large value."""
        # `octet_length` reads only a row's header.
        tests = [
            f"octet_length({_quote_identifier(c)}) >= {MIN_VALUE_BYTES}" for c in table.columns
        ]
        source = f"{_quote_identifier(table.name)} NOT INDEXED"
        if not table.rowid_alias:
            values = (
                f"iif({test}, CAST({_quote_identifier(column)} AS BLOB), NULL)"
                for test, column in zip(tests, table.columns, strict=True)
            )
            cursor = self._connection.execute(f"SELECT {', '.join(values)} FROM {source}")
            for position, row in enumerate(cursor, 1):
                yield from ((position, i, wrap_bytes(data)) for i, data in enumerate(row) if data)
            return
        query = f"SELECT {table.rowid_alias}, {', '.join(tests)} FROM {source}"
        for rowid, *results in self._connection.execute(f"{query} WHERE 1 IN ({', '.join(tests)})"):
            for index, is_large in enumerate(results):
                if is_large:
                    yield rowid, index, self._open_value(table, rowid, table.columns[index])

    def _open_value(self, table: _SqliteTable, row: int, column: str) -> RandomAccessSource:
        if table.rowid_alias:
            return _BlobSource(self._connection.blob_open("main", table.name, column, row, False))
        column_name, table_name = _quote_identifier(column), _quote_identifier(table.name)
        query = f"SELECT CAST({column_name} AS BLOB) FROM {table_name} NOT INDEXED"
        rows = self._connection.execute(f"{query} LIMIT 1 OFFSET ?", (row - 1,)).fetchall()
        return wrap_bytes(cast("bytes", rows[0][0]))

    def _locate_value(self, table: _SqliteTable, row: int, column: str) -> int:
        """Find the value's first bytes in the pages that opening it reads. 0 if that fails."""
        if not table.rowid_alias:
            return 0
        self._locator_connection.release_memory()
        with self._locator_connection.blob_open("main", table.name, column, row, False) as blob:
            prefix = blob.read(max(_LOCATOR_LENGTHS))
        for length in _LOCATOR_LENGTHS:
            for offset, page in reversed(self._vfs.recent_pages):
                if (index := page.find(prefix[:length])) >= 0:
                    return offset + index
        return 0

    @cached_property
    def _locator_connection(self) -> apsw.Connection:
        """Its page cache is separate, and can be emptied while a table is scanned."""
        return self._vfs.connect()

    def _consume_live_pages(self) -> None:
        """Leave the free pages, which hold deleted values, and anything after the last page."""
        with suppress(*_DATABASE_ERRORS):
            query = "SELECT (pageno - 1) * pgsize, pageno * pgsize FROM dbstat"
            for start, end in self._connection.execute(query):
                if self.consumed and self.consumed[-1][1] == start:
                    start = self.consumed.pop()[0]
                self.consumed.append((start, end))


def _quote_identifier(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'

"""Lets SQLite read a database from a source. It can open no other file, and writes nothing."""

from collections import deque
from itertools import count
from typing import Any

import apsw

from sensiscan.formats.container_signatures import RandomAccessSource

_FILE_NAME = "evidence"
_RECENT_PAGE_COUNT = 8
_vfs_numbers = count()


class _DatabaseFile:
    """The method names are SQLite's."""

    def __init__(self, source: RandomAccessSource, recent_pages: deque[tuple[int, bytes]]) -> None:
        self._source, self._recent_pages = source, recent_pages

    def xRead(self, amount: int, offset: int) -> bytes:
        data = self._source.read_at(offset, amount)
        self._recent_pages.append((offset, data))
        return data

    def xFileSize(self) -> int:
        return self._source.size

    def xDeviceCharacteristics(self) -> int:
        return 0

    def xFileControl(self, operation: int, pointer: int) -> bool:
        return False

    def xClose(self) -> None:
        pass


class SourceVfs(apsw.VFS):
    def __init__(self, source: RandomAccessSource) -> None:
        self._source, self._name = source, f"sensiscan-{next(_vfs_numbers)}"
        self.recent_pages: deque[tuple[int, bytes]] = deque(maxlen=_RECENT_PAGE_COUNT)
        """The offset and the bytes of the latest reads."""
        super().__init__(self._name, base="")

    def connect(self) -> apsw.Connection:
        """`immutable` keeps SQLite from looking for a journal or a write-ahead log."""
        flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
        connection = apsw.Connection(f"file:{_FILE_NAME}?immutable=1", flags, self._name)
        connection.config(apsw.SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0)
        connection.config(apsw.SQLITE_DBCONFIG_ENABLE_VIEW, 0)
        # With this, SQLite reads a truncated file, and skips schema entries that it cannot parse.
        connection.config(apsw.SQLITE_DBCONFIG_WRITABLE_SCHEMA, 1)
        connection.pragma("temp_store", "memory")
        # Tables are only scanned, so an application's collations are never called.
        connection.collation_needed(lambda db, name: db.create_collation(name, lambda a, b: 0))
        return connection

    def xFullPathname(self, name: str) -> str:
        return name

    def xAccess(self, pathname: str, flags: int) -> bool:
        return False

    def xOpen(self, name: Any, flags: list[int]) -> Any:
        if not flags[0] & apsw.SQLITE_OPEN_MAIN_DB:
            raise apsw.CantOpenError
        return _DatabaseFile(self._source, self.recent_pages)

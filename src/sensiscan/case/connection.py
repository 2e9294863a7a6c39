"""Opens, creates, migrates and locks the case file."""

import fcntl
import os
import sqlite3
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from sqlite_utils import Database

from sensiscan.case import audit
from sensiscan.case.schema import APPLICATION_ID, MIGRATIONS
from sensiscan.errors import CaseError, UsageError

BUSY_TIMEOUT_SECONDS = 30
SQLITE_VERSION = sqlite3.sqlite_version
DatabaseError = sqlite3.Error
"""Raised inside an open case, and converted to `CaseError` when the block exits."""


_CHECKPOINT_TIMEOUT_MILLISECONDS = 200
_WAL_VERSION_OFFSET, _WAL_VERSION = 18, 2
"""In the header of an SQLite file: the write version, which is 2 in WAL mode."""


class CaseDatabase(Database):
    lacks_wal = False
    """The file is in WAL mode without a -wal file, so it was copied while the case was open.

    The last connection always leaves WAL mode, so a case that was closed is never in this state.
    """
    is_migrated_copy = False
    """This is a temporary copy of a case that has an older format."""


@contextmanager
def open_read_only(path: Path) -> Iterator[CaseDatabase]:
    """Open a snapshot of the case. An older format is migrated in a temporary copy."""
    with _translate_errors(path, "read"), ExitStack() as stack:
        _check_is_case(path)
        if not path.exists():
            raise UsageError(f"there is no case at {path}")
        if _is_writable(path):
            # mode=rw only lets SQLite recover from a killed scan, and checkpoint.
            connection = stack.enter_context(_open_connection(path, "mode=rw"))
            lacks_wal = _lacks_wal(connection, path)
        else:
            connection, lacks_wal = _connect_to_read_only_media(path, stack)
        version = _read_format_version(connection, path)
        if version == 0:
            raise CaseError(f"{path} is empty, not a sensiscan case")
        if _is_writable(path) and not lacks_wal:
            # This snapshot may keep a writer from checkpointing, or from leaving WAL mode.
            stack.callback(_leave_wal_mode, connection, 0)
        if version < len(MIGRATIONS):
            original, connection = connection, stack.enter_context(closing(sqlite3.connect("")))
            original.backup(connection)
            connection.execute("PRAGMA journal_mode = OFF")
            _migrate_case(connection, path)
        connection.execute("PRAGMA query_only = ON")
        db = CaseDatabase(connection, execute_plugins=False)
        db.lacks_wal, db.is_migrated_copy = lacks_wal, version < len(MIGRATIONS)
        connection.execute("BEGIN")
        yield db


@contextmanager
def open_for_scan(path: Path) -> Iterator[CaseDatabase]:
    """Create or migrate the case, and keep it in WAL mode so that readers block no writer."""
    # SQLite gives the journal files the same mode, and reports why a case cannot be created.
    with suppress(OSError):
        os.close(os.open(path.resolve(), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    with _open_for_writing(path, "mode=rwc") as db:
        db.conn.execute("PRAGMA journal_mode = WAL")
        # With WAL this survives any kill; a power cut may lose the last files, never the case.
        db.conn.execute("PRAGMA synchronous = NORMAL")
        db.conn.execute("PRAGMA foreign_keys = ON")
        # The first read opens the WAL, which stops other connections from leaving WAL mode.
        db.conn.execute("SELECT count(*) FROM details").fetchall()
        yield db


@contextmanager
def open_transaction(path: Path) -> Iterator[CaseDatabase]:
    """Run one transaction that survives a power cut on an existing case, even during a scan."""
    with _open_for_writing(path, "mode=rw") as db:
        db.conn.execute("PRAGMA synchronous = FULL")
        with begin_transaction(db):
            yield db


def log_if_writable(
    path: Path, actor: str | None, action: str, details: Mapping[str, object]
) -> audit.AuditEntry | CaseError:
    """Log an action that also works on a read-only case. Return the entry, or why there is none."""
    try:
        with open_transaction(path) as db:
            return audit.append_entry(db, actor, action, details)
    except CaseError as error:
        return error


def checkpoint_wal(
    connection: sqlite3.Connection, timeout_milliseconds: int = _CHECKPOINT_TIMEOUT_MILLISECONDS
) -> None:
    """Copy the committed changes into the case file, so that a copy of it alone has them."""
    connection.execute(f"PRAGMA busy_timeout = {timeout_milliseconds}")
    connection.execute("PRAGMA wal_checkpoint(FULL)").fetchall()
    connection.execute(f"PRAGMA busy_timeout = {BUSY_TIMEOUT_SECONDS * 1000}")


@contextmanager
def begin_transaction(db: Database) -> Iterator[None]:
    """Take the write lock at once: `db.atomic()` would fail, not wait, if another writer has it."""
    with ExitStack() as stack:
        # SQLite does not queue writers, so a scan could starve an examiner's decision; this flock
        # queues them. Only the -wal file can be closed without releasing SQLite's POSIX locks.
        with suppress(OSError):
            row = db.conn.execute("SELECT CAST(file AS BLOB) FROM pragma_database_list").fetchone()
            wal_file = stack.enter_context(Path(f"{os.fsdecode(row[0])}-wal").open("rb", 0))
            fcntl.flock(wal_file, fcntl.LOCK_EX)
        db.conn.execute("BEGIN IMMEDIATE")
    with db.conn:
        yield


@contextmanager
def acquire_scan_lock(path: Path) -> Iterator[None]:
    """Allow one scan of the case at a time. The OS releases the lock if its holder is killed."""
    with _translate_errors(path, "written"):
        _check_is_case(path)
    if not _is_parent_writable(path):
        cause = "is read-only" if path.resolve().parent.is_dir() else "does not exist"
        raise CaseError(f"the case {path} cannot be written: its directory {cause}")
    lock_path = Path(f"{path.resolve()}-lock")
    with ExitStack() as stack:
        try:
            lock_file = stack.enter_context(lock_path.open("ab"))
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(lock_file.fileno()).st_nlink == 0:
                raise BlockingIOError  # its holder unlinked it between open() and flock()
        except BlockingIOError:
            raise CaseError(f"another scan is already running on {path}") from None
        except OSError as error:
            raise CaseError(f"the case {path} cannot be locked: {error.strerror}") from error
        try:
            yield
        finally:
            with suppress(OSError):
                lock_path.unlink()


@contextmanager
def _open_for_writing(path: Path, options: str) -> Iterator[CaseDatabase]:
    with _translate_errors(path, "written"):
        _check_is_case(path)
        if path.exists() and not _is_writable(path):
            raise CaseError(f"the case {path} is read-only")
        with _open_connection(path, options) as connection:
            lacks_wal = _lacks_wal(connection, path)
            _migrate_case(connection, path)
            db = CaseDatabase(connection, execute_plugins=False)
            if lacks_wal:  # Leaving WAL mode erases the sign of it.
                with begin_transaction(db):
                    details = {"last_time": audit.get_last_time(db)}
                    audit.append_entry(db, None, audit.COPY_DETECTED, details)
            try:
                yield db
            finally:
                _leave_wal_mode(connection, _CHECKPOINT_TIMEOUT_MILLISECONDS)


def _leave_wal_mode(connection: sqlite3.Connection, timeout_milliseconds: int) -> None:
    """Return to a single file. While another connection is open, only the checkpoint succeeds."""
    with suppress(sqlite3.Error):
        connection.rollback()
        if connection.execute("PRAGMA journal_mode").fetchone()[0] == "wal":
            connection.execute("PRAGMA query_only = OFF")
            checkpoint_wal(connection, timeout_milliseconds)
            connection.execute("PRAGMA busy_timeout = 0")
            connection.execute("PRAGMA journal_mode = DELETE")


def _has_side_file(path: Path, suffix: str) -> bool:
    return Path(f"{path.resolve()}{suffix}").exists()


def _lacks_wal(connection: sqlite3.Connection, path: Path) -> bool:
    """Call this before the first read, which creates the -wal file."""
    if _has_side_file(path, "-wal"):
        return False
    return bool(connection.execute("PRAGMA journal_mode").fetchone()[0] == "wal")


def _connect_to_read_only_media(path: Path, stack: ExitStack) -> tuple[sqlite3.Connection, bool]:
    """Return a connection that creates no file, and the value of `CaseDatabase.lacks_wal`."""
    if not _has_side_file(path, "-wal"):
        with path.open("rb") as file:
            is_wal = os.pread(file.fileno(), 1, _WAL_VERSION_OFFSET) == bytes([_WAL_VERSION])
        # With a -journal file the case may be half written, which only mode=ro detects.
        options = "mode=ro" if _has_side_file(path, "-journal") else "immutable=1"
        return stack.enter_context(_open_connection(path, options)), is_wal
    if _has_side_file(path, "-shm"):
        return stack.enter_context(_open_connection(path, "mode=ro")), False
    # In exclusive mode SQLite keeps the WAL index in memory; unix-none takes no locks.
    connection = stack.enter_context(_open_connection(path, "mode=ro&vfs=unix-none"))
    connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    return connection, False


def _is_writable(path: Path) -> bool:
    # Root may write to a file without write bits, which would change a handed-over case's hash.
    has_write_bit = path.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)
    return bool(has_write_bit) and os.access(path, os.W_OK) and _is_parent_writable(path)


def _is_parent_writable(path: Path) -> bool:
    return os.access(path.resolve().parent, os.W_OK)


def _open_connection(path: Path, options: str) -> closing[sqlite3.Connection]:
    uri = f"{path.absolute().as_uri()}?{options}"
    return closing(sqlite3.connect(uri, BUSY_TIMEOUT_SECONDS, isolation_level=None, uri=True))


def _check_is_case(path: Path) -> None:
    """Reject another program's file. Opening it with locks could replay its journal."""
    try:
        if not path.exists():
            return
        if not path.is_file():
            raise CaseError(f"{path} is not a sensiscan case: it is not a file")
        size = path.stat().st_size
    except OSError as error:
        raise CaseError(f"the case {path} cannot be opened: {error.strerror}") from None
    # Without locks, a case that is being written may look corrupt; the real open checks that.
    with suppress(sqlite3.DatabaseError), _open_connection(path, "immutable=1") as connection:
        if size and connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise CaseError(f"{path} is not a sensiscan case")


def _read_format_version(connection: sqlite3.Connection, path: Path) -> int:
    """Return the case format, or 0 for an empty file."""
    if connection.execute("PRAGMA page_count").fetchone()[0] == 0:
        return 0
    if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise CaseError(f"{path} is not a sensiscan case")
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise CaseError(
            f"{path} is from a newer version of sensiscan "
            f"(case format {version}; this version reads up to {len(MIGRATIONS)})"
        )
    return version


def _migrate_case(connection: sqlite3.Connection, path: Path) -> None:
    version = _read_format_version(connection, path)
    if version == len(MIGRATIONS):
        return
    from sensiscan.case.format_1_exhibits import derive_exhibits
    from sensiscan.case.format_1_reasons import derive_reason_codes

    connection.create_function("derive_reason_codes", 1, derive_reason_codes, deterministic=True)
    try:
        connection.executescript(
            f"BEGIN IMMEDIATE; {''.join(MIGRATIONS[version:])}"
            f"PRAGMA application_id = {APPLICATION_ID};"
            f"PRAGMA user_version = {len(MIGRATIONS)};"
        )
        if version < 2:
            derive_exhibits(connection)
        connection.commit()
    except sqlite3.OperationalError:
        connection.rollback()
        # Another process may have migrated the case while this one waited for the write lock.
        if _read_format_version(connection, path) < len(MIGRATIONS):
            raise


@contextmanager
def _translate_errors(path: Path, participle: str) -> Iterator[None]:
    """Turn SQLite's errors into `CaseError`. `participle` is "read" or "written"."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
            raise CaseError(f"{path} is not a sensiscan case") from None
        raise CaseError(f"the case {path} cannot be {participle}: {error}") from error

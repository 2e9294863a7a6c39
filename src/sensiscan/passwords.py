"""The passwords of `--password-file`, which exist only in memory.

An entry point calls `use_password_file`. Each worker that it creates meanwhile receives the
passwords through its private pipe, and a container's opener calls `get_passwords`.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from sensiscan.errors import UsageError
from sensiscan.user_text import decode_text

MAX_PASSWORD_FILE_BYTES = 1 << 20
MAX_PASSWORD_COUNT = 1000

PasswordFile = str | os.PathLike[str] | None

# Not `str.splitlines`, which also splits at characters that a password may contain.
_LINE_TERMINATOR = re.compile(r"\r\n|\r|\n")
_passwords: ContextVar[tuple[str, ...]] = ContextVar("passwords", default=())


def get_passwords() -> tuple[str, ...]:
    """Return the passwords in file order. Never put one in a message, a key or a log."""
    return _passwords.get()


def install_passwords(passwords: tuple[str, ...]) -> None:
    """Set the passwords of a worker process."""
    _passwords.set(passwords)


@contextmanager
def use_password_file(path: PasswordFile) -> Iterator[None]:
    """Make `get_passwords` return the lines of `path` in this thread; none if it is None."""
    token = _passwords.set(() if path is None else _read_password_file(Path(path)))
    try:
        yield
    finally:
        _passwords.reset(token)


def _read_password_file(path: Path) -> tuple[str, ...]:
    """Read one password from each non-empty line. `path` may be a pipe."""
    prefix = f"the password file {path}"
    try:
        with path.open("rb") as file:
            data = file.read(MAX_PASSWORD_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{prefix} cannot be read: {error.strerror}") from None
    if len(data) > MAX_PASSWORD_FILE_BYTES:
        raise UsageError(f"{prefix} is larger than the limit of 1 MiB")
    if "\0" in (text := decode_text(data).text):
        raise UsageError(f"{prefix} has NUL bytes: save it as UTF-8 text, one password a line")
    passwords = tuple(dict.fromkeys(filter(None, _LINE_TERMINATOR.split(text))))
    if not passwords:
        raise UsageError(f"{prefix} is empty: write one password on each line")
    if len(passwords) > MAX_PASSWORD_COUNT:
        raise UsageError(
            f"{prefix} has {len(passwords):,} passwords; the limit is {MAX_PASSWORD_COUNT:,}"
        )
    return passwords

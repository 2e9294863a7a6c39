"""Detects the format of a hash list from its content, and loads all of it or none."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from sensiscan.hashlists.base import NO_LABEL, HashList, HashListError, ListedDigest, ListRole
from sensiscan.hashlists.categories import assign_roles
from sensiscan.hashlists.digest_table import DigestTable
from sensiscan.hashlists.nsrl import NsrlDatabase
from sensiscan.hashlists.perceptual import parse_perceptual_list
from sensiscan.hashlists.text import parse_text_list
from sensiscan.hashlists.vics import parse_vics
from sensiscan.tables.sheets import iter_sheets
from sensiscan.user_text import open_text

_SQLITE_MAGIC = b"SQLite format 3\0"
_PROBE_CHARACTERS = 1 << 16


def load_hash_list(
    path: str, role: ListRole | None, category_map: Mapping[str, ListRole] = {}
) -> HashList:
    """Load a list. `role` is None for a set in which the categories alone decide."""
    list_path = Path(path)
    try:
        if list_path.exists() and not list_path.is_file():
            raise ValueError("not a regular file")
        with list_path.open("rb") as file:
            if file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC:
                roles = assign_roles([NO_LABEL], role, category_map)
                database = NsrlDatabase(list_path)
                return HashList(list_path.name, path, None, None, roles, database.find_labels)
            perceptual = parse_perceptual_list(list_path)
            has_digests = not perceptual or perceptual.may_have_digests
            table = DigestTable(_parse_entries(list_path) if has_digests else iter(()))
            entries = perceptual.entries if perceptual else []
            if role is ListRole.KNOWN and not has_digests:
                raise ValueError("a PDQ or vPDQ match never skips a file, so use it with --alert")
            if not (has_digests or entries):
                raise ValueError("it contains no PDQ hash with a quality of at least 50")
            if not (table.digest_count or entries):
                raise ValueError("it contains no MD5, SHA-1 or SHA-256 hash in a known format")
            roles = assign_roles(
                {*table.labels, *(entry.label for entry in entries)}, role, category_map
            )
            file.seek(0)
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise HashListError(f"{path}: {error.strerror or error}") from error
    except ValueError as error:
        raise HashListError(f"{path}: {error}") from error
    entry_count = table.digest_count or len(entries)
    return HashList(list_path.name, path, entry_count, sha256, roles, table.find_labels, entries)


def _parse_entries(path: Path) -> Iterator[ListedDigest]:
    with path.open("rb") as file, open_text(file) as stream:
        start = stream.tell()
        if stream.read(_PROBE_CHARACTERS).lstrip().startswith("{"):
            stream.seek(start)
            yield from parse_vics(stream)
            return
    for sheet in iter_sheets(path):
        try:
            yield from parse_text_list(sheet.lines)
        except ValueError as error:
            if sheet.name:
                raise ValueError(f"sheet {sheet.name!r}, {error}") from error
            raise

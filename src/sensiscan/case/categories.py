"""The lab's names for the category numbers. The audit log holds them; the last entry applies."""

import json
from collections.abc import Mapping
from pathlib import Path

from sqlite_utils import Database

from sensiscan.case import audit
from sensiscan.case.connection import open_transaction
from sensiscan.case.decision_recorder import CATEGORIES
from sensiscan.errors import UsageError

MAX_NAME_CHARACTERS = 100
_CATEGORIES_NAMED = "categories named"
_COLUMNS = {
    "category": r"(category)?(number|id|code)|category",
    "name": r"(category)?(name|label|title)",
}


def read_category_names(db: Database) -> dict[int, str]:
    query = "SELECT details FROM audit WHERE action = ? ORDER BY id DESC LIMIT 1"
    row = db.conn.execute(query, (_CATEGORIES_NAMED,)).fetchone()
    names = json.loads(row[0])["names"] if row else {}
    return {int(number): name for number, name in names.items()}


def format_category(category: int, names: Mapping[int, str]) -> str:
    return f"{category} ({names[category]})" if category in names else str(category)


def import_category_scheme(case_path: Path, table_path: Path, examiner: str | None) -> None:
    """Store the scheme in `table_path`, unless it would change the meaning of a decision."""
    names = _parse_scheme(table_path)
    with open_transaction(case_path) as db:
        old_names = read_category_names(db)
        if names == old_names:
            return
        query = "SELECT DISTINCT value FROM standing_decisions WHERE subject = 'category'"
        for (category,) in db.conn.execute(query).fetchall():
            if category in old_names and names.get(category) != old_names[category]:
                raise UsageError(
                    f"{table_path} renames or omits category "
                    f"{format_category(category, old_names)}, which files of the case already have"
                )
        audit.append_entry(db, examiner, _CATEGORIES_NAMED, {"names": names})


def _parse_scheme(table_path: Path) -> dict[int, str]:
    from sensiscan.tables.reader import read_table

    names: dict[int, str] = {}
    for row in read_table(table_path, _COLUMNS).rows:
        number, name = row.cells["category"], row.cells["name"]
        if number not in map(str, CATEGORIES):
            raise row.make_error(f"a category is a number from 0 to 9, not '{number}'")
        if int(number) in names:
            raise row.make_error(f"category {number} is listed twice")
        if not 0 < len(name) <= MAX_NAME_CHARACTERS:
            raise row.make_error(f"a category name has 1 to {MAX_NAME_CHARACTERS} characters")
        names[int(number)] = name
    if not names:
        raise UsageError(f"{table_path} lists no category")
    return dict(sorted(names.items()))

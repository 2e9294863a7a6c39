"""Maps the categories of a hash list to roles, so that no category is silently misused."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from sensiscan.errors import UsageError
from sensiscan.hashlists.base import MAX_QUOTED_CHARACTERS, EntryLabel, ListRole

CategoryMap = Mapping[str, ListRole]
"""By normalized category."""

_UNCATEGORISED = "none"
_ANY_OTHER = "*"
_MAX_LISTED_CATEGORIES = 20
_RANGE = re.compile(r"([0-9]{1,3})-([0-9]{1,3})")
_ASSIGNMENT = re.compile(r"(.+?)=\s*(known|alert|ignore)\s*(?:[,;]\s*|$)", re.IGNORECASE)
_SELF_DESCRIBING = {"known": ListRole.KNOWN, "alert": ListRole.ALERT}
# Category 0 is benign to some tools and uncategorised to others, so by default it has no effect.
_BENIGN = re.compile(
    r"(cat(egory)?[ ._-]*)?0( ?[-:(].*)?"
    r"|known([ _-]?good)?|good|benign|harmless|safe|clean|innocent|ignor(e|ed|able)|irrelevant"
    r"|no[nt][ _-]?(pertinent|relevant)|(white|allow)[ _-]?list(ed)?"
)


def parse_category_maps(texts: Sequence[str], paths: Sequence[str]) -> dict[str, CategoryMap]:
    """Parse each `[FILE:]0=known,1-3=alert`, and return the map of each list in `paths`."""
    shared: dict[str, ListRole] = {}
    specific: dict[str, dict[str, ListRole]] = {path: {} for path in paths}
    if texts and not paths:
        raise UsageError("--categories requires --hash-set, --known or --alert")
    for text in texts:
        prefix, _, assignments = text.partition(":")
        named = [path for path in paths if Path(prefix) in (Path(path), Path(Path(path).name))]
        for roles in [specific[path] for path in named] or [shared]:
            _add_assignments(roles, assignments if named else text)
    return {path: shared | roles for path, roles in specific.items()}


def assign_roles(
    labels: Collection[EntryLabel], list_role: ListRole | None, category_map: CategoryMap
) -> dict[EntryLabel, ListRole]:
    """`list_role` is None for a mixed set. Raise ValueError with the unmapped categories."""
    values_by_label = {label: _split_values(*label) for label in labels}
    values = {value for each in values_by_label.values() for value in each}
    is_mapped = bool(category_map.keys() & {*values, _ANY_OTHER})
    if list_role and values <= {_UNCATEGORISED, list_role}:
        return dict.fromkeys(labels, list_role)
    if list_role is ListRole.ALERT and not is_mapped:
        return {label: _get_default_alert_role(label) for label in labels}
    # An unmapped "alert" in a --known list shows that the list was given by mistake.
    roles = dict(_SELF_DESCRIBING) if is_mapped or not list_role else {"known": ListRole.KNOWN}
    if list_role is ListRole.ALERT:
        roles[_UNCATEGORISED] = list_role
    roles |= category_map
    if _ANY_OTHER not in roles and (unmapped := sorted(values - roles.keys())):
        raise ValueError(_describe_unmapped(unmapped, list_role))
    return {
        label: min((roles.get(value) or roles[_ANY_OTHER] for value in each), key=[*ListRole].index)
        for label, each in values_by_label.items()
    }


def _add_assignments(roles: dict[str, ListRole], text: str) -> None:
    if not text or _ASSIGNMENT.sub("", text) or any("=" in m[0] for m in _ASSIGNMENT.findall(text)):
        raise UsageError(
            f"--categories {text!r}: expected CATEGORY=known, alert or ignore, "
            "such as 0=known,1-3=alert"
        )
    for name, role_name in _ASSIGNMENT.findall(text):
        role, names = ListRole(role_name.lower()), [_normalize_category(name)]
        if bounds := _RANGE.fullmatch(names[0]):
            names += map(str, range(int(bounds[1]), int(bounds[2]) + 1))
        for category in names:
            if roles.setdefault(category, role) is not role:
                raise UsageError(f"--categories maps {category!r} to {roles[category]} and {role}")


def _normalize_category(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return number[1] if (number := re.fullmatch(r"0*([0-9]+)(?:[.,]0+)?(?:e\+0+)?", text)) else text


def _split_values(*cells: str | None) -> list[str]:
    """IPED joins several values with "|"."""
    values = (_normalize_category(value) for cell in cells for value in (cell or "").split("|"))
    return list(filter(None, values)) or [_UNCATEGORISED]


def _get_default_alert_role(label: EntryLabel) -> ListRole:
    category, status = label
    is_benign = all(map(_BENIGN.fullmatch, _split_values(status or category)))
    return ListRole.IGNORE if is_benign else ListRole.ALERT


def _describe_unmapped(categories: list[str], list_role: ListRole | None) -> str:
    names = [repr(name[:MAX_QUOTED_CHARACTERS]) for name in categories[:_MAX_LISTED_CATEGORIES]]
    omitted = ", ..." if len(names) < len(categories) else ""
    note = " ('none' is an entry without a category)" if _UNCATEGORISED in categories else ""
    option = f"--{list_role}" if list_role else "--hash-set"
    return (
        f"it cannot be used as {option} until these categories are mapped: "
        f"{', '.join(names)}{omitted}{note}. Map each to known, alert or ignore, "
        "as in --hash-set FILE --categories 0=known,1-3=alert"
    )

"""Stores the new location of an exhibit, after checking that the exhibit is there."""

import os
from pathlib import Path

from sensiscan.case import exhibits
from sensiscan.case.connection import acquire_scan_lock, open_read_only, open_transaction
from sensiscan.case.identity import RootComparison, RootSample, list_nested_locations
from sensiscan.case.records import Exhibit
from sensiscan.errors import UsageError
from sensiscan.evidence.host_files import is_inside_directory
from sensiscan.evidence.mounts import contains_path, relocate_path
from sensiscan.evidence.walk import resolve_host_path


def relocate(
    case: str | os.PathLike[str],
    new_path: str | os.PathLike[str],
    *,
    label: str | None = None,
    same_exhibit: bool = False,
    examiner: str | None = None,
) -> dict[str, str]:
    """Return the new location of each moved root by its old one.

    `new_path` is a root of the exhibit, or a directory that holds its roots. `same_exhibit`
    accepts it even if its content differs.
    """
    case_path, path = Path(case), resolve_host_path(new_path)
    if is_inside_directory(str(case_path), path):
        raise UsageError(f"the case {case_path} would be inside the evidence {path}")
    with open_read_only(case_path) as db:
        all_exhibits = exhibits.read_exhibits(db)
        exhibit = _select_exhibit(all_exhibits, label)
        moves = _find_roots([RootSample(db, root) for root in exhibit.roots], path, same_exhibit)
        locations = {found.root.location: found.location for found in moves}
        # An exhibit inside a directory of this one has moved with it.
        nested = (
            RootComparison(RootSample(db, root), relocate_path(root.location, locations))
            for other in all_exhibits
            for root in other.roots
            if root.location not in locations
            and any(contains_path(old, root.location) for old in locations)
        )
        moves += [found for found in nested if found.is_similar]
    with acquire_scan_lock(case_path), open_transaction(case_path) as db:
        for found in moves:
            if found.location != found.root.location:
                exhibits.move_root(db, found.root, found.location, examiner)
    return {found.root.location: found.location for found in moves}


def _select_exhibit(all_exhibits: list[Exhibit], label: str | None) -> Exhibit:
    if label is None and len(all_exhibits) != 1:
        names = ", ".join(exhibit.name for exhibit in all_exhibits)
        raise UsageError(f"say which exhibit has moved with --label; the case has {names}")
    exhibit = all_exhibits[0] if label is None else exhibits.require_exhibit(all_exhibits, label)
    if not exhibit.roots:
        raise UsageError(f"the case has no scanned path for exhibit {exhibit.name}")
    return exhibit


def _find_roots(samples: list[RootSample], path: str, same_exhibit: bool) -> list[RootComparison]:
    found_by_location: dict[str, RootComparison] = {}
    for sample in samples:
        for location in (path, *list_nested_locations(sample.root, path)):
            found = RootComparison(sample, location)
            is_accepted = found.is_similar if same_exhibit else found.is_consistent
            if is_accepted and found_by_location.setdefault(location, found) is found:
                break
    if found_by_location:
        return list(found_by_location.values())
    first = RootComparison(samples[0], path)
    if len(samples) == 1 and (same_exhibit or not first.sampled_count):
        return [first]
    advice = ". If it is, add --same-exhibit" if len(samples) == 1 else ""
    raise UsageError(
        f"{path} is not exhibit {first.root.exhibit_name}: {first.describe_difference()}{advice}"
    )

"""Updates the groups of identical files and altered copies."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from sqlite_utils import Database

from sensiscan.case import fingerprints
from sensiscan.case.connection import begin_transaction
from sensiscan.similarity import links
from sensiscan.similarity.frames import FrameRecords, decode_frames
from sensiscan.similarity.index import KeyTable
from sensiscan.similarity.videos import find_overlap

_GROUPED_CONTENTS = """
SELECT content_id, count(*), min(path), max(size), min(modified) FROM files
WHERE content_id IS NOT NULL AND kind IN ('video', 'picture') AND size AND replaced_run_id IS NULL
GROUP BY content_id HAVING count(*) > 1
    OR content_id IN (SELECT first_id FROM similar_links UNION SELECT second_id FROM similar_links)
"""
_MEMBERS = f"""
SELECT grouped.*, duration, coalesce(moving_seconds, 0), coalesce(pixel_count, 0),
    coalesce(content_fraction, 1)
FROM ({_GROUPED_CONTENTS}) AS grouped CROSS JOIN contents ON id = grouped.content_id
LEFT JOIN fingerprints USING (content_id) ORDER BY 3"""


class _Member(NamedTuple):
    content_id: int
    file_count: int
    path: str
    size: int
    modified: float | None
    duration: float | None
    moving_seconds: float
    pixel_count: int
    content_fraction: float


_ORIGINAL_CRITERIA: list[tuple[Callable[[_Member], float], float]] = [
    (lambda member: member.moving_seconds + 1, 0.85),
    (lambda member: member.duration or 0 if not member.moving_seconds else 0, 0.9),
    (lambda member: member.pixel_count * member.content_fraction, 0.8),
    (lambda member: member.content_fraction, 0.97),
    (lambda member: member.size, 0.6),
]
"""In order: a measure, and the fraction of its maximum that the likely original reaches."""


def update_groups(db: Database) -> None:
    """Link the new fingerprints to their copies, and derive the groups from all links."""
    execute = db.conn.execute
    if execute("SELECT 1 FROM fingerprints WHERE NOT linked").fetchone():
        read_frames = partial(read_frame_records, db)
        found = [
            *links.iter_video_links(KeyTable(fingerprints.iter_keys(db, videos=True)), read_frames),
            *links.iter_picture_links(
                KeyTable(fingerprints.iter_keys(db, videos=False)), read_frames
            ),
        ]
        with begin_transaction(db):
            db.conn.executemany("INSERT OR REPLACE INTO similar_links VALUES (?, ?, ?)", found)
            execute("UPDATE fingerprints SET linked = 1 WHERE NOT linked")
    rows = list(_iter_group_rows(db))
    with begin_transaction(db):
        execute("DELETE FROM similar_groups")
        db.conn.executemany("INSERT INTO similar_groups VALUES (?, ?, ?, ?)", rows)


def read_frame_records(db: Database, content_id: int | None) -> FrameRecords:
    stored = fingerprints.read_frames(db, content_id)
    return decode_frames(stored[0] if stored else b"")


def _iter_group_rows(db: Database) -> Iterator[tuple[Any, ...]]:
    """A group keeps its number. New groups are numbered in the order of their paths."""
    execute, sets = db.conn.execute, links.DisjointSets()
    overlaps = {}
    for first_id, second_id, seconds in execute("SELECT * FROM similar_links"):
        sets.join_sets(first_id, second_id)
        if seconds is not None:
            overlaps[first_id, second_id] = overlaps[second_id, first_id] = seconds
    numbers = {}
    for content_id, number, original_id, seconds in execute("SELECT * FROM similar_groups"):
        numbers[content_id] = number
        if seconds is not None:
            overlaps.setdefault((content_id, original_id), seconds)
    new_numbers = count(max(numbers.values(), default=0) + 1)
    groups = defaultdict(list)
    for member in map(_Member._make, execute(_MEMBERS)):
        groups[sets.find_root(member.content_id)].append(member)
    for members in groups.values():
        if sum(member.file_count for member in members) < 2:
            continue
        old_numbers = [numbers[m.content_id] for m in members if m.content_id in numbers]
        number, original = min(old_numbers or [next(new_numbers)]), _select_original(members)
        for member in members:
            pair = member.content_id, original.content_id
            seconds = member.duration if member is original else overlaps.get(pair)
            if seconds is None and member.duration:
                overlap = find_overlap(*(read_frame_records(db, id_) for id_ in pair))
                seconds = overlap and round(overlap.seconds, 2)
            if seconds:
                seconds = min(seconds, member.duration or seconds, original.duration or seconds)
            yield member.content_id, number, original.content_id, seconds or None


def _select_original(members: list[_Member]) -> _Member:
    for measure, fraction in _ORIGINAL_CRITERIA:
        limit = fraction * max(map(measure, members))
        members = [member for member in members if measure(member) >= limit]
    return min(members, key=lambda m: (m.modified is None, m.modified, -m.size, m.path))

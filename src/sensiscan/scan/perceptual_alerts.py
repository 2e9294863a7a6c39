"""Matches the case's fingerprints against the PDQ and vPDQ hashes of a scan's alert lists."""

from collections.abc import Iterator

from sensiscan.case import fingerprints
from sensiscan.case.connection import begin_transaction
from sensiscan.case.records import PERCEPTUAL_ALERT_CONCEPT, PERCEPTUAL_ROLE, HashListMatch
from sensiscan.case.writer import CaseWriter
from sensiscan.hashlists import HashList, ListRole
from sensiscan.scan.scheduler import ScanHit
from sensiscan.similarity.frames import decode_frames
from sensiscan.similarity.list_index import ListIndex


def record_perceptual_matches(writer: CaseWriter, hash_list: HashList) -> Iterator[ScanHit]:
    """Record the matches with the list's alerts, and yield those that are new."""
    db = writer.db
    entries = [
        e for e in hash_list.perceptual_entries if hash_list.roles[e.label] is ListRole.ALERT
    ]
    if not entries:
        return
    index, found = ListIndex([(entry.hashes, entry.times) for entry in entries]), []
    for rows in fingerprints.iter_frame_batches(db):
        matches = index.find_matches(
            [(decode_frames(blob), is_video) for _, blob, is_video in rows]
        )
        for (content_id, _, is_video), match in zip(rows, matches, strict=True):
            if match:
                category, status = entries[match.entry_index].label
                time = round(match.time, 2) if is_video else None
                fields = PERCEPTUAL_ROLE, hash_list.name, category or status, match.distance, time
                found.append((content_id, HashListMatch(*fields)))
    with begin_transaction(db):
        hits = [
            ScanHit(path, PERCEPTUAL_ALERT_CONCEPT, match.score, provisional=False)
            for content_id, match in found
            for path in fingerprints.add_match(db, content_id, match, writer.run_id)
        ]
    yield from hits

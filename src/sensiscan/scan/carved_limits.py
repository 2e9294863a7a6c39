"""Applies the limits on expansion to all the containers that are carved from one host file.

Each is listed by a task of its own, so without a common budget their nesting could multiply it.
"""

from collections import Counter

from sensiscan.case.records import FileState
from sensiscan.case.writer import CaseWriter, StoredFile
from sensiscan.evidence.containers import listing
from sensiscan.reasons import ReasonCode
from sensiscan.types import Status

_EXCEEDED = "over the limit on the members of the containers that are embedded in one file"


class CarvedContainerLimits:
    def __init__(self, writer: CaseWriter) -> None:
        self._writer = writer
        self._member_counts: Counter[int] = Counter()
        self._member_bytes: Counter[int] = Counter()

    def charge_member(self, container: StoredFile, size_bytes: int) -> None:
        if host_id := container.container_id:
            self._member_counts[host_id] += 1
            self._member_bytes[host_id] += size_bytes

    def check_container(self, container: StoredFile) -> FileState | None:
        """Return the state of `container` if it must not be listed."""
        if not (host_id := container.container_id):
            return None
        host_bytes = self._writer.get_file(host_id).size or 0
        max_count = listing.BASE_MEMBER_COUNT + host_bytes // listing.MIN_HOST_BYTES_PER_MEMBER
        max_bytes = listing.BASE_EXPANSION_BYTES + host_bytes * listing.MAX_EXPANSION_RATIO
        if self._member_counts[host_id] < max_count and self._member_bytes[host_id] < max_bytes:
            return None
        return FileState(Status.SKIPPED, ReasonCode.LIMIT_EXCEEDED.describe(_EXCEEDED))

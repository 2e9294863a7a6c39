"""The types that all hash list formats share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from sensiscan.errors import UsageError

ALGORITHMS = {32: "sha256", 20: "sha1", 16: "md5"}
"""Algorithm names by digest length in bytes, strongest first."""
MAX_QUOTED_CHARACTERS = 80

EntryLabel = tuple[str | None, str | None]
"""An entry's category and status, verbatim."""
NO_LABEL: EntryLabel = (None, None)
ListedDigest = tuple[bytes, EntryLabel]


class HashListError(UsageError):
    """A hash list is invalid, so none of it is used."""


class ListRole(StrEnum):
    """What a match means, in order of precedence."""

    ALERT = "alert"
    IGNORE = "ignore"
    KNOWN = "known"


class HashListHit(NamedTuple):
    role: ListRole
    category: str | None
    """Verbatim from the list; its meaning differs between countries and tools."""


class PerceptualEntry(NamedTuple):
    hashes: bytes
    """One PDQ hash, or those of a video's frames."""
    times: Sequence[float] | None
    """For a video, the time of each frame."""
    label: EntryLabel


@dataclass(frozen=True, slots=True)
class HashList:
    name: str
    path: str
    entry_count: int | None
    """The number of distinct hashes; None, like `sha256`, for a database."""
    sha256: str | None
    roles: Mapping[EntryLabel, ListRole]
    find_labels: Callable[[bytes], Sequence[EntryLabel]]
    perceptual_entries: Sequence[PerceptualEntry] = ()

    def match(self, md5: str, sha1: str, sha256: str) -> HashListHit | None:
        """Return the role that takes precedence among all entries with any of these hashes."""
        digests = map(bytes.fromhex, (sha256, sha1, md5))
        if not (labels := [label for digest in digests for label in self.find_labels(digest)]):
            return None
        role = min((self.roles[label] for label in labels), key=[*ListRole].index)
        categories = dict.fromkeys(category or status for category, status in labels)
        return HashListHit(role, "|".join(filter(None, categories)) or None)


def parse_digest(text: str, algorithm: str | None) -> bytes:
    """Parse hexadecimal `text`. Raise ValueError unless it fits `algorithm` (None: any)."""
    try:
        digest = bytes.fromhex(text)
    except ValueError:
        digest = b""
    if (actual := ALGORITHMS.get(len(digest))) and algorithm in (actual, None):
        return digest
    expected = algorithm.upper() if algorithm else "MD5, SHA-1 or SHA-256"
    raise ValueError(f"{text[:MAX_QUOTED_CHARACTERS]!r} is not a valid {expected} hash")

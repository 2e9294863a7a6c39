"""The record types that a case stores and returns."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Generic, NamedTuple, TypeVar

from sensiscan.evidence.file_metadata import NO_METADATA, FileMetadata
from sensiscan.evidence.locator import Locator
from sensiscan.formatting import escape_invalid_utf8, format_span
from sensiscan.reasons import Reason, ReasonCode, join_reasons
from sensiscan.time_zones import format_file_time
from sensiscan.types import DecodingMode, ModelInfo, Segment, Status, Verdict, VideoMetadata

ALERT_CONCEPT = "hash_alert"
"""The concept under which a match with an alert list is reported."""
PERCEPTUAL_ALERT_CONCEPT = "perceptual_alert"
"""The concept under which a match with a PDQ or vPDQ list is reported."""
PERCEPTUAL_ROLE = "perceptual"
ALERT_CONCEPTS = {ALERT_CONCEPT: "alert", PERCEPTUAL_ALERT_CONCEPT: PERCEPTUAL_ROLE}
"""The role of the matches that each reports."""
PENDING_REASON = ReasonCode.PENDING.describe(
    "not examined yet: the scan was stopped, or is still running"
)

_STATUS_WITH_UNEXAMINED_DATA = {
    Status.COMPLETE: Status.PARTIAL,
    Status.NOT_VIDEO: Status.UNREADABLE,
}
_PDQ_BITS = 256
_CODE_BY_VALUE = {code.value: code for code in ReasonCode}

T = TypeVar("T")


class FileKind(StrEnum):
    VIDEO = "video"
    PICTURE = "picture"
    OTHER = "other"
    CONTAINER = "container"
    SPECIAL = "special"
    FOLDER = "folder"
    UNKNOWN = "unknown"


def format_exhibit_name(exhibit_id: int, label: str) -> str:
    """Return the value by which `--label` selects the exhibit."""
    return label or f"#{exhibit_id}"


def encode_locator(locator: Locator, path: str) -> str | None:
    """Return the `locator` column: None where it equals `path`, which keeps a case small."""
    if not locator.members and locator.host == path:
        return None
    return json.dumps([locator.host, *locator.members])


def decode_locator(locator_json: str | None, path: str) -> Locator:
    host, *members = [path] if locator_json is None else json.loads(locator_json)
    return Locator(host, tuple(members))


def encode_reason(reason: Reason | None) -> tuple[str | None, str | None]:
    """Return the values of a message column and its codes column."""
    return (escape_invalid_utf8(reason.message), " ".join(reason.codes)) if reason else (None, None)


def decode_reason(message: str | None, codes: str | None) -> Reason | None:
    return Reason(decode_reason_codes(codes or ""), message) if message else None


def decode_reason_codes(codes: str) -> tuple[ReasonCode, ...]:
    """Skip unknown codes, which a later version may add without changing the case format."""
    return tuple(_CODE_BY_VALUE[code] for code in codes.split() if code in _CODE_BY_VALUE)


class FileState(NamedTuple):
    status: Status
    reason: Reason | None = None
    retry: bool = False
    """Whether the next scan must retry the file."""

    def add_unexamined(self, reason: Reason) -> "FileState":
        """Return the state of this file if some of its bytes may be media that was not read."""
        status = _STATUS_WITH_UNEXAMINED_DATA.get(self.status, self.status)
        return FileState(status, join_reasons(self.reason, reason), self.retry)


class Finding(NamedTuple):
    """The combined result of one concept's models for one file."""

    verdict: Verdict
    score: float | None
    segments: Sequence[Segment] = ()
    labels: Mapping[str, float] = {}
    is_borderline: bool = False
    """It is `inconclusive` only because a score is between a model's two thresholds."""
    pages: Sequence[int] = ()
    """The flagged pages, from 1, of a picture that has several. A picture has no segments."""
    max_gap_seconds: float | None = None
    """The longest video that frame selection skipped for any of the models, if it is recorded."""


class HashListMatch(NamedTuple):
    role: str
    list: str
    category: str | None
    distance: int | None = None
    """For a perceptual match, how many of the hash's 256 bits differ."""
    time: float | None = None
    """For a perceptual match in a video, the time of the closest frame."""

    @property
    def score(self) -> float:
        return 1 - (self.distance or 0) / _PDQ_BITS

    def describe(self) -> str:
        parts = [self.list, *([f"category {self.category}"] if self.category else [])]
        if self.distance is not None:
            at_time = "" if self.time is None else f" at {self.time:.1f} s"
            parts.append(f"perceptual match, distance {self.distance}{at_time}")
        return ", ".join(parts)


class Outcome(StrEnum):
    """The outcome of an examiner's review of a file."""

    CONFIRMED = "confirmed"
    REJECTED = "rejected"
    UNDECIDED = "undecided"


class Span(NamedTuple):
    start: float
    end: float


class Decision(NamedTuple):
    """An examiner's decision on one concept in one file."""

    outcome: Outcome
    spans: Sequence[Span]
    """When the concept appears; empty if it was rejected, or confirmed without times."""
    examiner: str
    time: str


class SignedValue(NamedTuple, Generic[T]):
    value: T
    examiner: str
    time: str


class ReviewChange(NamedTuple):
    subject: str
    """`outcome`, `category` or `note`."""
    concept: str
    value: str | int | None
    """None withdraws the examiner's previous value."""
    spans: Sequence[Span]
    examiner: str
    time: str
    account: str | None
    """The user account that recorded it; None in format 1."""
    source: str | None
    """The file from which it was imported."""
    state: str
    """`current`, `conflicting`, `standing` (it agrees with the current one) or `replaced`."""

    def __str__(self) -> str:
        spans = "".join(f" {format_span(span)}" for span in self.spans)
        return f"{self.concept or self.subject}: {self.value}{spans} ({self.examiner}, {self.time})"


@dataclass(slots=True)
class Review:
    """Examiners' decisions on a content. They never change a score or a verdict."""

    decisions: dict[str, Decision] = field(default_factory=dict)
    category: SignedValue[int] | None = None
    note: SignedValue[str] | None = None
    conflicts: Sequence[ReviewChange] = ()
    """The standing decisions that disagree with those above."""
    version: int = 0
    """The audit id of the last change."""

    def __bool__(self) -> bool:
        return bool(self.decisions or self.category or self.note)


@dataclass(slots=True)
class FileRecord:
    id: int
    path: str
    locator: Locator
    label: str
    kind: FileKind
    size: int | None
    modified: float | None
    deleted: bool
    status: Status
    reason: str | None
    content_id: int | None
    md5: str | None
    sha1: str | None
    sha256: str | None
    duration: float | None
    analysed_seconds: float | None
    facts: VideoMetadata | None
    concepts: Mapping[str, Finding]
    matches: Sequence[HashListMatch]
    run_id: int
    replaced_run_id: int | None
    review: Review = field(default_factory=Review)
    reason_codes: Sequence[ReasonCode] = ()
    mode: DecodingMode | None = None
    """`exact` if every active model's result is; None if there is no result."""
    offset: int | None = None
    """Where a carved file starts in the file or volume that it was carved from."""
    exhibit_id: int = 0
    absent_run_id: int | None = None
    """The run that no longer found this content at `path`."""
    similar_group: int | None = None
    """Shared by identical files and altered copies; None if there is no other."""
    is_likely_original: bool = False
    overlap_seconds: float | None = None
    """The length of the footage that this video shares with its group's likely original."""
    metadata: FileMetadata = NO_METADATA
    """Here, `modified` and its times are UTC unless `time_zone` is "local" or "unknown"."""

    def format_time(self, timestamp: float | None) -> str | None:
        """Format `modified`, or the created or accessed time, in the file's zone."""
        return format_file_time(timestamp, self.metadata.time_zone)

    @property
    def exhibit_name(self) -> str:
        return format_exhibit_name(self.exhibit_id, self.label)

    @property
    def carved(self) -> bool:
        return self.offset is not None

    @property
    def outcome(self) -> Outcome:
        """Confirmed if any concept is; rejected only when no flag is left undecided."""
        decisions = self.review.decisions
        if not decisions:
            return Outcome.UNDECIDED
        if any(decision.outcome is Outcome.CONFIRMED for decision in decisions.values()):
            return Outcome.CONFIRMED
        flags = {c for c, finding in self.concepts.items() if finding.verdict is Verdict.FLAGGED}
        return Outcome.UNDECIDED if flags - decisions.keys() else Outcome.REJECTED

    @property
    def max_gap_seconds(self) -> float | None:
        gaps = (finding.max_gap_seconds for finding in self.concepts.values())
        return max((gap for gap in gaps if gap is not None), default=None)

    @property
    def verdict(self) -> Verdict | None:
        """The most severe verdict of any concept; None for a file that no model applies to."""
        verdicts = {finding.verdict for finding in self.concepts.values()}
        for verdict in (Verdict.FLAGGED, Verdict.INCONCLUSIVE, Verdict.NOT_FLAGGED):
            if verdict in verdicts:
                return verdict
        return None


@dataclass(frozen=True, slots=True)
class CaseModel:
    id: int
    info: ModelInfo
    superseded: bool
    """A later scan used another model of this name. Its flags remain; no file needs its score."""


@dataclass(frozen=True, slots=True)
class ScanRun:
    id: int
    started: str
    finished: str | None
    outcome: str | None
    examiner: str | None
    settings: Mapping[str, Any]
    versions: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class EvidenceRoot:
    path: str
    label: str
    walked: bool
    """Whether its latest scan listed every file."""
    location: str
    """Where it is now. The paths of its files stay under `path`."""
    exhibit_id: int
    id: int
    run_id: int

    @property
    def exhibit_name(self) -> str:
        return format_exhibit_name(self.exhibit_id, self.label)


@dataclass(frozen=True, slots=True)
class Exhibit:
    id: int
    label: str
    roots: Sequence[EvidenceRoot]
    """The outermost scanned paths."""

    @property
    def name(self) -> str:
        return format_exhibit_name(self.id, self.label)


@dataclass(frozen=True, slots=True)
class Filter:
    """Which files to read, and how to compute their verdicts. The default is every file."""

    concept: str | None = None
    """Compute verdicts for this concept only."""
    verdict: Verdict | None = None
    statuses: Sequence[Status] = ()
    kinds: Sequence[FileKind] = ()
    min_score: float | None = None
    threshold: float | None = None
    """Overrides the models' thresholds."""
    videos_only: bool = False
    """Keep only videos and the pictures that have a verdict, and matches with an alert list."""
    outcome: Outcome | None = None
    hashed_only: bool = False
    label: str | None = None
    """Only the exhibit with this name."""
    conflicts_only: bool = False
    """Only files on which examiners disagree."""


@dataclass(frozen=True, slots=True)
class CaseSummary:
    statuses: Mapping[Status, int]
    verdicts: Mapping[str, Mapping[Verdict, int]]
    """The number of files with each verdict, by concept."""
    outcomes: Mapping[str, Mapping[Outcome, int]]
    """The number of confirmed and of rejected files, for each concept that has any."""
    pictures: int
    """The number of pictures that no model has examined, without the icons."""
    other_files: int
    waiting: int
    """The number of files that were found but not examined yet; they count as skipped."""
    unsearched_files: int
    """The number of files that were not searched for embedded media, as after `triage`."""
    unopened_containers: int
    unlisted_folders: int
    video_seconds: float
    """The total duration of the distinct analysed videos."""
    label: str | None = None
    """The exhibit that was counted; None for the whole case."""
    examined_pictures: int = 0
    icons: int = 0

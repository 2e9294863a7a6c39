"""Why a file was not examined in full: stable codes for programs, and messages for people."""

from dataclasses import dataclass
from enum import StrEnum, auto


class ReasonCode(StrEnum):
    """Cases store these values, so none may be renamed. docs/case.md lists them."""

    # Scan
    PENDING = auto()
    READ_ERROR = auto()
    WORKER_FAILED = auto()
    INTERNAL_ERROR = auto()
    TRIAGE_ONLY = auto()
    MODEL_NOT_RUN = auto()
    BORDERLINE_SCORE = auto()

    # Directories, archives and disk images
    LINK = auto()
    SPECIAL_FILE = auto()
    DIRECTORY_UNLISTED = auto()
    CONTAINER_OPENED = auto()
    LATER_SEGMENT = auto()
    SEGMENT_MISSING = auto()
    UNSUPPORTED_CONTAINER = auto()
    UNRECOGNISED_CONTAINER = auto()
    MISSING_EXTRA = auto()
    UNKNOWN_VOLUME = auto()
    BLANK_VOLUME = auto()
    UNPARTITIONED_SPACE = auto()
    CHECKSUM_MISMATCH = auto()
    FILE_CHANGED = auto()
    DELETED_OVERWRITTEN = auto()
    DELETED_UNCERTAIN = auto()

    # Searching and carving
    NOT_SEARCHED = auto()
    NOT_CARVED = auto()
    SEARCHED = auto()
    MEDIA_REMNANT = auto()

    # Any container or video
    TRUNCATED = auto()
    CORRUPT_CONTAINER = auto()
    ENCRYPTED = auto()
    LIMIT_EXCEEDED = auto()
    UNEXAMINED_DATA = auto()

    # Video
    EMPTY_FILE = auto()
    PLAYLIST = auto()
    UNKNOWN_FORMAT = auto()
    INDEX_MISSING = auto()
    INDEX_UNUSABLE = auto()
    UNSUPPORTED_CODEC = auto()
    NO_VIDEO_TRACK = auto()
    NO_FRAMES = auto()
    CORRUPT_FRAMES = auto()
    TRACK_NOT_ANALYSED = auto()
    STILL_PICTURE = auto()
    AUDIO_ONLY = auto()
    VIDEO_IN_PICTURE = auto()
    EDIT_LIST_IGNORED = auto()
    HARDWARE_DECODED = auto()
    TEXT_FILE = auto()
    ZEROED_HEADER = auto()
    APPENDED_VIDEO = auto()
    DECODING_STOPPED = auto()
    FRAMES_UNACCOUNTED = auto()
    TIMESTAMPS_REBUILT = auto()
    REPAIRED = auto()
    INITIALISATION_SEGMENT = auto()

    # Pictures
    ICON = auto()
    UNDECODABLE_PICTURE = auto()

    def describe(self, message: str) -> "Reason":
        return Reason((self,), message)


@dataclass(frozen=True, slots=True)
class Reason:
    codes: tuple[ReasonCode, ...]
    message: str

    def __str__(self) -> str:
        return self.message


def join_reasons(*reasons: Reason | None) -> Reason | None:
    """Combine the reasons in order, skipping None."""
    present = [reason for reason in reasons if reason]
    if not present:
        return None
    codes = dict.fromkeys(code for reason in present for code in reason.codes)
    return Reason(tuple(codes), "; ".join(reason.message for reason in present))

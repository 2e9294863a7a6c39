"""For the migration to format 2: derives reason codes from the messages that format 1 stored."""

import re

from sensiscan.reasons import ReasonCode

# Each pattern matches at the start of a message, or after the "; " that joins two messages.
# They describe released cases, so they do not change when a message does.
_PATTERN_BY_CODE = {
    ReasonCode.PENDING: "not examined yet",
    ReasonCode.READ_ERROR: "(the source )?could not be read(?!: it changed during)",
    ReasonCode.WORKER_FAILED: "the worker ",
    ReasonCode.INTERNAL_ERROR: "unexpected error",
    ReasonCode.TRIAGE_ONLY: "only the quick pass",
    ReasonCode.MODEL_NOT_RUN: "not every model has seen it",
    ReasonCode.LINK: "a link, not followed|another name for ",
    ReasonCode.SPECIAL_FILE: "a (device|pipe|socket|device or pipe), not opened",
    ReasonCode.DIRECTORY_UNLISTED: "(the|its top) folder could not be listed",
    ReasonCode.CONTAINER_OPENED: "an image or archive;",
    ReasonCode.LATER_SEGMENT: "read as part of ",
    ReasonCode.SEGMENT_MISSING: "a later segment|the E01 image is incomplete|named like a segment",
    ReasonCode.UNSUPPORTED_CONTAINER: "[^;]*, which sensiscan cannot open|Linux swap space",
    ReasonCode.UNRECOGNISED_CONTAINER: r"named \S+, but its content|whole sectors of random",
    ReasonCode.MISSING_EXTRA: "a disk image; to read it",
    ReasonCode.UNKNOWN_VOLUME: "no known file system",
    ReasonCode.BLANK_VOLUME: "a volume that holds only zeros",
    ReasonCode.UNPARTITIONED_SPACE: "space outside the partitions",
    ReasonCode.CHECKSUM_MISMATCH: "its bytes do not match|the E01 image fails its checksum",
    ReasonCode.FILE_CHANGED: r"the \w+ has changed since|could not be read: it changed during",
    ReasonCode.DELETED_OVERWRITTEN: "deleted, and (a live file|its content is overwritten)",
    ReasonCode.DELETED_UNCERTAIN: "deleted, and (another deleted file|clusters in its path)",
    ReasonCode.TRUNCATED: "cut short after|the data ends early",
    ReasonCode.CORRUPT_CONTAINER: (
        r"the (container|compressed data|file system|zip|E01 image) is damaged|a damaged \w+"
        "|part of the container|a file system that is damaged|a disk image whose partition"
        "|files may be missing|the file system does not record"
    ),
    ReasonCode.ENCRYPTED: "encrypted[ :]|the video is encrypted|it uses ext4 encryption",
    ReasonCode.LIMIT_EXCEEDED: (
        r"over the limit|\d+ video tracks;|frames of \d+x\d+ pass|too large to read|no room to"
    ),
    ReasonCode.UNEXAMINED_DATA: (
        r"the data after byte|[\d,]+ bytes (before the start|are in use)"
        r"|only the disc's ISO|[\d,]+ of its members"
    ),
    ReasonCode.EMPTY_FILE: "the file is empty",
    ReasonCode.PLAYLIST: "a playlist",
    ReasonCode.UNKNOWN_FORMAT: "the format is unknown",
    ReasonCode.ZEROED_HEADER: "the file begins with zeros",
    ReasonCode.TEXT_FILE: "text with a video's name",
    ReasonCode.APPENDED_VIDEO: "more video follows",
    ReasonCode.DECODING_STOPPED: "decoding was stopped",
    ReasonCode.INDEX_MISSING: r"the MP4 index \(moov box\) is missing",
    ReasonCode.INDEX_UNUSABLE: "the MP4 index",
    ReasonCode.UNSUPPORTED_CODEC: "there is no decoder|animated WebP",
    ReasonCode.NO_VIDEO_TRACK: "no video track",
    ReasonCode.NO_FRAMES: "no frame (could be|was) decoded",
    ReasonCode.CORRUPT_FRAMES: "damaged or missing frames",
    ReasonCode.TRACK_NOT_ANALYSED: "one of its video tracks|a video track that begins midway",
    ReasonCode.STILL_PICTURE: "a still picture",
    ReasonCode.AUDIO_ONLY: "sound only",
    ReasonCode.VIDEO_IN_PICTURE: "a video inside a picture|a picture with a video inside",
    ReasonCode.EDIT_LIST_IGNORED: "includes video that an edit list hides",
    ReasonCode.HARDWARE_DECODED: "decoded on a device",
}
_ALTERNATIVES = "|".join(f"(?P<{code}>{pattern})" for code, pattern in _PATTERN_BY_CODE.items())
_MESSAGE_START = re.compile(f"(?:^|(?<=; ))(?:{_ALTERNATIVES})")


def derive_reason_codes(message: str) -> str:
    """Return the message's codes in order, separated by spaces."""
    codes = (str(match.lastgroup) for match in _MESSAGE_START.finditer(str(message)))
    return " ".join(dict.fromkeys(codes))

"""Exports PDQ hashes of pictures and vPDQ hashes of videos, as Meta's tools write them."""

import json
from dataclasses import replace
from pathlib import Path

from sensiscan.case.fingerprints import read_frames
from sensiscan.case.records import Outcome
from sensiscan.exports.options import ExportOptions, ExportResult
from sensiscan.exports.selection import FileSelection
from sensiscan.formatting import pluralize
from sensiscan.kernels.pdq import MIN_QUALITY
from sensiscan.similarity.frames import FrameRecords, decode_frames, find_second_starts


def export_perceptual_list(
    selection: FileSelection, options: ExportOptions, path: Path, *, videos: bool
) -> ExportResult:
    """Write a line for each confirmed content, unless the conditions ask for other files."""
    which = replace(selection.which, hashed_only=True)
    if not (selection.is_explicit or which.outcome):
        which = replace(which, outcome=Outcome.CONFIRMED)
    files = {file.content_id: file for file in selection.iter_files(which)}
    line_count = other_count = unconfirmed_count = 0
    with path.open("x", encoding="utf-8", newline="") as stream:
        for content_id, file in files.items():
            blob, is_video = read_frames(selection.case.db, content_id) or (b"", videos)
            frames = decode_frames(blob)
            other_count += is_video != videos
            if is_video == videos and (frames["quality"] >= MIN_QUALITY).any():
                stream.write(_format_video(frames) if videos else _format_picture(frames))
                line_count += 1
                unconfirmed_count += file.outcome is not Outcome.CONFIRMED
    result = ExportResult(line_count, "record")
    noun, other_format = ("picture", "pdq") if videos else ("video", "vpdq")
    for count, text in (
        (
            other_count,
            f"Not in this list: {pluralize(other_count, noun)}; use --format {other_format}.",
        ),
        (
            (unhashed_count := len(files) - other_count - line_count),
            f"Not in this list: {pluralize(unhashed_count, 'file')} without a fingerprint, "
            "or with too little detail for PDQ.",
        ),
        (
            unconfirmed_count,
            f"The list has {pluralize(unconfirmed_count, 'file')} that no examiner confirmed.",
        ),
        (not files, "The list is empty: by default it has only files that an examiner confirmed."),
    ):
        if count:
            result.warnings.append(text)
    return result


def _format_picture(frames: FrameRecords) -> str:
    return f"{frames['pdq'][0].tobytes().hex()},{frames['quality'][0]}\n"


def _format_video(frames: FrameRecords) -> str:
    items = [
        f"{frame['pdq'].tobytes().hex()},{frame['quality']},{frame['time']:.3f}"
        for frame in frames[find_second_starts(frames)]
    ]
    return f"{json.dumps(items)}\n"

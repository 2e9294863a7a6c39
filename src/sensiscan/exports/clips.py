"""Exports the seconds that examiners confirmed as clips, with a manifest of their provenance."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sensiscan import __version__
from sensiscan.atomic_write import flush_to_disk
from sensiscan.case.audit import get_timestamp
from sensiscan.case.categories import read_category_names
from sensiscan.case.records import Decision, FileRecord, Outcome, Span
from sensiscan.errors import SensiscanError, UsageError
from sensiscan.exports import copies
from sensiscan.exports.csv_tables import (
    REVIEW_COLUMNS,
    build_review_cells,
    escape_cell,
    write_csv_file,
)
from sensiscan.exports.options import ExportOptions, ExportResult, WriteExport
from sensiscan.exports.originals import (
    OriginalFile,
    OriginalResolver,
    OriginalUnavailableError,
    compute_sha256,
    open_original_video,
)
from sensiscan.exports.selection import FileSelection, group_by_content
from sensiscan.exports.worker_tasks import run_original_tasks
from sensiscan.workers.heartbeat import send_heartbeat

_COLUMNS = (
    *("clip", "clip_sha256", "re_encoded", "encoding", "frame_count", "first_frame", "last_frame"),
    *("not_exported_because", "concept", "start", "end", "track", "decided_by", "decided_at"),
    *("exhibit", "path", "size", "md5", "sha1", "sha256", "status", "reason", "offset"),
    *REVIEW_COLUMNS,
    *("case", "exported_by", "exported_at", "software"),
)


class ClipKey(NamedTuple):
    span: Span | None
    """None copies the whole file."""
    track: int


class WrittenClip(NamedTuple):
    """The manifest's first columns."""

    name: str | None = None
    sha256: str | None = None
    re_encoded: str | None = None
    encoding: str | None = None
    frame_count: int | None = None
    first_frame: float | None = None
    last_frame: float | None = None
    error: str | None = None


def prepare_clips(selection: FileSelection, options: ExportOptions) -> WriteExport:
    if selection.which.outcome not in (None, Outcome.CONFIRMED):
        raise UsageError(f"clips are of confirmed spans, not --decision {selection.which.outcome}")
    case = selection.case
    files = selection.iter_files(replace(selection.which, outcome=Outcome.CONFIRMED))
    if not (groups := group_by_content(files)):
        raise UsageError("no examiner has confirmed a selected file, so there are no clips")
    resolver = OriginalResolver(case, options.moved, selection.which.label)
    originals = [resolver.resolve(group[0]) for group in groups]
    details, category_names = case.details(), read_category_names(case.db)
    case_name = escape_cell(details.get("case_number", details["id"]))
    provenance = case_name, escape_cell(options.author), get_timestamp(), f"sensiscan {__version__}"

    def write_clips(directory: Path) -> ExportResult:
        directory.mkdir(mode=0o700)
        plans = [_plan_clips(directory, number, g[0]) for number, g in enumerate(groups, 1)]
        tasks = list(zip(originals, plans, strict=True))
        results = run_original_tasks(create_clips, tasks, options.limits, options.on_progress)
        rows, failures, checksums = [], [], {}
        for group, plan, result in zip(groups, plans, results, strict=True):
            is_failure = isinstance(result, OriginalUnavailableError)
            clips = result if isinstance(result, dict) else {}
            for key, path in plan.items():
                if is_failure:
                    clips[key] = WrittenClip(error=str(result))
                if error := clips[key].error:
                    path.unlink(missing_ok=True)
                    failures.append(f"{group[0].path}: {error}")
                else:
                    checksums[path.name] = clips[key].sha256
            rows += [row for file in group for row in _iter_rows(file, clips, category_names)]
        if not checksums:
            raise SensiscanError(f"no clip could be made; {failures[0]}")
        manifest, checksum_path = directory / copies.MANIFEST_NAME, directory / "SHA256SUMS"
        write_csv_file(manifest, options.separator, _COLUMNS, ([*r, *provenance] for r in rows))
        checksum_path.write_text(
            "".join(f"{h}  {name}\n" for name, h in checksums.items()), "utf-8"
        )
        for path in (manifest, checksum_path):
            flush_to_disk(path)
        warnings = copies.build_failure_warnings("Not exported", list(dict.fromkeys(failures)))
        return ExportResult(len(checksums), "clip", warnings, complete=not failures)

    return write_clips


def create_clips(
    original: OriginalFile, plan: Mapping[ClipKey, Path]
) -> dict[ClipKey, WrittenClip]:
    """In a worker, write the clips of one content, whose hash is checked first."""
    # Imported here, so that only workers load the decoder.
    from sensiscan.media.clip_writer import read_audio_intervals, write_clip

    clips = {}
    if path := plan.get(ClipKey(None, 0)):
        copies.copy_original(original, (path, None))
        clips[ClipKey(None, 0)] = WrittenClip(path.name, original.sha256, "false", "exact copy")
    if not (spans := list(dict.fromkeys(key.span for key in plan if key.span))):
        return clips
    with copies.report_full_disk("clips"), open_original_video(original, send_heartbeat) as source:
        audio = read_audio_intervals(source, spans, send_heartbeat)
        for key, path in plan.items():
            if not key.span:
                continue
            info = write_clip(
                source, path, key.span, key.track, audio.get(key.span), send_heartbeat
            )
            if info is None:
                clips[key] = WrittenClip(error="no frame of the span could be decoded")
                continue
            flush_to_disk(path)
            with path.open("rb") as clip:
                sha256 = compute_sha256(clip, send_heartbeat)
            with suppress(OSError):  # FAT stores no modes.
                path.chmod(0o400)
            times = round(info.first_frame_time, 3), round(info.last_frame_time, 3)
            clips[key] = WrittenClip(
                path.name, sha256, "true", info.encoding, info.frame_count, *times
            )
    return clips


def _iter_confirmations(file: FileRecord) -> Iterator[tuple[str, Decision, ClipKey]]:
    """A span gives a clip of each video track, because a decision does not name one."""
    track_count = max(1, file.facts.tracks if file.facts else 1)
    for concept, decision in file.review.decisions.items():
        if decision.outcome is Outcome.CONFIRMED:
            keys = [ClipKey(span, track) for span in decision.spans for track in range(track_count)]
            yield from ((concept, decision, key) for key in keys or [ClipKey(None, 0)])


def _plan_clips(directory: Path, number: int, file: FileRecord) -> dict[ClipKey, Path]:
    name, plan = Path(copies.build_copy_name(number, file)), {}
    keys = dict.fromkeys(key for *_, key in _iter_confirmations(file))
    for clip_number, key in enumerate(keys, 1):
        times = key.span and f"{key.span.start:.1f}s-{key.span.end:.1f}s"
        plan[key] = directory / (f"{name.stem}_clip{clip_number}_{times}.mp4" if times else name)
    return plan


def _iter_rows(
    file: FileRecord, clips: Mapping[ClipKey, WrittenClip], category_names: Mapping[int, str]
) -> Iterator[Sequence[object]]:
    for concept, decision, key in _iter_confirmations(file):
        *clip_cells, error = clips[key]
        yield (
            *(*clip_cells, escape_cell(error), escape_cell(concept)),
            *((*key.span, key.track + 1) if key.span else (None, None, None)),
            *(escape_cell(decision.examiner), decision.time),
            *(escape_cell(file.exhibit_name), escape_cell(file.path), file.size),
            *(escape_cell(file.md5), escape_cell(file.sha1), file.sha256),
            *(file.status, escape_cell(file.reason), file.offset),
            *build_review_cells(file.review, category_names),
        )

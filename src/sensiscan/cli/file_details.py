"""Prints everything that a case records about one file."""

import math
from collections.abc import Iterator

from sensiscan import (
    Case,
    FileKind,
    FileRecord,
    Timeline,
    Verdict,
    describe_metadata,
    downsample_scores,
)
from sensiscan.cli.console import print_columns, print_line
from sensiscan.formatting import escape_invalid_utf8, format_duration, format_span, pluralize

_SPARKLINE_BARS = "▁▂▃▄▅▆▇█"
_MAX_SPARKLINE_WIDTH = 60


def print_file_details(case: Case, file: FileRecord, threshold: float | None) -> None:
    print_columns([[name, value] for name, value in _iter_metadata(case, file) if value])
    _print_findings(case, file, threshold)
    _print_review_history(case, file)


def _iter_metadata(case: Case, file: FileRecord) -> Iterator[tuple[str, str | None]]:
    yield "Path", file.path + (" (deleted)" if file.deleted else "")
    yield "Exhibit", file.exhibit_name
    if not file.path.startswith(host := escape_invalid_utf8(file.locator.host)):
        yield "Now in", host
    if file.absent_run_id:
        yield "Absent", f"run {file.absent_run_id} no longer found this content at this path"
    yield "Status", f"{file.status}: {file.reason}" if file.reason else file.status
    yield "Size", None if file.size is None else f"{file.size:,} bytes"
    yield from describe_metadata(file)
    yield from (("MD5", file.md5), ("SHA-1", file.sha1), ("SHA-256", file.sha256))
    yield "Duration", None if file.duration is None else f"{file.duration:.2f} s"
    yield "Decoding", file.mode
    yield "Longest gap", f"{file.max_gap_seconds:.2f} s" if file.max_gap_seconds else None
    if file.analysed_seconds is not None and file.kind is not FileKind.PICTURE:
        yield "Analysed", f"{file.analysed_seconds:.2f} s"
    if video := file.facts:
        size = f"{video.width}x{video.height}"
        if file.kind is FileKind.PICTURE:
            yield "Picture", f"{video.container} {size}, {pluralize(video.tracks, 'page')}"
        else:
            yield "Video", f"{video.codec} {size} in {video.container}"
        yield from (("Tag", f"{name}: {value}") for name, value in video.tags.items())
    for match in file.matches:
        yield f"{match.role.capitalize()} list", match.describe()
    if file.similar_group:
        role = "the likely original" if file.is_likely_original else "a copy"
        if file.overlap_seconds and not file.is_likely_original:
            role += f" that shares {file.overlap_seconds:.1f} s with the likely original"
        yield "Similar group", f"{file.similar_group}: {role}; `sensiscan similar` lists the others"
    yield from (
        ("Copy", f"{copy.path} (exhibit {copy.exhibit_name})") for copy in case.copies(file)
    )
    for previous in case.history(file):
        verdicts = (f"{name} {finding.verdict}" for name, finding in previous.concepts.items())
        fields = filter(None, [previous.status, *verdicts, previous.sha256])
        yield f"Until run {previous.absent_run_id or previous.replaced_run_id}", ", ".join(fields)


def _print_findings(case: Case, file: FileRecord, threshold: float | None) -> None:
    timelines = {model.id: timeline for model, timeline in case.timelines(file)}
    for concept, finding in file.concepts.items():
        print_line()
        style = "bold red" if finding.verdict is Verdict.FLAGGED else "bold"
        print_line(f"{concept}: {finding.verdict}, {_format_score(finding.score)}", style)
        for model in case.concepts.get(concept, ()):
            if timeline := timelines.get(model.id):
                score = _format_score(timeline.score)
                cutoff = model.info.threshold if threshold is None else threshold
                lower = model.info.lower_threshold
                suffix = f", inconclusive from {lower:.3g}" if lower and lower < cutoff else ""
                print_line(f"  model {model.info.name}: {score}, threshold {cutoff:.3g}{suffix}")
                if file.kind is not FileKind.PICTURE:
                    print_line(f"  {_render_sparkline(timeline)}")
            elif not model.superseded:
                print_line(f"  model {model.info.name} has not analysed this file")
        if finding.pages:
            print_line(f"  flagged pages: {', '.join(map(str, finding.pages))}")
        for segment in finding.segments:
            print_line(f"  {format_span(segment)}  {segment.score:.2f}")
        for name, class_score in sorted(finding.labels.items(), key=lambda item: -item[1]):
            print_line(f"  class {name}  {class_score:.2f}")


def _print_review_history(case: Case, file: FileRecord) -> None:
    if changes := case.read_review_history(file):
        print_line()
        print_line(f"Examiners: {file.outcome}", "bold")
    for change in changes:
        is_marked = change.value is not None and change.state in ("conflicting", "replaced")
        author = f"{change.examiner} ({change.state})" if is_marked else change.examiner
        value = "cleared" if change.value is None else change.value
        spans = "".join(f"  {start:.2f}-{end:.2f} s" for start, end in change.spans)
        print_line(f"  {change.time}  {author}  {change.concept or change.subject}: {value}{spans}")
        if change.account:
            source = f", imported from {change.source}" if change.source else ""
            print_line(f"    account {change.account}{source}", "dim")


def _format_score(score: float | None) -> str:
    return "no score" if score is None else f"score {score:.2f}"


def _render_sparkline(timeline: Timeline) -> str:
    """Draw the highest score in each bin as a bar, and an unscored bin as a dot."""
    _, peaks = downsample_scores(timeline.seconds, _MAX_SPARKLINE_WIDTH)
    max_index = len(_SPARKLINE_BARS) - 1
    bars = "".join(
        "·" if math.isnan(peak) else _SPARKLINE_BARS[round(peak * max_index)]
        for peak in peaks.tolist()
    )
    return f"0:00 {bars} {format_duration(len(timeline.seconds))}"

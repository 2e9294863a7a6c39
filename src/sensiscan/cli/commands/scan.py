import atexit
import gc
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import sensiscan
from sensiscan.cli.console import print_stderr
from sensiscan.cli.options import JobsOption, PasswordFileOption, define_flag, define_option
from sensiscan.cli.progress import ProgressDisplay, open_progress_display
from sensiscan.formatting import format_duration, pluralize

if TYPE_CHECKING:
    from sensiscan import ScanHit, ScanProgress

_DEFAULT_LIMITS, _DEFAULT_HARDWARE = sensiscan.Limits(), sensiscan.Hardware()


def scan_evidence(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH", help="Directories, files, disk images or archives."),
    ],
    case_path: Annotated[
        Path, define_option("CASE.db", "The case to create or resume.", "--case")
    ] = Path("case.db"),
    model: Annotated[
        list[str] | None,
        define_option("NAME_OR_PATH", "A model to run. Repeatable.", default="nudity, violence"),
    ] = None,
    find: Annotated[
        list[str] | None, define_option("TEXT", "Also flag this English description. Repeatable.")
    ] = None,
    triage: Annotated[bool, define_flag("--triage", "Stop after the triage pass.")] = False,
    one_pass: Annotated[
        bool, define_flag("--one-pass", "Skip the triage pass, to read less from a slow drive.")
    ] = False,
    no_carve: Annotated[
        bool, define_flag("--no-carve", "Do not carve free space or unrecognised volumes.")
    ] = False,
    no_pictures: Annotated[
        bool, define_flag("--no-pictures", "Analyse only videos; just hash and count pictures.")
    ] = False,
    exact: Annotated[
        bool, define_flag("--exact", "Decode every frame, without approximation. Slower.")
    ] = False,
    known: Annotated[
        list[Path] | None, define_option("FILE", "Hashes of harmless files to skip. Repeatable.")
    ] = None,
    alert: Annotated[
        list[Path] | None, define_option("FILE", "Hashes to flag regardless of score. Repeatable.")
    ] = None,
    hash_set: Annotated[
        list[Path] | None,
        define_option("FILE", "Hashes whose categories mix harmless files and alerts. Repeatable."),
    ] = None,
    categories: Annotated[
        list[str] | None,
        define_option(
            "[FILE:]MAP", "What categories mean, such as 0=known,1-3=alert,4=ignore. Repeatable."
        ),
    ] = None,
    case_number: Annotated[str | None, define_option("TEXT", "Your case reference.")] = None,
    examiner: Annotated[str | None, define_option("NAME", "The examiner's name.")] = None,
    label: Annotated[str | None, define_option("TEXT", "The exhibit that the paths are.")] = None,
    same_exhibit: Annotated[
        bool | None,
        define_flag("--same-exhibit/--new-exhibit", "Overrule the comparison with the case."),
    ] = None,
    password_file: PasswordFileOption = None,
    timezone: Annotated[
        str | None, define_option("ZONE", "The zone of FAT and zip times, such as Europe/Lisbon.")
    ] = None,
    jobs: JobsOption = None,
    stall_seconds: Annotated[
        float, define_option("N", "Replace a worker that makes no progress for N seconds.")
    ] = _DEFAULT_LIMITS.stall_seconds,
    memory_mb: Annotated[
        int, define_option("N", "Replace a worker that uses more than N MB.")
    ] = _DEFAULT_LIMITS.memory_mb,
    hwaccel: Annotated[
        str | None, define_option("KIND", "The hardware decoder to use, such as cuda.")
    ] = None,
    device: Annotated[
        str, define_option("cpu|cuda", "The device that runs neural networks.")
    ] = _DEFAULT_HARDWARE.device,
    cluster: Annotated[
        str | None, define_option("ADDRESS", "Analyse on the workers of this Dask scheduler.")
    ] = None,
    allow_unencrypted_cluster: Annotated[
        bool, define_flag("--allow-unencrypted-cluster", "Use a remote cluster without TLS.")
    ] = False,
    log_file: Annotated[
        Path | None, define_option("FILE", "Append tracebacks and retries to this log.")
    ] = None,
) -> None:
    """Find and analyse every video and picture under the paths.

    Run the same command again to resume after an interruption, or to scan only what is new.
    """
    # This process does no linear algebra, and starting OpenBLAS's threads costs CPU time.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Skip the garbage collection at interpreter exit, which takes up to 0.2 s.
    atexit.register(gc.freeze)
    try:
        with open_progress_display() as display:
            reporter = _ScanReporter(display, "Single pass" if one_pass else "Triage pass")
            summary = sensiscan.run_scan(
                paths,
                case_path,
                models=model or (),
                find=find or (),
                triage=triage,
                one_pass=one_pass,
                exact=exact,
                carve=not no_carve,
                pictures=not no_pictures,
                known=known or (),
                alert=alert or (),
                hash_set=hash_set or (),
                categories=categories or (),
                case_number=case_number,
                examiner=examiner,
                label=label,
                timezone=timezone,
                same_exhibit=same_exhibit,
                limits=sensiscan.Limits(jobs, stall_seconds, memory_mb),
                hardware=sensiscan.Hardware(hwaccel, device),
                cluster=cluster,
                allow_unencrypted_cluster=allow_unencrypted_cluster,
                log_file=log_file,
                password_file=password_file,
                on_progress=reporter.report_progress,
                on_hit=reporter.report_hit,
                on_notice=lambda notice: display.print_message(notice[0].upper() + notice[1:]),
            )
    except KeyboardInterrupt:
        print_stderr("Interrupted. Run the same command to resume.")
        raise
    from sensiscan.cli.case_overview import print_scan_results

    with sensiscan.open_case(case_path) as case:
        print_scan_results(case, summary)


class _ScanReporter:
    def __init__(self, display: ProgressDisplay, initial_label: str) -> None:
        self._display, self._initial_label = display, initial_label
        self._start_time = time.monotonic()
        self._first_full_pass_sample: tuple[float, float] | None = None

    def report_progress(self, progress: "ScanProgress") -> None:
        if 0 < progress.search_bytes_done < progress.search_bytes:
            done, total = progress.search_bytes_done, progress.search_bytes
            self._display.update("Search", done, total, f"{done / 1e6:,.0f} MB of other data")
        if progress.pictures_done:
            done, total = progress.pictures_done, progress.pictures
            self._display.update("Pictures", done, total, f"{done:,} of {total:,}")
        if self._first_full_pass_sample is None:
            self._report_initial_pass(progress)
        if progress.in_full_pass:
            self._report_full_pass(progress)

    def report_hit(self, hit: "ScanHit") -> None:
        finding = f"{hit.concept} {hit.score:.2f}{' (triage pass)' if hit.provisional else ''}"
        self._display.print_message(f"Flagged: {finding}  {hit.path}", "red")

    def _report_initial_pass(self, progress: "ScanProgress") -> None:
        partial_seconds = 0.0 if progress.in_full_pass else progress.seconds_under_way
        seconds = progress.video_seconds + partial_seconds
        speed = seconds / max(1, time.monotonic() - self._start_time)
        detail = (
            f"{pluralize(progress.files, 'file')}, "
            f"{pluralize(progress.videos, 'video')}, "
            f"{format_duration(seconds)} at {speed:.0f}x"
        )
        total = progress.first_pass_bytes if progress.all_found else None
        self._display.update(self._initial_label, progress.first_pass_bytes_done, total, detail)

    def _report_full_pass(self, progress: "ScanProgress") -> None:
        now, total = time.monotonic(), progress.full_pass_seconds
        completed = min(total, progress.full_pass_seconds_done + progress.seconds_under_way)
        self._first_full_pass_sample = self._first_full_pass_sample or (now, completed)
        start_time, initial = self._first_full_pass_sample
        speed = (completed - initial) / max(1, now - start_time)
        detail = f"{format_duration(completed)} of {format_duration(total)} of video"
        self._display.update("Full pass", completed, total, f"{detail} at {speed:.0f}x")

"""The rows of `scan`."""

from collections.abc import Iterator
from functools import partial

import footage
from footage import FootageKind

from table.cluster import start_loopback_cluster
from table.inputs import ScanInput
from table.reference_times import CORE_COUNT
from table.rows import (
    Row,
    check_time_limit,
    compare_duration,
    compare_speed,
    compare_with_baseline,
    compare_with_tenth,
)
from table.runner import BenchmarkRunner, RowGroup

_MIN_SPEEDUP = 0.9 * CORE_COUNT
_LONG_SECONDS = 7200
_CLIP_COUNT = 2000
_NON_VIDEO_COUNT = 200_000


def generate_one_clip_rows(runner: BenchmarkRunner) -> Iterator[Row]:
    yield runner.make_scan_row(runner.inputs.make_clips(1), "", check_time_limit(1.5), api="")


def generate_phone_rows(runner: BenchmarkRunner) -> Iterator[Row]:
    scan_input = runner.inputs.make_videos(footage.PHONE, CORE_COUNT, runner.choose_size(60, 2))
    yield runner.make_scan_row(scan_input, "", compare_with_baseline(maximum=0.5))
    yield runner.make_scan_row(scan_input, "--exact", compare_with_baseline())
    yield runner.make_scan_row(scan_input, "--triage", compare_with_baseline(maximum=0.2))
    yield runner.make_scan_row(scan_input, "--model nudity", compare_with_baseline(maximum=0.2))


def generate_web_rows(runner: BenchmarkRunner) -> Iterator[Row]:
    scan_input = runner.inputs.make_videos(footage.WEB, CORE_COUNT, runner.choose_size(160, 8))
    yield runner.make_scan_row(scan_input, "", compare_with_baseline(maximum=0.5), api="")
    yield runner.make_scan_row(
        scan_input, "--triage", compare_with_baseline(maximum=0.2), api="triage=True"
    )
    yield runner.make_scan_row(scan_input, "--model nudity", compare_with_baseline(maximum=0.5))
    yield runner.make_scan_row(scan_input, "--model violence", compare_with_baseline())


def generate_semantic_rows(runner: BenchmarkRunner) -> Iterator[Row]:
    scan_input = runner.inputs.make_videos(footage.WEB, CORE_COUNT, runner.choose_size(64, 8))
    case = runner.make_temporary_path("c.db")
    yield runner.make_scan_row(
        runner.inputs.make_clips(1), "--model violence-semantic", with_references=False
    )
    default_ratio = compare_duration(
        runner.make_scan_row(scan_input, with_references=False), "a default scan", maximum=2
    )
    first = runner.make_scan_row(
        scan_input, "--model violence-semantic", default_ratio, case=case, with_references=False
    )
    yield first
    yield runner.make_rescan_row(first, scan_input, case, "--model violence-semantic --find dogs")


def generate_codec_rows(kind: FootageKind, runner: BenchmarkRunner) -> Iterator[Row]:
    yield runner.make_scan_row(
        runner.inputs.make_videos(kind, CORE_COUNT, runner.choose_size(kind.seconds, 2)),
        "",
        compare_with_baseline(maximum=1),
    )


def generate_many_clip_rows(runner: BenchmarkRunner) -> Iterator[Row]:
    count, case = runner.choose_size(_CLIP_COUNT, 40), runner.make_temporary_path("case.db")
    few, many = runner.inputs.make_clips(count // 10), runner.inputs.make_clips(count)
    yield (single_worker := runner.make_scan_row(few, "--jobs 1", with_references=False))
    tenth = runner.make_scan_row(
        few, "", compare_speed(single_worker, "one worker", minimum=_MIN_SPEEDUP)
    )
    yield tenth
    yield (first := runner.make_scan_row(many, "", *compare_with_tenth(tenth), case=case))
    yield runner.make_rescan_row(first, many, case)


def generate_long_video_rows(runner: BenchmarkRunner) -> Iterator[Row]:
    seconds = runner.choose_size(_LONG_SECONDS, 120)
    short, full_length = (
        runner.inputs.make_videos(footage.RECORDER, 1, s) for s in (seconds // 10, seconds)
    )
    yield (single_worker := runner.make_scan_row(short, "--jobs 1", with_references=False))
    tenth = runner.make_scan_row(
        short, "", compare_speed(single_worker, "one worker", minimum=_MIN_SPEEDUP)
    )
    yield tenth
    yield (single_worker := runner.make_scan_row(full_length, "--jobs 1", with_references=False))
    speedup = compare_speed(single_worker, "one worker", minimum=_MIN_SPEEDUP)
    yield runner.make_scan_row(full_length, "", speedup, *compare_with_tenth(tenth))


def generate_cluster_rows(runner: BenchmarkRunner) -> Iterator[Row]:
    for scan_input in (
        runner.inputs.make_clips(runner.choose_size(_CLIP_COUNT // 10, 4)),
        runner.inputs.make_clips(runner.choose_size(_CLIP_COUNT, 40)),
        runner.inputs.make_videos(footage.WEB, CORE_COUNT, runner.choose_size(160, 8)),
    ):
        overhead = compare_duration(
            runner.make_scan_row(scan_input, with_references=False), "a local scan", maximum=1.1
        )
        yield runner.make_scan_row(
            scan_input, "--cluster", overhead, with_references=False, context=start_loopback_cluster
        )


def generate_container_rows(runner: BenchmarkRunner) -> Iterator[Row]:
    inputs = runner.inputs
    videos = inputs.make_videos(footage.PHONE, CORE_COUNT, runner.choose_size(24, 2))
    drive = inputs.make_drive(videos, inputs.make_non_video_files(runner.choose_size(2000, 20)))
    yield (directory_row := runner.make_scan_row(drive))
    remark = compare_duration(directory_row, "the directory")
    for make in (
        inputs.make_e01,
        inputs.make_vhdx,
        inputs.make_zip,
        inputs.make_tar,
        inputs.make_7z,
    ):
        yield runner.make_scan_row(make(drive), "", remark, with_references=False)


def generate_carving_rows(runner: BenchmarkRunner) -> Iterator[Row]:
    clips = runner.inputs.make_clips(4)
    disk = runner.inputs.make_free_space(clips, runner.choose_size(1024, 16))
    yield runner.make_scan_row(disk, with_references=False)


def generate_picture_rows(runner: BenchmarkRunner) -> Iterator[Row]:
    yield runner.make_scan_row(
        runner.inputs.make_pictures(runner.choose_size(100, 2), is_large=True)
    )
    yield runner.make_scan_row(_make_small_pictures(runner))


def generate_parent_rows(runner: BenchmarkRunner) -> Iterator[Row]:
    yield runner.make_parent_row(runner.inputs.make_clips(runner.choose_size(200, 40)))
    yield runner.make_parent_row(_make_small_pictures(runner))


def _make_small_pictures(runner: BenchmarkRunner) -> ScanInput:
    return runner.inputs.make_pictures(runner.choose_size(2000, 200), is_large=False)


def generate_walk_rows(runner: BenchmarkRunner) -> Iterator[Row]:
    count, case = runner.choose_size(_NON_VIDEO_COUNT, 2000), runner.make_temporary_path("case.db")
    few = runner.inputs.make_non_video_files(count // 10)
    many = runner.inputs.make_non_video_files(count)
    yield (tenth := runner.make_scan_row(few, api=""))
    for scan_input in (runner.inputs.make_e01(few), runner.inputs.make_zip(few)):
        yield runner.make_scan_row(scan_input, "", compare_duration(tenth, "the directory"))
    yield (first := runner.make_scan_row(many, "", *compare_with_tenth(tenth), case=case))
    yield runner.make_rescan_row(first, many, case)


_CODECS = footage.HEVC, footage.VP9, footage.AV1, footage.MPEG2, footage.MJPEG
GROUPS: dict[str, RowGroup] = {
    "clip": generate_one_clip_rows,
    "phone": generate_phone_rows,
    "web": generate_web_rows,
    **{kind.name: partial(generate_codec_rows, kind) for kind in _CODECS},
    "semantic": generate_semantic_rows,
    "clips": generate_many_clip_rows,
    "long": generate_long_video_rows,
    "cluster": generate_cluster_rows,
    "containers": generate_container_rows,
    "carving": generate_carving_rows,
    "pictures": generate_picture_rows,
    "parent": generate_parent_rows,
    "walk": generate_walk_rows,
}

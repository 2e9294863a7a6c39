"""The reference times for a scan: decoding alone and the baseline, each on all cores."""

import math
import os
import re
import sys
import tempfile
from functools import cache
from pathlib import Path

from measurement import MeasurementError, measure_command, measure_parallel_commands

from table.inputs import VideoSet
from table.reads import list_files, warm_page_cache

CORE_COUNT = len(os.sched_getaffinity(0))


@cache
def time_ffmpeg(videos: VideoSet) -> float:
    """Time one single-threaded process for each core, with the videos divided among them."""
    chunk_count = _count_chunks(videos)
    chunk_seconds = videos.seconds / chunk_count
    entries = [
        f"file '{path}'\n"
        + (f"inpoint {n * chunk_seconds}\noutpoint {(n + 1) * chunk_seconds}\n" * (chunk_count > 1))
        for path in list_files(videos.directory)
        for n in range(chunk_count)
    ]
    warm_page_cache(videos.directory)
    with tempfile.TemporaryDirectory() as temporary_directory:
        playlists = [
            Path(temporary_directory, f"{core}.txt")
            for core in range(min(CORE_COUNT, len(entries)))
        ]
        for core, playlist in enumerate(playlists):
            playlist.write_text("".join(entries[core::CORE_COUNT]))
        input_options = ["-nostdin", "-v", "fatal", "-threads", 1, "-f", "concat", "-safe", 0]
        output_options = ["-an", "-fps_mode", "passthrough", "-progress", "-", "-f", "null", "-"]
        measurement = measure_parallel_commands(
            [["ffmpeg", *input_options, "-i", playlist, *output_options] for playlist in playlists]
        )
    frame_count = sum(
        map(int, re.findall(r"frame=(\d+)\n(?:(?!progress).*\n)*progress=end", measurement.output))
    )
    if frame_count < 0.95 * videos.count * videos.seconds * videos.kind.frame_rate:
        raise MeasurementError(f"FFmpeg decoded only {frame_count} frames of {videos.directory}")
    return measurement.wall_seconds


@cache
def time_baseline(videos: VideoSet) -> float | None:
    """Return None if the baseline's OpenCV lacks the decoder."""
    script = Path(__file__).parents[1] / "baseline.py"
    warm_page_cache(videos.directory)
    try:
        options = "--jobs", CORE_COUNT, "--chunks", _count_chunks(videos)
        return measure_command(sys.executable, script, videos.directory, *options).wall_seconds
    except MeasurementError as error:
        if "OpenCV cannot decode" in str(error):
            return None
        raise


def _count_chunks(videos: VideoSet) -> int:
    """Long videos are split so that no core idles."""
    return math.ceil(CORE_COUNT / videos.count) if videos.seconds >= 60 else 1

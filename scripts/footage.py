"""Benchmark footage, spliced from the corpus's everyday clips with the ffmpeg program.

python scripts/footage.py CORPUS DIRECTORY [KIND...]

A few seconds of each kind are encoded, and repeated by stream copy. Files that exist are kept.
"""

from __future__ import annotations

import argparse
import math
import random
import subprocess
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

_SHOT_SECONDS = 6
_TUNING_SHOTS = 10
"""Profiling uses the first shots of the shuffled clips; the table uses the ones after them."""
_AAC = "-c:a aac -b:a 128k"
_X264 = "-c:v libx264 -sc_threshold 0"


@dataclass(frozen=True)
class FootageKind:
    name: str
    title: str
    suffix: str
    size: str
    video_options: str
    loop_seconds: int
    """The duration that is encoded; longer videos repeat it."""
    seconds: int = 60
    audio_options: str = "-an"
    frame_rate: int = 30
    pixel_format: str = "yuv420p"
    two_passes: bool = False
    first_shot: int = _TUNING_SHOTS


PHONE = FootageKind(
    "phone",
    "phone H.264 1080p",
    ".mp4",
    "1920:1080:flags=bilinear",
    f"{_X264} -preset superfast -b:v 13M -maxrate 15M -bufsize 13M -bf 0 -g 30",
    loop_seconds=24,
    audio_options=_AAC,
)
WEB = FootageKind(
    "web",
    "web H.264 720p",
    ".mp4",
    "1280:720",
    f"{_X264} -g 240",
    loop_seconds=32,
    seconds=64,
    audio_options=_AAC,
)
HEVC = FootageKind(
    "hevc",
    "HEVC 4K",
    ".mov",
    "3840:2160:flags=bilinear",
    "-c:v libx265 -preset ultrafast -b:v 25M -tag:v hvc1 "
    "-x265-params keyint=30:open-gop=0:scenecut=0:bframes=3:log-level=error",
    loop_seconds=4,
    seconds=8,
    audio_options=_AAC,
)
VP9 = FootageKind(
    "vp9",
    "VP9 720p",
    ".webm",
    "1280:720",
    "-c:v libvpx-vp9 -cpu-used 5 -b:v 1500k -g 150 -auto-alt-ref 1 -lag-in-frames 25",
    loop_seconds=10,
    audio_options="-c:a libopus",
    two_passes=True,  # Only then does libvpx make the hidden reference frames of real files.
)
AV1 = FootageKind(
    "av1",
    "AV1 1080p",
    ".mp4",
    "1920:1080",
    "-c:v libsvtav1 -preset 10 -crf 35 -g 150",
    loop_seconds=10,
    audio_options=_AAC,
)
MPEG2 = FootageKind(
    "mpeg2",
    "MPEG-2 576i",
    ".mpg",
    "720:576,setdar=16/9",
    "-c:v mpeg2video -b:v 6M -maxrate 9M -bufsize 1835k -g 12 -bf 2 -flags +ilme+ildct -top 1",
    loop_seconds=24,
    seconds=120,
    audio_options="-c:a mp2 -b:a 224k -f vob",
    frame_rate=25,
)
MJPEG = FootageKind(
    "mjpeg",
    "MJPEG 720p",
    ".avi",
    "1280:720",
    "-c:v mjpeg -q:v 4 -huffman default",
    loop_seconds=12,
    audio_options="-c:a pcm_s16le",
    pixel_format="yuvj422p",
)
RECORDER = FootageKind(
    "recorder",
    "recorder H.264 360p",
    ".mp4",
    "640:360",
    f"{_X264} -preset veryfast -profile:v main -b:v 400k -bf 0 -g 60",
    loop_seconds=60,
    seconds=720,
    frame_rate=15,
)
CHAT = FootageKind(
    "chat",
    "chat H.264 360p",
    ".mp4",
    "640:360",
    f"{_X264} -preset veryfast -b:v 700k -g 60",
    loop_seconds=60,
    audio_options=_AAC,
)
KINDS = {kind.name: kind for kind in (PHONE, WEB, HEVC, VP9, AV1, MPEG2, MJPEG, RECORDER, CHAT)}


def make_phone_footage(corpus: Path, directory: Path, seconds: int) -> Path:
    """Make silent phone footage from the shots that are used for profiling."""
    kind = replace(PHONE, loop_seconds=60, audio_options="-an", first_shot=0)
    return make_video(corpus, directory, kind, seconds)


def make_web_footage(corpus: Path, directory: Path, seconds: int) -> Path:
    """Make silent web footage from the shots that are used for profiling."""
    kind = replace(WEB, loop_seconds=60, audio_options="-an", first_shot=0)
    return make_video(corpus, directory, kind, seconds)


def make_video(
    corpus: Path, directory: Path, kind: FootageKind, seconds: int, variant: int = 0
) -> Path:
    """Each `variant` is a few frames longer, so it has a different size and hash."""
    path = directory / f"{kind.name}-{seconds}s{f'-{variant}' if variant else ''}{kind.suffix}"
    if not path.exists():
        loop_input = ["-stream_loop", -1, "-i", _encode_loop(corpus, directory, kind)]
        noise = ["-f", "lavfi", "-i", "anoisesrc=color=pink:amplitude=0.1:seed=0", "-ac", 2]
        output_options = ["-t", seconds + variant / 10, "-c:v", "copy", *kind.audio_options.split()]
        write_with_ffmpeg(path, *loop_input, *noise, *output_options)
    return path


def _encode_loop(corpus: Path, directory: Path, kind: FootageKind) -> Path:
    path = directory / f"{kind.name}{'.avi' if kind.suffix == '.avi' else '.mp4'}"
    if path.exists():
        return path
    clips = sorted((corpus / "everyday").rglob("*.mp4"))
    random.Random(0).shuffle(clips)
    long_clips = (clip for clip in clips if _probe_duration(clip) > _SHOT_SECONDS)
    shot_count = math.ceil(kind.loop_seconds / _SHOT_SECONDS)
    shots = islice(long_clips, kind.first_shot, kind.first_shot + shot_count)
    shot_filter = (
        f"fps={kind.frame_rate},trim=end_frame={kind.frame_rate * _SHOT_SECONDS},"
        "scale=960:540:force_original_aspect_ratio=increase,crop=960:540,setsar=1"
    )
    graph = "".join(f"[{n}:v]{shot_filter}[s{n}];" for n in range(shot_count))
    graph += "".join(f"[s{n}]" for n in range(shot_count)) + f"concat={shot_count},"
    # Noise replaces the detail that upscaled clips lack; without it they decode too quickly.
    graph += f"noise=c0s=5:c0f=t,scale={kind.size}"
    arguments = [argument for clip in shots for argument in ("-i", clip)]
    arguments += ["-filter_complex", graph, "-an", "-t", kind.loop_seconds, "-r", kind.frame_rate]
    arguments += ["-pix_fmt", kind.pixel_format, *kind.video_options.split()]
    if kind.two_passes:
        arguments += ["-passlogfile", path]
        write_with_ffmpeg(path.with_stem("first-pass"), *arguments, "-pass", 1).unlink()
        arguments += ["-pass", 2]
    return write_with_ffmpeg(path, *arguments)


def write_with_ffmpeg(path: Path, *arguments: object) -> Path:
    """Run ffmpeg into a temporary path, so that an interrupted run leaves nothing at `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_stem(f"{path.stem}.part")
    run_ffmpeg(*arguments, temporary_path)
    return temporary_path.replace(path)


def run_ffmpeg(*arguments: object) -> None:
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", "-y", *map(str, arguments)], check=True)


def _probe_duration(clip: Path) -> float:
    query = ["-select_streams", "v:0", "-show_entries", "stream=duration", "-of", "csv=p=0"]
    return float(subprocess.check_output(["ffprobe", "-v", "error", *query, str(clip)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("directory", type=Path)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    arguments = parser.parse_args()
    for kind in map(KINDS.__getitem__, arguments.kinds or KINDS):
        print(make_video(arguments.corpus, arguments.directory, kind, kind.seconds), flush=True)


if __name__ == "__main__":
    main()

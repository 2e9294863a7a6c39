"""Damages real videos reproducibly, scans them, and checks that lost video is always reported.

    python scripts/check_damage.py CORPUS [--count 2000] [--seed 0] [--model NAME]...

The check fails if the scan times out, if a file has no row, if an intact file is not `complete`, or
if a truncated file is `not_flagged` or `not_video`. Two exceptions are counted and printed. A
stream without a declared length that ends exactly between two frames is a valid shorter stream. A
truncated file without a video suffix may be too short to identify as video.
Lost video is detected by comparing a file's packets with those of the original.
"""

from __future__ import annotations

import argparse
import json
import random
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av

_SECTOR_BYTES = 512
_MAX_SOURCE_BYTES = 700_000
_EVERYDAY_CLIP_COUNT = 6
_TIMEOUT_SECONDS_PER_FILE = 3
_H264 = "-c:v libx264 -preset veryfast -g 50"
_HEVC = "-c:v libx265 -preset ultrafast -x265-params keyint=50:log-level=none"
# Containers and codecs that are rare in the corpus, each encoded from a clip in everyday/.
_VARIANTS = {
    "streamable.mp4": f"{_H264} -movflags faststart",
    "fragmented.mp4": f"{_H264} -movflags frag_keyframe+empty_moov",
    "hevc.mp4": f"{_HEVC} -movflags faststart",
    "h264.mkv": _H264,
    "live.mkv": f"{_H264} -live 1",
    "h264.flv": f"{_H264} -ar 44100",
    "h264.ts": _H264,
    "h264.m2ts": _H264,
    "hevc.ts": _HEVC,
    "mpeg2.vob": "-bf 2 -q:v 6",
    "raw.h264": f"{_H264} -bf 0",
    "raw.hevc": _HEVC,
    "mpeg4.avi": "-c:v mpeg4 -q:v 6 -g 50",
    "wmv.wmv": "-q:v 6 -g 50 -ar 44100",
    "vp9.webm": "-c:v libvpx-vp9 -deadline realtime -cpu-used 8 -g 50",
    "theora.ogv": "-q:v 4",
    "animated.gif": "-r 5 -s 160x90",
}
_SUFFIXES_WITHOUT_LENGTH = {".ts", ".m2ts", ".ps", ".mpg", ".vob", ".h264", ".hevc"}
_VARIANTS_WITHOUT_LENGTH = ("fragmented", "live")


@dataclass(frozen=True)
class DamageSample:
    path: Path
    source: Path
    damage: str


def _choose_sector_range(size: int, rng: random.Random) -> tuple[int, int]:
    start = rng.randrange(size) // _SECTOR_BYTES * _SECTOR_BYTES
    return start, min(size, start + _SECTOR_BYTES * rng.choice([1, 8, 8, 64, 128]))


def _truncate_anywhere(data: bytes, rng: random.Random) -> bytes:
    return data[: rng.randrange(1, len(data))]


def _truncate_at_sector(data: bytes, rng: random.Random) -> bytes:
    return data[: _choose_sector_range(len(data), rng)[0]]


def _truncate_and_zero_fill(data: bytes, rng: random.Random) -> bytes:
    return _truncate_at_sector(data, rng).ljust(len(data), b"\0")


def _zero_sectors(data: bytes, rng: random.Random) -> bytes:
    start, end = _choose_sector_range(len(data), rng)
    return data[:start] + bytes(end - start) + data[end:]


def _overwrite_sectors(data: bytes, rng: random.Random) -> bytes:
    start, end = _choose_sector_range(len(data), rng)
    return data[:start] + rng.randbytes(end - start) + data[end:]


def _flip_bits(data: bytes, rng: random.Random) -> bytes:
    changed = bytearray(data)
    for _ in range(rng.choice([1, 10, 100])):
        changed[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    return bytes(changed)


_DAMAGE_FUNCTIONS: dict[str, Callable[[bytes, random.Random], bytes]] = {
    "truncated anywhere": _truncate_anywhere,
    "truncated at a sector": _truncate_at_sector,
    "truncated, zero-filled": _truncate_and_zero_fill,
    "sectors zeroed": _zero_sectors,
    "sectors overwritten": _overwrite_sectors,
    "bits flipped": _flip_bits,
}


def compute_packet_checksums(path: Path) -> list[int]:
    """Return a checksum of each video packet that FFmpeg can read."""
    checksums: list[int] = []
    try:
        with path.open("rb") as file:
            options = {"protocol_whitelist": "none"}
            container = av.open(file, "r", container_options=options, metadata_errors="replace")
            with container:
                for packet in container.demux():
                    if packet.size and packet.stream.type == "video":
                        checksums.append(zlib.crc32(bytes(packet).rstrip(b"\0")))
    except (av.FFmpegError, OSError, IndexError):
        pass
    return checksums


def collect_sources(corpus: Path, directory: Path) -> list[Path]:
    everyday = sorted((corpus / "everyday").rglob("*.mp4"))
    random.Random(0).shuffle(everyday)
    sources = [*sorted((corpus / "formats").iterdir()), *everyday[:_EVERYDAY_CLIP_COUNT]]
    directory.mkdir(parents=True, exist_ok=True)
    for (name, options), clip in zip(
        _VARIANTS.items(), everyday[_EVERYDAY_CLIP_COUNT:], strict=False
    ):
        encoder_options = [
            "-t",
            "5",
            "-r",
            "25",
            "-s",
            "320x180",
            "-threads",
            "1",
            *options.split(),
        ]
        command = ["ffmpeg", "-nostdin", "-v", "error", "-y", "-i", str(clip), *encoder_options]
        subprocess.run([*command, "-bitexact", str(directory / name)], check=True)
        sources.append(directory / name)
    return [
        s for s in sources if s.stat().st_size <= _MAX_SOURCE_BYTES and compute_packet_checksums(s)
    ]


def write_samples(
    sources: list[Path], directory: Path, count: int, seed: int
) -> Iterator[DamageSample]:
    """Write an intact copy of each source, and `count` damaged copies."""
    directory.mkdir(parents=True, exist_ok=True)
    rng = random.Random(seed)
    for index in range(len(sources) + count):
        source = sources[index % len(sources)]
        data, damage = source.read_bytes(), "none"
        if index >= len(sources):
            damage = rng.choice(list(_DAMAGE_FUNCTIONS))
            data = _DAMAGE_FUNCTIONS[damage](data, rng)
        path = directory / f"{index:05}-{source.name}"
        path.write_bytes(data)
        yield DamageSample(path, source, damage)


def classify_result(sample: DamageSample, status: str, is_not_flagged: bool) -> str:
    """Describe the result for `sample`. A description that starts with FAIL fails the check."""
    if is_not_flagged and status != "complete":
        return "FAIL: not_flagged without being complete"
    if sample.damage == "none":
        return "complete" if status == "complete" else "FAIL: an intact file is not complete"
    if status not in ("complete", "not_video"):
        return status
    original, remaining = (
        compute_packet_checksums(sample.source),
        compute_packet_checksums(sample.path),
    )
    if status == "complete" and remaining == original:
        return "complete, with all its video"
    if not sample.damage.startswith("truncated"):
        if status == "complete" and len(remaining) >= len(original):
            return "complete, with changes inside frames undetected"
        return f"{status}, with lost frames undetected"
    if status == "not_video" and sample.source.suffix in (".gif", ".ps"):
        # These are not video suffixes, and the remaining bytes may have no video signature.
        return "not_video, too short to identify" if len(remaining) < 2 else "FAIL: not_video"
    name = sample.source.name
    has_no_length = sample.source.suffix in _SUFFIXES_WITHOUT_LENGTH or any(
        word in name for word in _VARIANTS_WITHOUT_LENGTH
    )
    if status == "complete" and has_no_length and remaining == original[: len(remaining)]:
        return "complete, a valid shorter stream"
    return f"FAIL: a truncated file is {status}"


def scan_directory(directory: Path, models: list[str], timeout: float) -> dict[str, dict[str, Any]]:
    """Scan `directory`, and return the exported row of each file by name."""
    command = [sys.executable, "-m", "sensiscan"]
    case, rows = str(directory.parent / "case.db"), directory.parent / "rows.jsonl"
    model_options = [argument for model in models for argument in ("--model", model)]
    scan_command = [*command, "scan", str(directory), "--case", case, *model_options]
    subprocess.run(scan_command, check=True, timeout=timeout, stdout=subprocess.DEVNULL)
    subprocess.run([*command, "export", case, "-o", str(rows)], check=True)
    parsed = map(json.loads, rows.read_text(encoding="utf-8").splitlines())
    return {Path(row["path"]).name: row for row in parsed}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", action="append", default=[])
    arguments = parser.parse_args()
    counts: Counter[tuple[str, str]] = Counter()
    with tempfile.TemporaryDirectory() as temporary_directory:
        sources = collect_sources(arguments.corpus, Path(temporary_directory, "sources"))
        evidence = Path(temporary_directory, "evidence")
        samples = list(write_samples(sources, evidence, arguments.count, arguments.seed))
        rows = scan_directory(
            evidence, arguments.model, 60 + _TIMEOUT_SECONDS_PER_FILE * len(samples)
        )
        for sample in samples:
            result = "FAIL: no row"
            if row := rows.get(sample.path.name):
                is_not_flagged = any(
                    c["verdict"] == "not_flagged" for c in row["concepts"].values()
                )
                result = classify_result(sample, row["status"], is_not_flagged)
            counts[sample.damage, result] += 1
            if result.startswith("FAIL"):
                print(f"{sample.path.name} ({sample.damage}): {result}")
    for (damage, result), count in sorted(counts.items()):
        print(f"{count:6}  {damage:24}{result}")
    return int(any(result.startswith("FAIL") for _, result in counts))


if __name__ == "__main__":
    sys.exit(main())

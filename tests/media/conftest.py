import struct

import av
import pytest

from tests.support.clips import generate_moving_square, generate_tone, write_clip

CLIP_SECONDS = 6
VARIANTS = {
    "mp4": {"container_options": {"movflags": "faststart"}, "audio": generate_tone(CLIP_SECONDS)},
    "fragmented": {"container_options": {"movflags": "frag_keyframe+empty_moov"}},
    "open-gop": {"container": "matroska", "options": {"x264-params": "open-gop=1"}},
    "refresh": {"container": "mpegts", "options": {"x264-params": "intra-refresh=1"}},
    "live": {"container": "matroska", "container_options": {"live": "1"}},
    "ts": {"container": "mpegts", "audio": generate_tone(CLIP_SECONDS)},
    "flv": {"container": "flv"},
    "h264": {"container": "h264"},
    "hevc": {"container": "hevc", "codec": "libx265"},
    "hevc-ts": {"container": "mpegts", "codec": "libx265"},
    "avi": {"container": "avi", "codec": "mpeg4", "options": {"bf": "2"}},
    "ps": {"container": "vob", "codec": "mpeg2video", "options": {"bf": "2"}},
    "asf": {"container": "asf", "codec": "wmv2"},
    "rm": {"container": "rm", "codec": "rv20"},
    "ogg": {"container": "ogg", "codec": "libvpx"},
    "webm": {"container": "webm", "codec": "libvpx-vp9"},
    "mjpeg": {"container": "avi", "codec": "mjpeg"},
    "gif": {"container": "gif", "codec": "gif"},
    "apng": {"container": "apng", "codec": "apng"},
}


def write_dav(path, frames):
    """Write H.264 in the container format of a Dahua recorder."""
    raw = write_clip(path, frames, gop=50, container="h264", options={"bf": "0"})
    with av.open(str(raw), format="h264") as container:
        packets = [(bytes(p), p.is_keyframe) for p in container.demux() if p.size]
    data = b""
    for index, (payload, is_keyframe) in enumerate(packets):
        extension = bytes([0x80, 0, 96 // 8, 64 // 8, 0x81, 0, 8, 25]) if is_keyframe else b""
        size = 24 + len(extension) + len(payload) + 8
        date = 20 << 26 | 1 << 22 | 1 << 17 | index // 25
        fields = 0xFD if is_keyframe else 0xFC, index, size, date, 40 * index, len(extension)
        data += struct.pack("<4sB3xIIIHBx", b"DHAV", *fields) + extension + payload
        data += struct.pack("<4sI", b"dhav", size)
    path.write_bytes(data)
    return path


@pytest.fixture(scope="session", params=[*VARIANTS, "dav"])
def format_clip(request, tmp_path_factory):
    """A six-second clip at 25 frames/s in each format, without a file extension."""
    path = tmp_path_factory.mktemp("formats") / f"{request.param}-file"
    frames = generate_moving_square(25 * CLIP_SECONDS)
    if request.param == "dav":
        return write_dav(path, frames)
    return write_clip(path, frames, gop=50, **VARIANTS[request.param])


@pytest.fixture(scope="session")
def long_clip(tmp_path_factory):
    """A 50-second clip with a key frame every 2 seconds."""
    path = tmp_path_factory.mktemp("long") / "long.mp4"
    return write_clip(path, generate_moving_square(500), fps=10, gop=20)

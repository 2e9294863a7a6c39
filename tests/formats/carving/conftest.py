import functools
import io

import av
import numpy as np
import pytest
from PIL import Image

from tests.support.clips import generate_tone, write_clip

_FRAGMENTED = {"movflags": "frag_keyframe+empty_moov"}
CLIP_VARIANTS = {
    "mp4": {"container": "mp4", "audio": generate_tone(1.2)},
    "index_first.mp4": {"container": "mp4", "container_options": {"movflags": "faststart"}},
    "fragmented.mp4": {"container": "mp4", "container_options": _FRAGMENTED},
    "hevc.mp4": {"codec": "libx265", "options": {"x265-params": "log-level=0:pools=none"}},
    "mpeg4.mp4": {"codec": "mpeg4", "container_options": {"movflags": "faststart"}},
    "mov": {"container": "mov", "codec": "mjpeg"},
    "mkv": {"container": "matroska"},
    "live.mkv": {"container": "matroska", "container_options": {"live": "1"}},
    "clusters.mkv": {"container": "matroska", "container_options": {"cluster_size_limit": "9000"}},
    "avi": {"container": "avi", "codec": "mjpeg"},
    "asf": {"container": "asf", "codec": "wmv2"},
    "flv": {"container": "flv", "codec": "flv"},
    "ogv": {"container": "ogg", "codec": "libvpx"},
    "ivf": {"container": "ivf", "codec": "libvpx"},
    "mpg": {"container": "vob", "codec": "mpeg2video"},
    "ts": {"container": "mpegts"},
    "192.ts": {"container": "mpegts", "container_options": {"mpegts_m2ts_mode": "1"}},
    "h264": {"container": "h264"},
    "hevc": {"container": "hevc", "codec": "libx265", "options": {"x265-params": "log-level=0"}},
    "mjpeg": {"container": "mjpeg", "codec": "mjpeg"},
}
AUDIO_CODECS = {"mp3": "libmp3lame", "wav": "pcm_s16le", "flac": "flac", "m4a": "aac"}
PICTURE_FORMATS = {"jpg": "JPEG", "tif": "TIFF"}


@pytest.fixture(scope="session")
def create_sample(tmp_path_factory):
    """Return a function that gives the bytes of a small, noisy file. The suffix is its format."""
    directory = tmp_path_factory.mktemp("carving")
    frames = np.random.default_rng(0).integers(0, 256, (30, 64, 64, 3), np.uint8)

    @functools.cache
    def create(name):
        path = directory / f"sample.{name}"
        if name in CLIP_VARIANTS:
            return write_clip(path, frames, gop=10, **CLIP_VARIANTS[name]).read_bytes()
        if name in AUDIO_CODECS:
            container = "mp4" if name == "m4a" else name
            audio = {"audio": generate_tone(1), "audio_codec": AUDIO_CODECS[name]}
            return write_audio(path, container, **audio)
        output = io.BytesIO()
        Image.fromarray(frames[0]).save(output, PICTURE_FORMATS.get(name, name))
        return output.getvalue()

    return create


def write_audio(path, container, audio, audio_codec):
    with av.open(str(path), "w", container) as output:
        stream = output.add_stream(audio_codec, 48_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(audio[None], "flt", "mono")
        frame.sample_rate = 48_000
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return path.read_bytes()

import random

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensiscan.formats.signatures import HEADER_BYTES, MediaKind, detect_media_kind
from tests.support.clips import generate_moving_square, write_clip


@pytest.mark.parametrize("name", ["a.mp4", "A.MOV", "dir.x/a.b.Dav", "a.ts"])
def test_video_suffix_is_sufficient(name):
    assert detect_media_kind(bytes(HEADER_BYTES), name) is MediaKind.VIDEO


@pytest.mark.parametrize(
    ("header", "name"),
    [
        (b"export const G = 1;\n" * 100, "index.ts"),
        (b"G" * HEADER_BYTES, "genome.txt"),
        (b"%PDF-1.7\n", "a.pdf"),
        (b"#EXTM3U\n", "a.m3u8"),
        (b"The free market", "essay"),
        (bytes(HEADER_BYTES), "mp4"),
        (b"", "empty"),
    ],
)
def test_other_files_are_not_media(header, name):
    assert detect_media_kind(header, name) is MediaKind.OTHER


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".tiff", ".webp"])
def test_pictures_are_detected(suffix):
    data = cv2.imencode(suffix, np.zeros((16, 16, 3), np.uint8))[1].tobytes()
    assert detect_media_kind(data[:HEADER_BYTES], "file") is MediaKind.PICTURE


def test_iso_pictures_are_video_only_as_sequences():
    assert detect_media_kind(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "a.heic") is MediaKind.PICTURE
    assert detect_media_kind(b"\0\0\0\x18ftypheic\0\0\0\0mif1msf1", "a.heic") is MediaKind.VIDEO


@pytest.mark.parametrize("container", ["mpegts", "vob", "h264"])
def test_stream_is_detected_after_a_proprietary_header(tmp_path, container):
    codec = "mpeg2video" if container == "vob" else "libx264"
    clip = write_clip(
        tmp_path / "clip", generate_moving_square(25), container=container, codec=codec
    )
    assert (
        detect_media_kind((b"RECORDER" * 12 + clip.read_bytes())[:HEADER_BYTES], "a.bin")
        is MediaKind.VIDEO
    )


def test_random_bytes_are_not_video():
    rng = random.Random(0)
    assert MediaKind.VIDEO not in {
        detect_media_kind(rng.randbytes(HEADER_BYTES), "a.bin") for _ in range(2000)
    }


@given(st.binary(max_size=HEADER_BYTES), st.text())
def test_any_header_with_a_video_suffix_is_video(header, stem):
    assert detect_media_kind(header, stem) in MediaKind
    assert detect_media_kind(header, f"{stem}.mkv") is MediaKind.VIDEO


@pytest.mark.corpus
def test_every_corpus_format_is_detected_by_content(corpus):
    paths = list((corpus / "formats").iterdir())
    assert {detect_media_kind(path.read_bytes()[:HEADER_BYTES], "file") for path in paths} == {
        MediaKind.VIDEO
    }

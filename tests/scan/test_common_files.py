"""Files common on phones and computers, which must neither hide video nor be reported as errors."""

import struct
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from sensiscan import cli
from sensiscan.reasons import ReasonCode
from sensiscan.types import Status, Verdict
from tests.evidence.builders import build_zip, generate_random_bytes
from tests.support.scanning import compute_sha256, make_clip

PIXELS = np.random.default_rng(0).integers(0, 255, (96, 96), dtype=np.uint8)
JPEG, PNG = (cv2.imencode(suffix, PIXELS)[1].tobytes() for suffix in (".jpg", ".png"))
SAMSUNG_INDEX = b"SEFH" + struct.pack("<2I2H3I", 107, 1, 0, 0x0A30, 99, 99, 24) + b"SEFT"


def build_box(name, content):
    return struct.pack(">I", 8 + len(content)) + name + content


HEIC = (
    build_box(b"ftyp", b"heic\0\0\0\0mif1heic")
    + build_box(b"meta", bytes(99))
    + build_box(b"mdat", generate_random_bytes(9000))
)


@pytest.mark.parametrize("prefix", ["", "phone.zip/"])
def test_video_in_a_motion_photo_is_analysed(harness, prefix):
    video = make_clip(moving=True)
    motion = {
        "google.jpg": JPEG + video,
        "samsung.jpg": JPEG + b"MotionPhoto_Data" + video + SAMSUNG_INDEX,
        "motion.heic": HEIC + build_box(b"mpvd", video),
        "hidden.png": PNG + video,
    }
    still = {
        "a.jpg": JPEG,
        "b.jpg": JPEG + SAMSUNG_INDEX,
        "c.heic": HEIC,
        "truncated.png": PNG[:5000],
    }
    photos = motion | still
    for name, data in ({"phone.zip": build_zip(photos)} if prefix else photos).items():
        harness.write_file(name, data)
    files = harness.scan(pictures=False)
    for name, data in motion.items():
        picture, child = (
            files[prefix + name],
            files[f"{prefix}{name}/offset_{data.index(video)}.mp4"],
        )
        assert (child.status, child.verdict, child.duration) == (
            Status.COMPLETE,
            Verdict.FLAGGED,
            2,
        )
        assert (picture.sha256, child.sha256) == (compute_sha256(data), compute_sha256(video))
        assert (picture.kind, picture.status) == ("picture", Status.PARTIAL)
        assert ReasonCode.VIDEO_IN_PICTURE in picture.reason_codes
    assert harness.read_summary().pictures == len(photos)


def test_truncated_motion_photo_is_inconclusive(harness):
    harness.write_file("a.jpg", JPEG + make_clip(moving=False)[:-200])
    harness.scan()
    assert harness.read_files(verdict=Verdict.INCONCLUSIVE)


def test_sidecar_files_with_a_video_suffix_are_not_videos(harness):
    apple_double = b"\0\5\x16\7\0\2\0\0Mac OS X".ljust(4096, b"\0")
    path = "C:\\a.mp4\0".encode("utf-16-le")
    harmless = {
        "._a.MOV": apple_double,
        "._a.zip": apple_double,
        "$I1A2B3C.mp4": struct.pack("<3QI", 2, 12345, 1 << 57, len(path) // 2) + path,
        "$I4D5E6F.avi": struct.pack("<3Q", 1, 12345, 1 << 57) + path.ljust(520, b"\0"),
        "libx264.so.164": b"\x7fELF".ljust(1 << 18, b"\0"),
    }
    for name, data in harmless.items():
        harness.write_file(name, data)
    harness.write_file("._hiding.mov", apple_double + make_clip(moving=True))
    files = harness.scan()
    assert {files[name].status for name in harmless} == {Status.NOT_VIDEO}
    assert files["._hiding.mov"].verdict in (Verdict.FLAGGED, Verdict.INCONCLUSIVE)


def test_alert_list_matches_readable_and_unreadable_archives(harness):
    inner, unreadable = (
        build_zip({"a.mp4": make_clip(moving=False)}),
        b"7z\xbc\xaf\x27\x1c" + generate_random_bytes(99),
    )
    harness.write_file("outer.zip", build_zip({"talk.pptx": inner}))
    harness.write_file("locked.7z", unreadable)
    harness.write_file("odd.zip", generate_random_bytes(99))
    before = {name: (file.status, file.reason) for name, file in harness.scan().items()}
    alerts = harness.directory / "alerts"
    alerts.write_text(f"{compute_sha256(inner)}\n{compute_sha256(unreadable)}\n")
    for _ in range(2):
        files = harness.scan(alert=[alerts])
        flagged = {name for name, file in files.items() if file.verdict is Verdict.FLAGGED}
        assert flagged == {"outer.zip/talk.pptx", "locked.7z"}
        assert {name: (file.status, file.reason) for name, file in files.items()} == before


def test_windows_is_refused_with_a_message(monkeypatch):
    monkeypatch.setattr(cli, "os", SimpleNamespace(name="nt"))
    with pytest.raises(SystemExit, match="Windows is not supported"):
        cli.main()

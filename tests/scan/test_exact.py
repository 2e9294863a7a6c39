"""`--exact` decodes every frame without approximation, and the case records the mode."""

import zipfile

import av
import pytest

from sensiscan.errors import UsageError
from sensiscan.exports.jsonl import serialize_file
from sensiscan.media import decoder
from sensiscan.media.frame import DecodedFrame, FrameGeometry
from tests.support.clips import generate_moving_square, read_clip, write_clip
from tests.support.scanning import make_clip


def test_exact_decoding_gives_every_frame_of_a_plain_decoder(tmp_path, monkeypatch):
    monkeypatch.setattr(decoder, "MIN_LARGE_FRAME_PIXELS", 0)
    clip = write_clip(tmp_path / "a.mp4", generate_moving_square(50), crf=35)
    with av.open(str(clip)) as container:
        frames = [DecodedFrame(frame, FrameGeometry(), 0, 0) for frame in container.decode()]
    expected, exact, approximate = (
        [frame.to_grey(96, 64).tobytes() for frame in decoded]
        for decoded in (frames, *(read_clip(clip, motion=True, exact=e)[0] for e in (True, False)))
    )
    assert exact == expected
    assert len(approximate) < len(expected)
    assert not set(approximate) <= set(expected)


def test_exact_scan_redoes_only_approximate_results(harness):
    def scan_modes(**options):
        files = harness.scan(**options)
        return {serialize_file(file)["mode"] for file in files.values() if file.kind == "video"}

    harness.write_file("a.mp4", make_clip(moving=True))
    with zipfile.ZipFile(harness.drive / "b.zip", "w") as archive:
        archive.writestr("b.mp4", make_clip(moving=False))
    assert scan_modes() == {"approximate"}
    assert scan_modes(exact=True) == {"exact"}
    assert len(harness.analyses) == 2
    for exact in (True, False):
        assert (scan_modes(exact=exact), harness.analyses) == ({"exact"}, [])


def test_exact_and_triage_exclude_each_other(harness):
    with pytest.raises(UsageError, match="--exact"):
        harness.scan(exact=True, triage=True)

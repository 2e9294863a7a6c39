"""Clips of the confirmed seconds."""

import csv
import subprocess

import numpy as np
import pytest

from sensiscan import Limits, SensiscanError, decide, export
from sensiscan.errors import UsageError
from tests.support.clips import generate_tone, read_clip, write_clip
from tests.support.scanning import compute_sha256, make_clip

FRAME_RATE, GREY_STEP = 10, 6


def export_clips(harness):
    directory = harness.directory / "clips"
    result = export(harness.case, directory, "clips", examiner="Bo", limits=Limits(jobs=1))
    rows = csv.DictReader((directory / "manifest.csv").read_text("utf-8-sig").splitlines())
    return result, directory, list(rows)


def confirm(harness, name, *spans):
    decide(harness.case, name, examiner="Ana", concept="motion", outcome="confirmed", spans=spans)


def test_clips_have_exactly_the_confirmed_frames_and_their_provenance(harness):
    """A frame's brightness is its index, and only the second span has sound."""
    frames = [np.full((48, 64), GREY_STEP * index, np.uint8) for index in range(40)]
    audio = np.concatenate([0 * generate_tone(2), generate_tone(2)])
    source = write_clip(
        harness.drive / "a.mp4", frames, FRAME_RATE, gop=40, audio=audio, rotation=90
    )
    harness.write_file("whole.mp4", make_clip(moving=True))
    harness.write_file("changed.mp4", make_clip(moving=True, seed=1))
    harness.write_file("unreviewed.mp4", make_clip(moving=True, seed=2))
    harness.scan(label="USB")
    confirm(harness, "a.mp4", "0.5-1.2", "3-4")
    confirm(harness, "whole.mp4")
    confirm(harness, "changed.mp4", "0-1")
    harness.write_file("changed.mp4", b"other content")
    result, directory, rows = export_clips(harness)
    assert (result.count, result.complete, len(rows)) == (3, False, 4)
    first, second, changed, whole = sorted(rows, key=lambda row: row["path"])
    for row, indices, amplitude in ((first, range(5, 12), 0), (second, range(30, 40), 0.5)):
        decoded, blocks, coverage = read_clip(
            directory / row["clip"], motion=True, audio=True, exact=True
        )
        assert [round(f.to_grey(4, 4).mean() / GREY_STEP) for f in decoded] == list(indices)
        assert decoded[0].size == (48, 64)
        assert coverage.duration == pytest.approx(len(indices) / FRAME_RATE, abs=0.01)
        rms = np.concatenate([block.samples for block in blocks]).std()
        assert rms == pytest.approx(amplitude / np.sqrt(2), abs=0.05)
    names = ("exhibit", "path", "sha256", "start", "end", "decided_by", "exported_by", "re_encoded")
    assert [first[name] for name in names] == [
        *(
            "USB",
            str(source),
            compute_sha256(source.read_bytes()),
            "0.5",
            "1.2",
            "Ana",
            "Bo",
            "true",
        )
    ]
    assert whole["re_encoded"] == "false"
    assert (directory / whole["clip"]).read_bytes() == make_clip(moving=True)
    assert (changed["clip"], "no longer matches" in changed["not_exported_because"]) == ("", True)
    subprocess.run(["sha256sum", "--strict", "-c", "SHA256SUMS"], cwd=directory, check=True)
    assert {path.stat().st_mode & 0o077 for path in (directory, *directory.iterdir())} == {0}


def test_no_directory_is_left_without_a_confirmation_or_evidence(harness):
    path = harness.write_file("a.mp4", make_clip(moving=True))
    harness.scan()
    with pytest.raises(UsageError, match="no examiner has confirmed"):
        export_clips(harness)
    confirm(harness, "a.mp4", "0-1")
    path.unlink()
    with pytest.raises(SensiscanError, match=r"no clip could be made.*not mounted"):
        export_clips(harness)
    assert not (harness.directory / "clips").exists()

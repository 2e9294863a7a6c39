"""A model that sensiscan 0.1.0 trained must keep its identity and its scores.

The fixture was trained on generated clips of oscillating discs (`make_moving_frames`).
Never regenerate the fixture with newer code.
"""

from pathlib import Path

import pytest

from sensiscan import load_model
from sensiscan.analysis.video import analyse_video
from tests.support.clips import write_clip
from tests.support.models import make_moving_frames

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "model_format_1"
EXPECTED_SHA256 = "ac398f33b28087d45948e7d21aa6ce73aa5950a0041475c7985a3b24b1a8c64a"
EXPECTED_SCORES = [0.000002, 0.000466, 0.107795, 0.890476, 0.998757, 0.891469, 0.109363, 0.000745]


def test_format_1_model_keeps_its_hash_and_scores(tmp_path):
    model = load_model(FIXTURE_DIRECTORY)
    assert (model.info.sha256, model.info.threshold) == (EXPECTED_SHA256, 0.72)
    frames = [
        frame
        for seconds, hertz in ((3, 0.5), (3, 2.5), (2, 0.5))
        for frame in make_moving_frames(seconds, seed=99, hertz=hertz)
    ]
    with write_clip(tmp_path / "input.mp4", frames, crf=26).open("rb") as file:
        timeline = analyse_video(file, "input.mp4", [model]).timelines[EXPECTED_SHA256]
    # The tolerance allows for the rounding of other SIMD levels.
    assert timeline.seconds.tolist() == pytest.approx(EXPECTED_SCORES, abs=1e-4)
    assert timeline.score == pytest.approx(max(EXPECTED_SCORES), abs=1e-4)

import shutil

import numpy as np
import pytest

from sensiscan.errors import UsageError
from sensiscan.models.loader import save_model
from sensiscan.timeline.segments import find_segments
from sensiscan.training.dataset import load_clips
from sensiscan.training.ensemble import fit_ensemble
from sensiscan.training.progress import Progress
from tests.support.clips import write_clip
from tests.support.models import write_motion_model
from tests.support.networks import compute_timeline, write_frame_model

MAGENTA, RED, BLUE = (220, 0, 220), (220, 0, 20), (20, 0, 220)


def write_colour_clip(path, colours, seed=0):
    """Write one second of each colour."""
    rng = np.random.default_rng(seed)
    shades = np.repeat(colours, 5, axis=0) + rng.integers(0, 30, (5 * len(colours), 3))
    return write_clip(path, (np.full((16, 16, 3), s, np.uint8) for s in shades), 5, gop=5)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Neither member alone can distinguish magenta from both red and blue."""
    directory = tmp_path_factory.mktemp("colours")
    for seed, colour in enumerate([MAGENTA, MAGENTA, RED, BLUE] * 3):
        class_name = "positive" if colour == MAGENTA else "negative"
        write_colour_clip(directory / class_name / f"{seed}.mp4", [colour] * 3, seed)
    (directory / "negative" / "empty.mp4").touch()
    return load_clips([directory], Progress())


def fit_magenta_ensemble(clips, members, method="average", progress=None):
    progress = progress or Progress(jobs=1)
    return fit_ensemble(clips, members, method, progress, "magenta")


@pytest.mark.parametrize("method", ["average", "concatenate"])
@pytest.mark.parametrize("selection", ["stills", "optimal"])
def test_ensemble_outperforms_members_and_is_self_contained(tmp_path, clips, method, selection):
    members = [
        write_frame_model(tmp_path / "members" / name, positive=plane, selection=selection)
        for name, plane in (("red", 0), ("blue", 2))
    ]
    messages = []
    manifest, files = fit_magenta_ensemble(
        clips, members, method, Progress(say=messages.append, jobs=2)
    )
    save_model(tmp_path / "ensemble", manifest, files)
    shutil.rmtree(tmp_path / "members")

    assert ["empty.mp4" in message for message in messages] == [True]
    (rates,) = manifest.error_rates
    assert (rates.positives, rates.true_positive_rate, rates.true_negative_rate) == (6, 1, 1)
    for colour in (MAGENTA, RED, BLUE):
        clip = write_colour_clip(tmp_path / "new.mp4", [colour] * 4, seed=99)
        flagged = compute_timeline(clip, tmp_path / "ensemble").score >= manifest.threshold
        assert flagged == (colour == MAGENTA)


def test_ensemble_finds_short_event_in_long_video(tmp_path, clips):
    members = [write_frame_model(tmp_path / str(plane), positive=plane) for plane in (0, 2)]
    manifest, files = fit_magenta_ensemble(clips, members)
    save_model(tmp_path / "ensemble", manifest, files)
    clip = write_colour_clip(tmp_path / "long.mp4", [RED] * 100 + [MAGENTA] * 10 + [BLUE] * 100)
    (segment,) = find_segments(
        compute_timeline(clip, tmp_path / "ensemble"), manifest.threshold, None
    )
    assert (segment.start, segment.end) == pytest.approx((100, 110), abs=2)


def test_members_must_be_at_least_two_frame_models(tmp_path, clips):
    with pytest.raises(UsageError, match="two members"):
        fit_magenta_ensemble(clips, ["nudity"])
    with pytest.raises(UsageError, match="cannot be a member"):
        fit_magenta_ensemble(clips, ["nudity", write_motion_model(tmp_path / "motion")])

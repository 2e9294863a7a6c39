import numpy as np
import pytest

from sensiscan.timeline.segments import compute_verdict, find_segments
from sensiscan.types import Segment, Status, Timeline, Verdict


def test_segments_have_mean_score_and_are_clipped_to_duration():
    timeline = Timeline(1.0, np.array([0.5, 1, 0.25, np.nan, 0.75], np.float32))
    assert find_segments(timeline, 0.5, 4.4) == [Segment(0, 2, 0.75), Segment(4, 4.4, 0.75)]


@pytest.mark.parametrize("status", Status)
def test_not_flagged_requires_score_and_complete_status(status):
    assert (compute_verdict(0.1, 0.5, status) is Verdict.NOT_FLAGGED) == (status is Status.COMPLETE)
    assert compute_verdict(None, 0.5, status) is Verdict.INCONCLUSIVE
    assert compute_verdict(0.5, 0.5, status) is Verdict.FLAGGED

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensiscan.media.timestamps import (
    MAX_FRAME_GAP_SECONDS,
    MAX_STREAM_FRAME_GAP_SECONDS,
    MAX_TOTAL_GAP_SECONDS,
    StreamClock,
)


def assign_times(timestamps, *, may_reset=False, origin=0):
    clock = StreamClock(origin, 0.1, may_reset, max_lead_seconds=1)
    return [round(clock.assign_time(pts, None, None), 6) for pts in timestamps]


@pytest.mark.parametrize(
    ("timestamps", "expected"),
    [
        ([0, 0.3, 0.1, 0.2], [0, 0.3, 0.1, 0.2]),
        ([None, None, None], [0, 0.1, 0.2]),
        ([0, 600, 600.1], [0, 600, 600.1]),
        ([0, 9, 0, 0.1], [0, 9, 9.1, 9.2]),
        ([0, 1e9, 1e9 + 0.1], [0, 0.1, 0.2]),
        ([0, 0.1, 1e9, 0.3, 0.4], [0, 0.1, 0.2, 0.3, 0.4]),
    ],
    ids=["reordered", "missing", "long-gap", "reset", "implausible", "one-wrong"],
)
def test_timestamps_are_converted_to_playback_times(timestamps, expected):
    assert assign_times(timestamps) == expected


def test_broadcast_timestamps_may_start_late_and_jump():
    assert assign_times([500, 500.1, 900, 900.1], may_reset=True, origin=500) == [0, 0.1, 0.2, 0.3]


@pytest.mark.parametrize("cycle", [1, 5])
def test_time_advances_when_timestamps_repeat(cycle):
    assert max(assign_times([n % cycle / 10 for n in range(1000)])) > 10


def test_total_gap_time_is_limited():
    assert (
        max(assign_times([n * (MAX_FRAME_GAP_SECONDS - 1) for n in range(1000)]))
        < MAX_TOTAL_GAP_SECONDS + 100
    )


@given(st.lists(st.none() | st.floats(-1e12, 1e12) | st.floats(-20, 20), min_size=1))
def test_any_timestamps_give_bounded_times(timestamps):
    times = assign_times(timestamps, may_reset=True)
    assert min(times) >= -1
    assert max(times) <= MAX_STREAM_FRAME_GAP_SECONDS * len(timestamps)

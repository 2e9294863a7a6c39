from types import SimpleNamespace

import numpy as np

from sensiscan.channels.keyframes import MAX_CANDIDATE_COUNT, CandidatePool
from sensiscan.timeline.frame_sampling import NEIGHBOUR_OFFSETS


def test_candidate_pool_is_bounded_and_evenly_spaced_and_keeps_neighbours():
    pool = CandidatePool("optimal", lambda frame: frame.time, NEIGHBOUR_OFFSETS)
    for index in range(20_000):
        pool.add_frame(
            SimpleNamespace(time=index, to_grey=lambda *size: np.zeros((2, 2), np.uint8))
        )
    candidates = pool.select_frames(20_000)
    assert MAX_CANDIDATE_COUNT / 2 <= len(candidates) <= MAX_CANDIDATE_COUNT
    assert set(np.diff([candidate.time for candidate in candidates])) == {256}
    assert candidates[-1].time > 20_000 - 256
    for candidate in candidates:
        times = {offset: candidate.time + offset for offset in NEIGHBOUR_OFFSETS}
        assert candidate.neighbours == {o: (t, t) for o, t in times.items() if t >= 0}

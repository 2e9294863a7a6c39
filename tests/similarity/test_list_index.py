import numpy as np
import pytest

from sensiscan.kernels import pdq
from sensiscan.similarity.frames import FRAME_DTYPE
from sensiscan.similarity.list_index import ListIndex


@pytest.mark.parametrize(
    ("hash_count", "index_class"), [(100, "IndexBinaryFlat"), (2600, "IndexBinaryMultiHash")]
)
def test_index_finds_exactly_the_hashes_within_the_distance(hash_count, index_class):
    rng = np.random.default_rng(0)
    hashes = rng.integers(0, 256, (hash_count, pdq.HASH_BYTES), np.uint8)
    index = ListIndex([(each.tobytes(), None) for each in hashes])
    assert type(index._index).__name__ == index_class
    batch, expected = [], []
    for distance in range(pdq.MAX_MATCH_DISTANCE + 3):
        entry_index = int(rng.integers(hash_count))
        bits = np.unpackbits(hashes[entry_index])
        # Evenly spaced bits are the worst case for an index of a hash's parts.
        bits[np.linspace(0, len(bits), distance, endpoint=False, dtype=int)] ^= 1
        frames = np.zeros(1, FRAME_DTYPE)
        frames["pdq"], frames["quality"] = np.packbits(bits), 100
        frames["grid"] = rng.integers(0, 256, frames["grid"].shape)
        batch.append((frames, False))
        expected.append((distance, 0, entry_index) if distance <= pdq.MAX_MATCH_DISTANCE else None)
    assert index.find_matches(batch) == expected

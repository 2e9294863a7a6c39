"""Compares the signature search with Python's regular expressions, at every SIMD level."""

import random
import re
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensiscan.kernels import native
from sensiscan.kernels.signature_search import MAX_HIT_COUNT, SignatureSet

ALPHABET = b"\0\0\1\x10\x11a\x81\xff"


def create_pattern(rng):
    """Return a pattern and bytes that match it."""
    example = b"a" + bytes(rng.choices(ALPHABET, k=rng.randint(7, 15)))
    example = example[1:4] + example[:1] + example[4:]
    atoms = [rb"\x%02x" % byte for byte in example]
    for index in rng.sample([0, 1, 2, *range(4, len(atoms))], 3):
        atoms[index] = rng.choice([b".", rb"[%s\x40-\x4f]" % atoms[index]])
    return b"".join(atoms), example


@given(st.integers(0, 2**32), st.sampled_from([0, 7, 30, 1100, 9000]), st.integers(1, 64))
def test_hits_match_regular_expressions(seed, size, pattern_count):
    rng = random.Random(seed)
    patterns, examples = zip(*(create_pattern(rng) for _ in range(pattern_count)), strict=True)
    data = bytearray(rng.choice([bytes(size), rng.randbytes(size), rng.choices(ALPHABET, k=size)]))
    for offset in [0, size, *rng.choices(range(size + 1), k=rng.choice([5, 100]))]:
        data[offset:offset] = rng.choice(examples)
    data = bytes(data[: len(data) - rng.randrange(2)])
    start = rng.choice([0, rng.randrange(len(data) + 2)])
    alternatives = re.compile(b"(?=%s)" % b"|".join(b"(%s)" % p for p in patterns), re.DOTALL)
    expected = [(m.start(), m.lastindex - 1) for m in alternatives.finditer(data, start)]
    signature_set = SignatureSet(patterns)
    for level in native.get_supported_levels():
        with mock.patch.object(native, "simd_level", level):
            assert signature_set.find_hits(data, start) == expected[:MAX_HIT_COUNT], level.name


@pytest.mark.parametrize("pattern", [b"short", b"x" * 17, rb"\0\0\0\0....abc"])
def test_unsupported_pattern_is_rejected(pattern):
    with pytest.raises(ValueError, match="pattern"):
        SignatureSet([pattern])

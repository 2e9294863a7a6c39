import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sensiscan.timeline.snippets import SnippetLayout, compute_overlap_fractions


def test_fusion_vector_length_matches_equation_6_2():
    layouts = [SnippetLayout(length, step) for length, step in [(5, 2), (3, 2), (10, 7), (5, 5)]]
    assert sum(layout.overlap for layout in layouts) == 8


@given(st.integers(2, 20), st.integers(2, 20), st.integers(1, 60))
def test_each_second_gets_exactly_the_snippets_that_contain_it(length, step, duration):
    layout = SnippetLayout(max(length, step) / 2, min(length, step) / 2)
    spans = layout.compute_spans(duration)
    assert (spans[0, 0], spans[-1, 1]) == (0, duration)
    rows = layout.align_to_seconds(np.arange(len(spans), dtype=float), duration)
    for second, row in enumerate(rows):
        contains_midpoint = (spans[:, 0] <= second + 0.5) & (second + 0.5 < spans[:, 1])
        assert set(row) == set(np.flatnonzero(contains_midpoint))


def test_each_second_gets_both_half_second_snippets():
    assert SnippetLayout(0.5, 0.5).align_to_seconds(np.arange(4.0), 2).tolist() == [[1, 0], [3, 2]]


def test_compute_overlap_fractions():
    spans = np.array([[0, 2], [1, 5], [6, 7], [3, 3.5]])
    fractions = compute_overlap_fractions(spans, np.array([[1, 2], [3, 4.0]]))
    assert fractions.tolist() == [0.5, 0.5, 0, 1]

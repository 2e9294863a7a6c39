import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sensiscan.channels.base import Features
from sensiscan.kernels.fisher import Codebook
from sensiscan.models.snippet.detector import ScoreFusion
from sensiscan.models.snippet.encoder import SnippetEncoder, find_encodable_snippets
from sensiscan.timeline.snippets import SnippetLayout
from sensiscan.training.codebook import fit_mixture

LAYOUTS = [
    SnippetLayout(*shape) for shape in [(2, 1), (5, 2), (1.5, 1), (0.5, 0.5), (3, 3), (None,)]
]


def make_codebook(rng, width):
    mixture = fit_mixture(rng.normal(size=(99, width)).astype(np.float32), 3, rng)
    return Codebook(np.zeros(width, np.float32), np.eye(width, dtype=np.float32), mixture)


@given(
    st.integers(0, 999),
    st.sampled_from(LAYOUTS),
    st.floats(0.04, 20),
    st.sampled_from([0, 30, 9000]),
)
def test_streaming_equals_encoding_each_snippet_separately(seed, snippets, duration, row_count):
    rng = np.random.default_rng(seed)
    codebooks = [make_codebook(rng, 2), make_codebook(rng, 3)]
    times = np.sort(rng.uniform(0, duration, row_count))
    values = rng.normal(1, 1, (row_count, 5)).astype(np.float32)

    encoder, vectors = SnippetEncoder(codebooks, snippets, 5), {}
    for rows in np.split(np.arange(row_count), np.sort(rng.integers(0, row_count + 1, 6))):
        vectors.update(encoder.add_features(Features(times[rows], values[rows])))
    vectors.update(encoder.finish(duration))

    is_encodable = find_encodable_snippets(times, snippets, duration, 5)
    assert list(vectors) == np.flatnonzero(is_encodable).tolist()
    for index, vector in vectors.items():
        start, end = snippets.compute_spans(duration)[index]
        column_groups = np.hsplit(values[(start <= times) & (times < end)], [2])
        expected = [
            c.compute_vector(c.compute_statistics(p))
            for c, p in zip(codebooks, column_groups, strict=True)
        ]
        np.testing.assert_allclose(vector, np.concatenate(expected) / 2**0.5, atol=5e-3)


@given(
    st.integers(0, 999),
    st.sampled_from(LAYOUTS),
    st.lists(st.floats(0.01, 19.99), max_size=6, unique=True),
    st.sampled_from([0, 30, 900]),
)
def test_merged_encoders_equal_a_single_encoder(seed, snippets, boundaries, row_count):
    rng = np.random.default_rng(seed)
    codebooks, times = [make_codebook(rng, 2)], np.sort(rng.uniform(0, 20, row_count))
    values = rng.normal(1, 1, (row_count, 2)).astype(np.float32)

    def encode_range(edges, vectors):
        encoder = SnippetEncoder(codebooks, snippets, 5, start_seconds=edges[0])
        if len(edges) == 2:
            rows = slice(*np.searchsorted(times, edges))
            vectors += encoder.add_features(Features(times[rows], values[rows]))
        else:
            middle = rng.integers(1, len(edges) - 1)
            for half in edges[: middle + 1], edges[middle:]:
                vectors += encoder.merge_state(encode_range(half, vectors).export_state())
        return encoder

    single_pass, chunked = [], []
    single_pass += encode_range([0, 20], single_pass).finish(20)
    chunked += encode_range([0, *sorted(boundaries), 20], chunked).finish(20)
    assert sorted(index for index, _ in chunked) == [index for index, _ in single_pass]
    for index, vector in single_pass:
        np.testing.assert_allclose(dict(chunked)[index], vector, atol=5e-3)


def test_tied_vote_scores_exactly_one_half():
    vote = ScoreFusion("vote")
    scores = np.array([[0.9, 0.6], [0.4, 0.1], [0.7, 0.2], [np.nan, np.nan]])
    assert vote.score_file(vote.score_seconds(scores)) == 0.5

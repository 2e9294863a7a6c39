from pathlib import Path, PurePath
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensiscan.case.decision_recorder import normalize_spans
from sensiscan.errors import DatasetError
from sensiscan.training.annotation_writer import write_spans
from sensiscan.training.annotations import VideoIndex, read_spans

VIDEO_A, VIDEO_B = PurePath("a.mp4"), PurePath("b.mp4")
UNUSUAL_PATHS = [PurePath(name) for name in ("=1+1.mp4", "#1.mp4", 'é;,"\n.mp4', "deep/a.mp4")]
VIDEO_INDEX = VideoIndex([VIDEO_A, VIDEO_B])
UNRELATED_ROWS = "Yard cameras;;;\r\n\r\nWho;End;Video;Start\r\nÅsa;0:09;B;0:07\r\n# checked\r\n"


def edit_annotations(directory, text, spans):
    csv_path = directory / "annotations.csv"
    csv_path.write_bytes(text.encode())
    write_spans(csv_path, VIDEO_INDEX, VIDEO_A, spans)
    assert (directory / ".annotations.csv.original").read_bytes() == text.encode()
    return csv_path.read_bytes().decode("utf-8-sig")


@pytest.mark.parametrize(
    ("spans", "expected_rows"),
    [
        ([(1, 2), (5, 6.5)], '"two\nlines";0:02;a;0:01\r\n;6,5;a;5\r\n'),
        ([(1.234, 2), (5, 6.5)], '"two\nlines";2;a;1,2340\r\n;6,5;a;5\r\n'),
        ([(0, 9)], '"two\nlines";5;a;0\r\n;9;a;5\r\n'),
        ([(1, 2), (8, 9)], '"two\nlines";0:02;a;0:01\r\n;9;a.mp4;8\r\n'),
        (None, '"# removed: ""two\nlines"";0:02;a;0:01"\r\n'),
        ([], '"# removed: ""two\nlines"";0:02;a;0:01"\r\n;;a.mp4;\r\n'),
    ],
)
def test_user_cells_comments_and_formatting_are_preserved(tmp_path, spans, expected_rows):
    original_text = f'{UNRELATED_ROWS}"two\nlines";0:02;a;0:01\r\n;6,5;a;5'
    assert edit_annotations(tmp_path, original_text, spans) == UNRELATED_ROWS + expected_rows


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_encoding_is_preserved(tmp_path, encoding):
    csv_path = tmp_path / "annotations.csv"
    text = "file,start,end,why\nb,1,2,coup porté à la tête\n"
    csv_path.write_text(text, encoding)
    write_spans(csv_path, VIDEO_INDEX, VIDEO_A, [(3, 4)])
    assert csv_path.read_bytes() == f"{text}a.mp4,3,4,\n".encode(encoding)


def test_unusual_names_round_trip_and_start_no_formula(tmp_path):
    csv_path = tmp_path / "annotations.csv"
    expected = {
        file: [(n, n + 1.5)] if n % 2 == 0 else []
        for n, file in enumerate([*UNUSUAL_PATHS, VIDEO_A])
    }
    for file, spans in expected.items():
        write_spans(csv_path, VideoIndex(expected), file, spans)
    assert read_spans(csv_path, VideoIndex(expected)) == expected
    assert csv_path.read_text("utf-8-sig").splitlines()[:2] == [
        "file,start,end",
        "./=1+1.mp4,0,1.5",
    ]


@pytest.mark.parametrize(
    ("text", "file"),
    [("file,start,end\nb,9,1\n", VIDEO_A), ("file,start,end\nb,1,9\n", PurePath("c\\d.mp4"))],
)
def test_file_is_unchanged_if_the_edit_would_not_round_trip(tmp_path, text, file):
    csv_path = tmp_path / "annotations.csv"
    csv_path.write_text(text)
    with pytest.raises(DatasetError):
        write_spans(csv_path, VideoIndex([VIDEO_B, file]), file, [(1, 2)])
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]


START_AND_LENGTH = st.tuples(st.integers(0, 20), st.integers(1, 8))
SPAN_LISTS = st.lists(START_AND_LENGTH.map(lambda pair: (pair[0] / 8, sum(pair) / 8)), max_size=5)


@given(SPAN_LISTS, st.lists(SPAN_LISTS, min_size=1, max_size=3))
def test_arbitrary_edits_round_trip_and_preserve_remarks(rows, edits):
    with TemporaryDirectory() as directory:
        csv_path = Path(directory, "annotations.csv")
        lines = [f"a,{start},{end},remark {n}\n" for n, (start, end) in enumerate(rows)]
        csv_path.write_text("".join(["file,start,end,why\n", *lines, "b,1.5,2,other\n"]))
        for edit in map(normalize_spans, edits):
            write_spans(csv_path, VIDEO_INDEX, VIDEO_A, edit)
            assert read_spans(csv_path, VIDEO_INDEX) == {VIDEO_A: edit, VIDEO_B: [(1.5, 2)]}
        assert all(f"remark {n}" in csv_path.read_text() for n in range(len(rows)))


def test_name_with_an_embedded_formula_is_quoted(tmp_path):
    csv_path, file = tmp_path / "annotations.csv", PurePath("a;=1+1;.mp4")
    write_spans(csv_path, VideoIndex([file]), file, [(1, 2)])
    assert csv_path.read_text().splitlines()[1].startswith('"a;=1+1;.mp4"')

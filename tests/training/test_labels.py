import math
from pathlib import PurePath

import pytest

from sensiscan import Progress
from sensiscan.errors import DatasetError
from sensiscan.training.annotation_writer import write_spans
from sensiscan.training.annotations import VideoIndex, read_spans
from sensiscan.training.dataset import load_clips, warn_about_datasets
from tests.support.scanning import make_clip

A, B, C = map(PurePath, ["a.mp4", "b.mp4", "c.mp4"])
INDEX = VideoIndex([A, B, C])
TABLE = "file,start,end,Label\na,0,1,Fight\na,1,2,skating\nb,0,1,skating\nc,,,fight\n"


def test_rows_with_another_label_are_negative(harness):
    for seed, video in enumerate((A, B, C)):
        harness.write_file(video, make_clip(False, seed=seed))
    harness.write_file("annotations.csv", TABLE.encode())
    messages = []
    clips = load_clips([harness.drive], Progress(say=messages.append), "fight")
    assert [clip.spans for clip in clips] == [((0, 1),), (), ((0, math.inf),)]
    assert "are negative: 'skating' (2)" in messages[0]
    warn_about_datasets(clips, Progress(say=messages.append))
    assert "no groups in drive" in messages[1]
    assert "everyday negatives" in messages[2]


@pytest.mark.parametrize(
    ("table", "concept", "message"),
    [
        (TABLE, "violence", "'fight', 'skating', but none is the concept 'violence'"),
        (TABLE.replace("Label", "Event"), "fight", "line 3: the column 'Event' has 'skating'"),
        (TABLE, None, "there is no --concept"),
        (TABLE + "b,1,2,fighting\n", "fight", "line 6: the label 'fighting' resembles"),
    ],
)
def test_ambiguous_labels_are_rejected(tmp_path, table, concept, message):
    (tmp_path / "table.csv").write_text(table)
    with pytest.raises(DatasetError, match=message):
        read_spans(tmp_path / "table.csv", INDEX, concept)


def test_editing_keeps_the_rows_of_other_labels(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text(TABLE)
    write_spans(path, INDEX, A, None, "fight")
    write_spans(path, INDEX, B, [(0.5, 3)], "fight")
    assert read_spans(path, INDEX, "fight") == {A: [], B: [(0.5, 3)], C: [(0, math.inf)]}
    assert "a,1,2,skating\nb,0,1,skating\n" in path.read_text()

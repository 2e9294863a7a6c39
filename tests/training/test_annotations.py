from pathlib import PurePath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensiscan.errors import DatasetError
from sensiscan.training.annotations import VideoIndex, parse_time, read_groups, read_spans

FIGHT, BRAWL = PurePath("positive/fight.mp4"), PurePath("positive/day 2/Briga_São.mp4")
VIDEOS = VideoIndex([FIGHT, BRAWL, *map(PurePath, ["positive/x.mp4", "negative/x.mp4"])])
EXPECTED = {FIGHT: [(5, 12.5), (3723.25, 3730)], BRAWL: [(75, 90)]}


def parse_table(tmp_path, text, encoding="utf-8", reader=read_spans):
    path = tmp_path / "table.csv"
    path.write_bytes(text.encode(encoding))
    return reader(path, VIDEOS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "file,start,end\npositive/fight.mp4,5,12.5\nfight.mp4,3723.25,3730\nBriga_São.mp4,75,90\n",
        "Case 7, marked in May\r\n;;\r\nFILE;Start (s);End (s);Note\r\n\r\n"
        "POSITIVE\\FIGHT.MP4;5;12,5;a\r\nfight;3.723,25;3730\r\n;;;\r\n"
        "D:\\set\\positive\\day 2\\briga_são.mp4;1:15;01:30;\r\n",
        "sep=\t\nend time\tFile Name\tstart_time\n0:10\t./positive/fight.mp4\t0:05\n"
        "00:00:12.500\tfight.mp4\t8 s\n1:02:10\tfight.mp4\t1:02:03,25\n"
        "1m30s\tday 2/Briga_Sa\u0303o.mp4\t 75 \n",
    ],
)
def test_spreadsheet_dialects_give_the_same_spans(tmp_path, text, encoding):
    assert parse_table(tmp_path, text, encoding) == EXPECTED


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (",1,2", "file cell is empty"),
        ("other.mp4,1,2", "no video 'other.mp4'"),
        ("negative/fight.mp4,1,2", "no video"),
        ("x.mp4,1,2", "matches"),
        ("negative/x.mp4,1,2", "is in negative/"),
        ("fight.mp4,9,2", "end 2 s"),
        ("fight.mp4,-1,2", "'-1' is not seconds"),
        ("fight.mp4,1", "end ''"),
        ("fight.mp4,nan,2", "'nan'"),
        ("fight.mp4,1:75,200", "'1:75'"),
        ("fight.mp4,1,5,2,5", "more cells"),
        ('fight.mp4,1,"1,250"', "thousands"),
    ],
)
def test_invalid_row_is_reported_with_line_number(tmp_path, row, message):
    with pytest.raises(DatasetError, match=f"line 4: .*{message}"):
        parse_table(tmp_path, f"Title\nfile,start,end\n\n{row}\n")


@pytest.mark.parametrize("text", ["", "fight.mp4,1,2\n", "file,start (ms),end (ms)\n"])
def test_table_without_valid_header_is_rejected(tmp_path, text):
    with pytest.raises(DatasetError, match=r"header|in seconds"):
        parse_table(tmp_path, text)


@given(st.integers(0, 10**8), st.sampled_from(".,"))
def test_all_time_formats_parse_to_the_same_value(milliseconds, decimal_mark):
    total_seconds, fraction = divmod(milliseconds, 1000)
    minutes, seconds = divmod(total_seconds, 60)
    hours = f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    for text in (total_seconds, f"{minutes}:{seconds:02}", hours):
        assert parse_time(f"{text}{decimal_mark}{fraction:03}") == pytest.approx(
            milliseconds / 1000
        )


def test_time_with_ambiguous_unit_is_rejected():
    assert [parse_time(text) for text in ("1 15", "1 15 30", "1H30")] == [None] * 3
    unambiguous = ("1 200,5", "1m 30", "1h 30m", "1h30s", "1.5E+01")
    assert [parse_time(text) for text in unambiguous] == [1200.5, 90, 5400, 3630, 15]


@given(st.text("0123456789:.,hms -e"))
def test_parse_time_returns_none_or_nonnegative_seconds(text):
    assert (seconds := parse_time(text)) is None or seconds >= 0


def test_groups_are_case_insensitive_and_must_not_conflict(tmp_path):
    text = "File;Group\nfight.mp4;Cam A\nBriga_São.mp4;cam a\npositive/x.mp4;\n"
    assert parse_table(tmp_path, text, reader=read_groups) == {FIGHT: "cam a", BRAWL: "cam a"}
    with pytest.raises(DatasetError, match=r"line 5: .* already in"):
        parse_table(tmp_path, text + "FIGHT.mp4;b\n", reader=read_groups)

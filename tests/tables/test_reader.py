import csv
import datetime
import io

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensiscan.errors import UsageError
from sensiscan.tables.reader import read_table
from sensiscan.user_text import decode_text, iter_lines, open_text

COLUMNS = {"file": "file(name)?", "start": "start"}
FAMILY = "\U0001f468\u200d\U0001f469\u200d\U0001f467"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("agressão.mp4", "cp1252"), ("“Câmera” €", "cp1252")]
    + [(f"{FAMILY}.mp4", encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16")],
)
def test_short_text_is_decoded_exactly(text, encoding):
    assert decode_text(text.encode(encoding)).text == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("padding", range(3))
def test_streamed_text_survives_a_character_across_the_sample_boundary(encoding, padding):
    lines = ["x" * padding + "\n", *["name" + "\U0001f468" * 500 + "\r\n"] * 600]
    assert list(iter_lines(open_text(io.BytesIO("".join(lines).encode(encoding))))) == lines


@given(
    st.lists(st.tuples(*[st.text('aã,;|" \n', max_size=5).map("x{}x".format)] * 2), max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from(["cp1252", "utf-8", "utf-16"]),
)
def test_written_rows_are_read_back(tmp_path_factory, rows, separator, encoding):
    path = tmp_path_factory.mktemp("table") / "table.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=separator).writerows([["Title"], ["File name", "Start"], *rows])
    assert [tuple(row.cells.values()) for row in read_table(path, COLUMNS).rows] == rows


def test_workbook_times_are_read_as_they_were_typed(tmp_path):
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    for row in (["Title"], ["File", "Start"], ["a", 1.25], ["b", datetime.time(1, 15)]):
        sheet.append(row)
    sheet["B4"].number_format = "h:mm"
    second_sheet = workbook.create_sheet("Day 2")
    for row in (["Start", "File"], [datetime.time(0, 1, 15), "agressão"]):
        second_sheet.append(row)
    workbook.save(tmp_path / "table.xlsx")
    rows = read_table(tmp_path / "table.xlsx", COLUMNS).rows
    assert [tuple(row.cells.values()) for row in rows] == [
        ("a", "1.25"),
        ("b", "1:15"),
        ("agressão", "0:01:15.000"),
    ]
    assert rows[2].location.endswith("sheet 'Day 2', line 2")


@pytest.mark.parametrize(
    ("body", "message"),
    [('a,1,"note\nb,2,\n', "line 2.*not closed"), ("a," * (1 << 20), "line 2 is longer")],
    ids=["quote", "length"],
)
def test_malformed_line_is_rejected(tmp_path, body, message):
    (tmp_path / "table.csv").write_text(f"file,start,note\n{body}")
    with pytest.raises(UsageError, match=message):
        read_table(tmp_path / "table.csv", COLUMNS)

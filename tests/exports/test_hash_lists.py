import csv
import json
import subprocess

import pytest

from sensiscan import Filter, Verdict, export, open_case
from sensiscan.hashlists import ListRole, load_hash_list
from tests.support.scanning import make_clip

HASH_LIST_FORMATS = [
    "vics",
    "vics-set",
    "hashes",
    "md5sum",
    "sha1sum",
    "sha256sum",
    "hashdeep",
    "iped",
]


@pytest.mark.parametrize("name", HASH_LIST_FORMATS)
def test_hash_list_matches_exactly_the_selected_files(reviewed_case, tmp_path, name):
    result = export(reviewed_case, tmp_path / "list", name, Filter(verdict=Verdict.FLAGGED))
    assert result.count == 3
    assert "1 file that an examiner rejected" in result.warnings[0]
    hash_list = load_hash_list(str(tmp_path / "list"), ListRole.ALERT)
    with open_case(reviewed_case) as case:
        for file in case.files(Filter(videos_only=True)):
            matched = hash_list.match(file.md5, file.sha1, file.sha256) is not None
            assert matched == (file.verdict is Verdict.FLAGGED)


def test_vics_category_comes_only_from_an_examiner(reviewed_case, tmp_path):
    export(reviewed_case, tmp_path / "out.json")
    text = (tmp_path / "out.json").read_text()
    document = json.loads(text)
    assert list(document) == ["@odata.context", "value"]
    assert document["@odata.context"].endswith("2.0.xml/Default/$metadata#Cases")
    assert "null" not in text
    (case,) = document["value"]
    media = {item["MediaFiles"][0]["FileName"]: item for item in case["Media"]}
    assert case["TotalMediaFiles"] == len(media) == 5
    categories = {name: item["Category"] for name, item in media.items() if "Category" in item}
    assert categories == {"confirmed": 2, "rejected": 0}
    confirmed = media["confirmed"]
    assert confirmed["MD5"].isupper()
    properties = {p["PropertyName"]: p["PropertyValue"] for p in confirmed["MediaMetadata"]}
    assert properties["sensiscan violence segments"] == "1.0-3.0"
    assert properties["examiner violence segments"] == "1.5-2.5"
    assert properties["examiner category signed"].startswith("=Examiner, 20")


def test_iped_alert_comes_only_from_a_confirmation(reviewed_case, tmp_path):
    export(reviewed_case, tmp_path / "out.csv", "iped")
    assert (tmp_path / "out.csv").read_bytes().startswith(b"MD5,")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row["status"] for row in rows] == ["alert", "", "", "alert", ""]
    assert rows[1]["decision"] == "violence rejected"


def test_duplicates_share_a_record_and_escaped_names_pass_sha256sum(harness):
    for name in ("new\nline\\.mp4", "caf\udce9.mp4"):
        harness.write_file(name, make_clip(moving=True))
    harness.scan()
    export(harness.case, harness.directory / "all.sha256")
    output = subprocess.check_output(
        ["sha256sum", "--strict", "-c", harness.directory / "all.sha256"]
    )
    assert output.count(b": OK") == 2
    assert export(harness.case, harness.directory / "all.txt").count == 1
    export(harness.case, harness.directory / "all.json")
    (media,) = json.loads((harness.directory / "all.json").read_text())["value"][0]["Media"]
    assert len(media["MediaFiles"]) == 2


def test_every_vics_set_record_has_tags_and_unflagged_files_are_reported(reviewed_case, tmp_path):
    result = export(reviewed_case, tmp_path / "set.json", "vics-set")
    assert [
        record["Tags"] for record in json.loads((tmp_path / "set.json").read_text())["value"]
    ] == [
        "violence",
        "violence rejected",
        "sensiscan flagged violence",
        "violence",
        "sensiscan not_flagged",
    ]
    assert "includes 1 unflagged file" in result.warnings[-1]

"""The HTML report in a real browser."""

import json
import re
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from sensiscan import FileKind, Filter, Status, decide, export, open_case
from sensiscan.case.categories import import_category_scheme
from sensiscan.case.records import FileState
from sensiscan.errors import UsageError
from sensiscan.evidence import registry
from sensiscan.exports.html.chart import build_chart
from sensiscan.exports.html.evidence_text import EvidenceText
from sensiscan.exports.recording_tags import describe_recording
from sensiscan.reasons import ReasonCode
from sensiscan.types import Analysis, Coverage, Timeline
from tests.exports.conftest import VIOLENCE, require_program
from tests.support.cases import add_file, add_video, make_model_info, write_case
from tests.support.clips import write_clip
from tests.support.models import make_moving_frames
from tests.support.networks import write_frame_model
from tests.support.pictures import encode_picture, make_picture
from tests.support.review import add_evidence_root, add_scored_video, launch_chromium
from tests.support.scanning import compute_sha256, make_clip

HTML_INJECTION = "\"'></style><img id=x src=x onerror=alert(1)><script>alert(1)</script>"


@pytest.fixture(scope="module")
def browser():
    require_program("chromium")
    with launch_chromium() as instance:
        yield instance


@pytest.fixture
def open_report(browser, tmp_path):
    """Export and open a report. Any error, dialog or other request fails the test."""
    page, events = browser.new_page(), []
    page.on("request", lambda r: r.url.startswith("data:") or events.append(r.url))
    for name in ("console", "pageerror"):
        page.on(name, lambda event: events.append(str(event)))
    page.on("dialog", lambda dialog: (events.append("dialog"), dialog.dismiss()))
    path = tmp_path / "report.html"

    def export_and_open(case, **options):
        export(case, path, **{"images": "none"} | options)
        page.goto(path.as_uri())
        return page

    yield export_and_open
    page.close()
    assert set(events) == {path.as_uri()}


def assert_visible_entries(page, *names):
    expect(page.locator("article:visible h3 bdi")).to_have_text(names)
    expect(page.locator("#index tr:visible .path")).to_have_text([re.compile(n) for n in names])


def read_counts(parent, selector):
    """Return the rows of a table of findings, by their heading."""
    rows = (text.split("\t") for text in parent.locator(f"{selector} tbody tr").all_inner_texts())
    return {heading: list(map(int, cells)) for heading, *cells in rows}


def print_to_text(page, tmp_path):
    page.pdf(path=tmp_path / "report.pdf")
    text = subprocess.check_output(
        [require_program("pdftotext"), tmp_path / "report.pdf", "-"], text=True
    )
    return " ".join(text.split())


def test_flagged_and_confirmed_files_are_ranked_sorted_and_filtered(open_report, reviewed_case):
    page = open_report(reviewed_case)
    assert_visible_entries(page, "confirmed", "missed", "undecided", "rejected")
    page.select_option("[name=order]", "flagged")
    assert_visible_entries(page, "undecided", "confirmed", "rejected", "missed")
    page.select_option("[name=outcome]", "confirmed")
    assert_visible_entries(page, "confirmed", "missed")
    page.fill("[name=score]", "0.5")
    assert_visible_entries(page, "confirmed")
    page.click("a.folder >> text=/d/b/")
    assert_visible_entries(page, "missed", "undecided")
    page.click("text=Reset")
    assert_visible_entries(page, "confirmed", "missed", "undecided", "rejected")


def test_decisions_are_signed_and_separate_from_the_scores(open_report, reviewed_case):
    page = open_report(reviewed_case)
    first = page.locator("#file-1")
    expect(first.locator(".segments")).to_have_text(
        ["Confirmed: 0:01.5-0:02.5", "Removed by the examiner: 0:01.0-0:01.5 0:02.5-0:03.0"]
    )
    expect(page.locator("#file-3 .segments")).to_have_text("Not reviewed: 0:00.0-0:05.0 (0.75)")
    for expected in ("violence confirmed at 0:01.5-0:02.5 =Examiner, 20", "<b id=note>second"):
        expect(first.locator(".review")).to_contain_text(expected)
    expect(page.locator("#verdicts tbody td")).to_have_text(["3", "2", "0", "1", "6"])
    assert read_counts(page, ".concepts") == {"violence": [2, 2, 1, 1, 1, 1, 4, 4]}
    expected_cells = ["2", "1", "3", "#1 /d/b/", "1", "1", "2", "#1 /d/a/"]
    expect(page.locator("#folders td")).to_have_text(expected_cells)


def test_threshold_override_changes_the_counts_and_is_stated(open_report, reviewed_case):
    page = open_report(reviewed_case, which=Filter(threshold=0.9))
    assert_visible_entries(page, "confirmed", "missed", "rejected")
    expect(page.locator("#verdicts tbody td")).to_have_text(["1", "4", "0", "1", "6"])
    assert read_counts(page, ".concepts") == {"violence": [2, 2, 1, 1, 0, 0, 3, 3]}
    expect(page.locator("#summary")).to_contain_text("do not hold at this threshold")


def test_entry_limit_exempts_confirmed_and_annotated_files_and_lists_the_overflow(
    open_report, reviewed_case
):
    page = open_report(reviewed_case, limit=1)
    assert_visible_entries(page, "confirmed", "missed", "rejected")
    expect(page.locator("#files .listing .path")).to_have_text(["/d/b/undecided"])


def test_printout_is_complete_and_states_an_active_filter(open_report, reviewed_case, tmp_path):
    page = open_report(reviewed_case)
    text = print_to_text(page, tmp_path)
    assert re.search(r"Page 1 of \d", text)
    assert text.count("Found at") == 4
    assert "Sort by" not in text
    page.fill("[name=text]", "B/UNDECIDED")
    text = print_to_text(page, tmp_path)
    assert text.count("Found at") == 1
    assert "Filtered by the reader (“B/UNDECIDED”): 1 of 4 shown" in text


def test_incomplete_files_error_rates_and_tampering_are_stated(open_report, tmp_path):
    rates = {"data": "rinks", "method": "folds", "positives": 80, "negatives": 200}
    rates |= {"true_positive_rate": 0.75, "true_negative_rate": None}
    model = replace(VIOLENCE, manifest=json.dumps({"error_rates": [rates]}))

    def populate(writer):
        add_file(
            writer,
            "/locked.7z",
            FileKind.CONTAINER,
            FileState(Status.UNREADABLE, ReasonCode.ENCRYPTED.describe("encrypted")),
        )
        add_video(writer, "/partial", {model: [0.1]}, Status.PARTIAL)
        add_video(writer, "/unscored", {model: []})

    case = write_case(tmp_path / "case.db", [model], populate)
    page = open_report(case)
    expect(page.locator("#incomplete .path")).to_have_text(["/locked.7z", "/partial", "/unscored"])
    expect(page.locator("#summary")).to_contain_text("/locked.7z (encrypted)")
    expect(page.locator("#files")).to_contain_text("may still contain relevant material")
    expect(page.locator("#models td")).to_have_text(
        ["rinks", "25.0% of 80", "not measured", "folds"]
    )
    expect(page.locator("#record")).to_contain_text("is intact")
    with closing(sqlite3.connect(case)) as db, db:
        db.execute("UPDATE results SET score = 0")
    expect(open_report(case).locator("#summary")).to_contain_text("The case was altered")


def test_flagged_file_is_listed_as_unscored_by_another_model(open_report, tmp_path):
    models = [VIOLENCE, make_model_info("nudity")]
    case = write_case(tmp_path / "case.db", models, lambda w: add_video(w, "/a", {VIOLENCE: [1]}))
    page = open_report(case)
    expect(page.locator("#summary")).to_contain_text("Of 1 recorded file, 1 could not be")
    expect(page.locator("#incomplete")).to_contain_text("not scored for nudity")


def test_names_tags_and_the_case_number_are_escaped(open_report, harness):
    name = HTML_INJECTION.replace("/", "") + "\u202e\udce9.mkv"
    tags = {"make": HTML_INJECTION, "location": "-22.8170-047.0690/"}
    write_clip(harness.drive / name, make_moving_frames(2, 64, 48), container="matroska", tags=tags)
    harness.scan(case_number=HTML_INJECTION, examiner=HTML_INJECTION, label=HTML_INJECTION)
    page = open_report(harness.case, images="blurred")
    assert page.title().endswith(HTML_INJECTION)
    assert (page.locator("#x").count(), page.locator("script").count()) == (0, 1)
    for text in (HTML_INJECTION.replace("/", "") + "\\u202e\\xe9.mkv", "22.8170° S, 47.0690° W"):
        expect(page.locator("article")).to_contain_text(text)
    assert page.evaluate("document.images[0].naturalWidth") == 120


@pytest.fixture
def two_exhibits(tmp_path):
    """Two concepts, two examiners, a copy in each exhibit, a stack, alerts, a borderline file."""
    nudity = replace(make_model_info("nudity"), lower_threshold=0.3)
    videos = {
        "a/DCIM/both.mp4": (b"both", [1, 0, 1], [0, 1, 0]),
        "a/DCIM/both copy.mp4": (b"both", [1, 0, 1], [0, 1, 0]),
        "a/noted.mp4": (b"noted", [0], [0]),
        "b/same.mp4": (b"both", [1, 0, 1], [0, 1, 0]),
        "b/Cafe\u0301\xa0Straße.mp4": (b"borderline", [0], [0.4]),
        "b/excerpt.mp4": (b"excerpt", [0.75, 0], [0, 0]),
    }

    def populate(writer):
        for label in "ab":
            add_evidence_root(writer, f"/mnt/workstation/{label}", label.upper())
        for name, (content, *scores) in videos.items():
            scores_by_model = dict(zip((VIOLENCE, nudity), scores, strict=True))
            path = f"/mnt/workstation/{name}"
            add_scored_video(writer, path, content, scores_by_model, label=name[0].upper())
        ids = dict(writer.db.conn.execute("SELECT sha256, id FROM contents"))
        both_id, excerpt_id = (ids[compute_sha256(content)] for content in (b"both", b"excerpt"))
        writer.db.conn.executemany(
            "REPLACE INTO similar_groups VALUES (?, 7, ?, ?)",
            [(excerpt_id, both_id, 2), (both_id, both_id, 3)],
        )
        writer.db.conn.executemany(
            "INSERT INTO matches VALUES (?, ?, ?, NULL, 1, ?, ?)",
            [
                (excerpt_id, "perceptual", "near.pdq", 12, 1),
                (both_id, "alert", "exact", None, None),
            ],
        )
        writer.db.conn.execute("UPDATE files SET carved_offset = 4096 WHERE path LIKE '%excerpt%'")

    case = write_case(tmp_path / "case.db", [VIOLENCE, nudity], populate)
    (tmp_path / "scheme.csv").write_text("category,name\n2,Indicative\n")
    import_category_scheme(case, tmp_path / "scheme.csv", "Ana")
    decide(case, "both.mp4", examiner="Bo", concept="violence", outcome="confirmed")
    decide(case, "both.mp4", examiner="Ana", concept="violence", outcome="rejected")
    decide(
        case,
        "both.mp4",
        examiner="Ana",
        concept="nudity",
        outcome="confirmed",
        spans="1-2",
        category=2,
    )
    decide(case, "noted.mp4", examiner="Ana", note="the same room")
    return case


def test_decision_is_shown_and_filtered_for_its_own_concept(open_report, two_exhibits):
    page = open_report(two_exhibits)
    expected = [
        "alert list: not reviewed",
        "violence: rejected",
        "nudity: confirmed",
        "examiners disagree",
    ]
    for parent in ("#index tbody tr:first-child", "#file-1 .entry-header"):
        expect(page.locator(f"{parent} .outcome")).to_have_text(expected)
    expect(page.locator("#file-1 .review")).to_contain_text("Not in force: violence confirmed Bo")
    for concept, outcome, names in [
        ("violence", "confirmed", []),
        ("nudity", "confirmed", ["both copy.mp4"]),
        ("violence", "rejected", ["both copy.mp4"]),
        ("violence", "undecided", ["excerpt.mp4"]),
    ]:
        page.select_option("[name=concept]", concept)
        page.select_option("[name=outcome]", outcome)
        assert_visible_entries(page, *names)


def test_findings_lead_and_their_totals_add_up(open_report, two_exhibits, tmp_path):
    (tmp_path / "conclusions.txt").write_text("First <b>line\nSecond line", "utf-16")
    page = open_report(two_exhibits, lab="Lab & Co", conclusions=tmp_path / "conclusions.txt")
    assert read_counts(page, "#all-exhibits .concepts") == {
        "alert list": [0, 0, 0, 0, 1, 3, 1, 3],
        "perceptual match": [0, 0, 0, 0, 1, 1, 1, 1],
        "violence": [0, 0, 1, 3, 1, 1, 2, 4],
        "nudity": [1, 3, 0, 0, 0, 0, 1, 3],
        "Each file once": [1, 3, 0, 0, 1, 1, 2, 4],
    }
    first, second = page.locator(".exhibit").all()
    assert read_counts(first, ".concepts")["Each file once"] == [1, 2, 0, 0, 0, 0, 1, 2]
    assert read_counts(second, ".concepts")["Each file once"] == [1, 1, 0, 0, 1, 1, 2, 2]
    assert read_counts(first, ".categories")["2 (Indicative)"] == [1, 2, 0, 0, 1, 2]
    lines = sorted(f"{compute_sha256(content)}\n" for content in (b"both", b"both", b"noted"))
    expect(first).to_contain_text(compute_sha256("".join(lines).encode()))
    expect(first).to_contain_text("Ana, Bo They disagree on 2 files")
    text = print_to_text(page, tmp_path)
    phrases = [
        "LAB & CO",
        "nobody reviewed: 3",
        "First <b>line Second line",
        "Found at",
        "sensiscan 0",
    ]
    offsets = [text.replace(" ", "").index(phrase.replace(" ", "")) for phrase in phrases]
    assert offsets == sorted(offsets)
    assert "/mnt" not in page.content()


def test_notes_stacks_alerts_and_carved_files_are_shown(open_report, two_exhibits):
    page = open_report(two_exhibits)
    assert_visible_entries(page, "both copy.mp4", "excerpt.mp4", "noted.mp4")
    expect(page.locator("#file-3 .review")).to_contain_text("the same room")
    for text in ("perceptual match, distance 12", "near.pdq at 0:01.0", "carved at byte 4,096"):
        expect(page.locator("#file-2")).to_contain_text(text)
    expect(page.locator("#file-2")).not_to_contain_text("alert list")
    expect(page.locator("#stack-7 td:nth-child(3)")).to_have_text(
        ["likely original", "2.0 s overlap"]
    )


def test_search_covers_every_list_and_normalises_unicode(open_report, two_exhibits):
    page = open_report(two_exhibits, limit=1)
    assert page.locator("#borderline .path").text_content() == "Cafe\u0301\xa0Straße.mp4"
    page.fill("[name=text]", "caf\xe9 strasse")
    expect(page.locator("[data-keys]:visible .path")).to_have_text([re.compile("^Cafe")])
    page.fill("[name=text]", compute_sha256(b"excerpt"))
    expect(page.locator(".listing tr:visible .path")).to_have_text(["excerpt.mp4"])


def test_only_an_incomplete_video_has_a_not_analysed_band(open_report, tmp_path):
    def populate(writer):
        for status in (Status.COMPLETE, Status.PARTIAL):
            content_id = add_video(writer, f"/{status}", {})
            timelines = {VIOLENCE.sha256: Timeline(1.0, np.array([1, np.nan, 0], np.float32))}
            coverage = Coverage(status, None, 3.04, 3.04)
            writer.add_analysis(content_id, [VIOLENCE], Analysis(coverage, timelines))

    page = open_report(write_case(tmp_path / "case.db", [VIOLENCE], populate))
    expect(page.locator("article:has(path.unscored) h3 bdi")).to_have_text(["partial"])


def test_picture_is_reported_like_a_video_or_counted_as_unexamined(open_report, harness):
    harness.write_file("red.jpg", encode_picture(make_picture()))
    models = [write_frame_model(harness.directory / "model")]
    harness.scan(models=models, pictures=False)
    page = open_report(harness.case)
    expect(page.locator(".lead")).to_contain_text("Pictures that no model examined: 1")
    expect(page.locator(".omissions")).to_contain_text("No scan of this exhibit examined pictures")
    (concept,) = harness.scan(models=models)["red.jpg"].concepts
    page = open_report(harness.case)
    expect(page.locator("article .outcome")).to_have_text(f"{concept}: not reviewed")
    expect(page.locator("article svg")).to_have_count(0)
    expect(page.locator("#summary")).not_to_contain_text("no model examined")


def test_triage_report_states_omissions_without_advice_or_workstation_paths(open_report, harness):
    harness.write_file("a.mp4", make_clip(moving=True))
    harness.write_file("notes.txt", b"text")
    harness.write_file("backup.lz4", b"\x04\x22\x4d\x18" + bytes(range(256)))
    harness.scan(triage=True, examiner="Ana")
    harness.drive.rename(harness.directory / "unmounted")
    page = open_report(harness.case, images="blurred")
    for text in ("Not searched for embedded media", "Free space was not searched", "triage only"):
        expect(page.locator(".exhibit")).to_contain_text(text)
    expect(page.locator(".exhibit")).to_contain_text(re.compile(r"Scanned by\s*Ana, 20"))
    assert str(harness.directory) not in page.content()
    assert not re.findall(r"--\w+|`|unpack it", page.inner_text("main"))


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (registry.describe_missing_password("zip").message, "encrypted (zip)"),
        (
            f"Image: /mnt/workstation/a/x.7z ({registry.describe_encryption('7z')})",
            "Image: x.7z (encrypted (7z))",
        ),
        ("Not finished (killed). Run the same command to resume it.", "Not finished (killed)."),
        ("Folder: 3 more; `sensiscan list --kind folder` shows all.", "Folder: 3 more."),
        (
            "Not every file under /mnt/workstation/b is listed.",
            "Not every file under exhibit B is listed.",
        ),
        (
            "needs the images extra; in sensiscan's source directory, run: "
            'pip install ".[images]"',
            "needs the images extra",
        ),
    ],
)
def test_messages_lose_their_advice_and_workstation_paths(reviewed_case, message, expected):
    def add_roots(writer):
        for label in "ab":
            add_evidence_root(writer, f"/mnt/workstation/{label}", label.upper())

    with open_case(write_case(reviewed_case, [VIOLENCE], add_roots)) as case:
        assert EvidenceText(case).format_message(message) == expected


def test_conclusions_must_be_readable_text(reviewed_case, tmp_path):
    (tmp_path / "a.pdf").write_bytes(b"%PDF-1.7")
    for name, message in (("a.pdf", "not plain text"), ("absent.txt", "cannot be read")):
        with pytest.raises(UsageError, match=message):
            export(reviewed_case, tmp_path / "out.html", conclusions=tmp_path / name)


def test_downsampled_chart_keeps_the_peak_and_the_unscored_range():
    seconds = np.zeros(5000, np.float32)
    seconds[2501] = 0.9
    chart = build_chart(seconds, 10_000, 0.5, [])
    assert chart.flagged == "M0 100V100H248V10H252V100H1000V100z"
    assert chart.unscored == "M0 100V100H500V0H1000V100z"


def test_phone_tags_are_described():
    tags = {
        "creation_time": "2021-03-04T09:11:12Z",
        "com.apple.quicktime.creationdate": "2021-03-04T10:11:12+0100",
        "com.apple.quicktime.make": "Apple",
        "com.apple.quicktime.model": "iPhone X",
        "com.apple.quicktime.location.ISO6709": "+00.8577+002.2950+035.000/",
        "location": "+4851.46+00217.70/",
    }
    assert describe_recording(tags) == [
        ("Recorded", "2021-03-04T10:11:12+0100"),
        ("Device", "Apple iPhone X"),
        ("GPS position", "0.8577° N, 2.2950° E"),
        ("Tag creation_time", "2021-03-04T09:11:12Z"),
        ("Tag location", "+4851.46+00217.70/"),
    ]

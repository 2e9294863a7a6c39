import io
import random
import zipfile

import pytest
from PIL import Image

import sensiscan
from sensiscan import ReasonCode
from sensiscan.analysis import picture
from sensiscan.evidence.locator import Locator
from sensiscan.scan import picture_tasks, search_tasks
from tests.support.networks import write_frame_model
from tests.support.pictures import encode_picture, encode_raw, make_picture
from tests.support.scanning import ScanHarness, compute_sha256, make_clip

RED, DARK = encode_picture(make_picture(0.9)), encode_picture(make_picture(0.1))


class PictureHarness(ScanHarness):
    """Scans with the motion model and a frame model, whose concept is `red`."""

    def __init__(self, directory):
        super().__init__(directory)
        self.frame_model = write_frame_model(self.directory / "red")

    def scan(self, **options):
        return super().scan(**{"models": [self.model, self.frame_model]} | options)

    def list_analysed_names(self):
        batches = [args[0] for args in self.get_task_arguments(picture_tasks.analyse_pictures)]
        batches += self.get_task_arguments(picture_tasks.analyse_one_picture)
        return sorted(request.name for batch in batches for request in batch)

    def list_warnings(self):
        with sensiscan.open_case(self.case) as case:
            return list(sensiscan.iter_warnings(case, case.summary()))


@pytest.fixture
def harness(tmp_path):
    return PictureHarness(tmp_path)


def test_formats_are_scored_by_frame_models_only(harness):
    formats = ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "GIF", "BMP", "TIFF"]
    for name in formats:
        harness.write_file(name, encode_picture(make_picture(0.9), name))
    harness.write_file("photo.dng", encode_raw(make_picture(0.9)))
    harness.write_file("renamed.mp4", encode_picture(make_picture(0.9, seed=1)))
    harness.write_file("dark.jpg", DARK)
    hits = []
    files = harness.scan(on_hit=hits.append)
    assert len(files) == len(hits) + 1 == len(formats) + 3
    for name, file in files.items():
        row = sensiscan.serialize_file(file)
        assert (row["kind"], row["status"], [*row["concepts"]]) == ("picture", "complete", ["red"])
        expected = (0.1, "not_flagged") if name == "dark.jpg" else (0.9, "flagged")
        finding = row["concepts"]["red"]
        assert (pytest.approx(finding["score"], abs=0.03), finding["verdict"]) == expected
    summary = harness.read_summary()
    assert (summary.examined_pictures, summary.pictures, harness.list_warnings()) == (11, 0, [])
    assert {c: [*counts.values()] for c, counts in summary.verdicts.items() if c != "red"} == {
        concept: [0, 0, 0] for concept in summary.verdicts.keys() - {"red"}
    }
    assert [*harness.read_files(verdict="not_flagged")] == ["dark.jpg"]


def test_unexamined_pictures_are_never_clean_and_are_not_retried(harness):
    harness.write_file("truncated.jpg", DARK[: len(DARK) // 2])
    harness.write_file("broken.png", b"\x89PNG\r\n\x1a\n" + bytes(100))
    harness.write_file("huge.pgm", b"P5 20000 20000 255 " + bytes(100))
    harness.write_file("icon.png", encode_picture(make_picture(size=(48, 48)), "PNG"))
    for _ in range(2):
        assert {
            name: (f.status, f.verdict, [*f.concepts]) for name, f in harness.scan().items()
        } == {
            "truncated.jpg": ("partial", "inconclusive", ["red"]),
            "broken.png": ("unreadable", "inconclusive", ["red"]),
            "huge.pgm": ("skipped", "inconclusive", ["red"]),
            "icon.png": ("not_video", None, []),
        }
    assert harness.list_analysed_names() == []
    assert len(harness.read_files(videos_only=True, verdict="inconclusive")) == 3
    summary = harness.read_summary()
    assert (summary.icons, summary.pictures) == (1, 1)


@pytest.mark.parametrize("format_name", ["TIFF", "HEIF"])
def test_every_page_is_scored(harness, format_name):
    first, *others = make_picture(0.1, (48, 48)), make_picture(0.1), make_picture(0.9)
    content = encode_picture(first, format_name, save_all=True, append_images=others)
    harness.write_file("pages", content)
    file = harness.scan()["pages"]
    assert (file.verdict, file.concepts["red"].pages, file.facts.tracks) == ("flagged", [3], 3)


def test_long_screenshot_is_scored_in_tiles(harness):
    image = make_picture(0.1, (200, 3000))
    image.paste(make_picture(0.9, (200, 250)), (0, 1700))
    harness.write_file("long.png", encode_picture(image, "PNG"))
    assert harness.scan()["long.png"].verdict == "flagged"


@pytest.mark.parametrize("first_options", [{"pictures": False}, {"triage": True}])
def test_next_scan_examines_the_pictures_that_were_left_out(harness, first_options):
    harness.write_file("red.jpg", RED)
    harness.write_file("motion.jpg", DARK + make_clip(moving=True))
    files = harness.scan(**first_options)
    assert not any(finding.score for finding in files["red.jpg"].concepts.values())
    assert any("2 pictures" in w and "--no-pictures" in w for w in harness.list_warnings())
    files = harness.scan()
    assert (files["red.jpg"].verdict, files["motion.jpg"].verdict) == ("flagged", "not_flagged")
    assert files[f"motion.jpg/offset_{len(DARK)}.mp4"].verdict == "flagged"
    assert harness.list_warnings() == []


def test_motion_model_alone_leaves_pictures_without_a_verdict(harness):
    harness.write_file("red.jpg", RED)
    assert harness.scan(models=[harness.model])["red.jpg"].verdict is None
    assert "No model of this case applies to pictures" in harness.list_warnings()[0]
    assert harness.scan()["red.jpg"].verdict == "flagged"


def test_unreadable_bytes_behind_a_picture_may_be_a_video(harness):
    harness.write_file("tail.jpg", DARK + random.Random(0).randbytes(200_000))
    file = harness.scan()["tail.jpg"]
    assert [finding.verdict for finding in file.concepts.values()] == ["inconclusive"] * 2
    assert all(c["inconclusive"] == 1 for c in harness.read_summary().verdicts.values())


def test_members_carved_pictures_and_copies_are_analysed_once(harness):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as writer:
        writer.writestr("red.jpg", RED)
    harness.write_file("a.zip", archive.getvalue())
    harness.write_file("cache.bin", bytes(1000) + RED + bytes(1000))
    harness.write_file("copy.jpg", RED)
    harness.scan()
    assert len(harness.list_analysed_names()) == 1
    harness.write_file("later.mp4", RED)
    harness.scan()
    assert harness.list_analysed_names() == []
    assert {
        name: file.kind for name, file in harness.read_files(verdict="flagged").items()
    } == dict.fromkeys(
        ("a.zip/red.jpg", "cache.bin/offset_1000.jpg", "copy.jpg", "later.mp4"), "picture"
    )


def test_hash_lists_apply(harness):
    harness.write_file("known.jpg", RED)
    harness.write_file("alert.jpg", DARK)
    lists = {"known": harness.directory / "known.txt", "alert": harness.directory / "alert.txt"}
    lists["known"].write_text(compute_sha256(RED))
    lists["alert"].write_text(compute_sha256(DARK))
    files = harness.scan(**lists)
    assert (files["known.jpg"].status, files["alert.jpg"].verdict) == ("known", "flagged")
    assert harness.list_analysed_names() == ["alert.jpg"]
    assert harness.scan()["known.jpg"].verdict == "flagged"


def test_failure_is_attributed_to_its_picture_and_retried(harness, monkeypatch):
    def analyse_or_raise(file, name, **options):
        if name == "bad.jpg":
            raise RuntimeError
        return analyse_picture(file, name, **options)

    analyse_picture = picture.analyse_picture
    harness.write_file("bad.jpg", RED)
    harness.write_file("good.jpg", DARK)
    with monkeypatch.context() as patch:
        patch.setattr(picture, "analyse_picture", analyse_or_raise)
        files = harness.scan()
    assert files["good.jpg"].status == "complete"
    assert files["bad.jpg"].reason_codes == (ReasonCode.INTERNAL_ERROR,)
    assert harness.scan()["bad.jpg"].verdict == "flagged"


def test_picture_is_decoded_from_the_read_that_hashed_it(harness, monkeypatch):
    monkeypatch.delattr(picture_tasks, "open_unchanged")
    harness.write_file("red.jpg", RED)
    harness.write_file("blank.png", encode_picture(Image.new("RGB", (64, 64)), "PNG"))
    assert [file.status for file in harness.scan().values()] == ["complete"] * 2


def test_exports_hold_pictures(harness):
    harness.write_file("red.jpg", RED)
    harness.scan()
    for name, expected in {
        "report.html": "data:image/jpeg",
        "files.csv": "red.jpg",
        "files.jsonl": '"width": 320',
        "vics.json": "sensiscan red score",
    }.items():
        path = harness.directory / name
        result = sensiscan.export(harness.case, path, limits=sensiscan.Limits(jobs=1))
        assert (result.count, expected in path.read_text()) == (1, True)


def test_picture_of_a_format_1_motion_photo_gets_a_row(harness):
    path = harness.write_file("motion.jpg", RED + make_clip(moving=False))
    ((child, (kind, _)),) = search_tasks.carve_leading_picture(Locator(str(path)), None).children
    assert (child.offset, child.size, kind) == (0, len(RED), "picture")


def test_rescan_is_not_advised_for_a_picture_over_the_pixel_limit(harness, monkeypatch):
    monkeypatch.setattr("sensiscan.media.picture.MAX_PICTURE_PIXELS", 100)
    harness.write_file("huge.jpg", RED)
    for pictures in (False, True):
        harness.scan(pictures=pictures)
        assert any("--no-pictures" in text for text in harness.list_warnings()) is not pictures

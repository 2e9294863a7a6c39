from sensiscan.review.annotation_backend import AnnotationBackend
from tests.review.page_actions import (
    accept_dialog,
    click_action,
    open_file_view,
    pop_drawn_frames,
    press_keys,
    reload_page,
    wait_for_frame,
    wait_for_text,
    wait_for_view,
    wait_until_idle,
)
from tests.review.sample_case import FPS, generate_red_frames
from tests.support.clips import write_clip
from tests.support.review import run_server
from tests.support.scanning import run_command


def wait_for_file(page, name):
    """Wait for one more redraw, until which the player still shows the previous file."""
    wait_for_text(page, "#name", name)
    page.evaluate("new Promise(requestAnimationFrame)")


def test_spans_are_marked_by_frame_in_either_direction(page, tmp_path):
    for name in ("a.mp4", "b.mp4", "c.mp4"):
        write_clip(tmp_path / name, generate_red_frames(8), FPS, gop=25)
    with run_server("annotate", tmp_path) as url:
        page.goto(url)
        wait_for_frame(page, 0)
        press_keys(page, *["ArrowRight"] * 7)
        wait_for_frame(page, 0.7)
        press_keys(page, "m", "ArrowRight", "ArrowRight", "m", "+", "+", "+", " ")
        wait_for_text(page, "#speed", "8\N{MULTIPLICATION SIGN}")
        wait_for_frame(page, 7.9)
        wait_for_text(page, "#play", "Play")
        press_keys(page, "m", "PageUp")
        wait_for_frame(page, 2.9)
        pop_drawn_frames(page)
        press_keys(page, "m", "-", "-", "b")
        wait_for_frame(page, 0)
        reverse_frames = pop_drawn_frames(page)
        press_keys(page, "ArrowDown", "x")
        wait_for_text(page, "#queue li:nth-child(2)", "negative")
        press_keys(page, "ArrowDown")
        wait_for_file(page, "c.mp4")
        wait_for_text(page, "#duration", "0:08")
        press_keys(page, "c", "u")
        accept_dialog(page)
        press_keys(page, "z")
        wait_for_text(page, "#counts", "3 annotated, 3 spans")
        wait_until_idle(page)
    assert len(reverse_frames) > 3
    assert not any(frame["clear"] for frame in reverse_frames)
    assert reverse_frames[0]["green"] > reverse_frames[-1]["green"]
    assert (tmp_path / "annotations.csv").read_text() == (
        "file,start,end\na.mp4,0.7,1\na.mp4,2.9,8\nb.mp4,,\nc.mp4,0,8\n"
    )


def test_directory_labels_and_external_edits_are_preserved(page, serve_backend, tmp_path):
    for name in ("positive/a.mp4", "negative/b.mp4"):
        write_clip(tmp_path / name, generate_red_frames(3), FPS)
    csv_path = tmp_path / "annotations.csv"
    csv_path.write_text("file,start,end,why\na,1,2,a kick\n")
    open_file_view(page, serve_backend(AnnotationBackend(tmp_path, always_clear=True)))
    wait_for_view(page, "clear")
    press_keys(page, "PageUp")
    wait_for_frame(page, 0)
    press_keys(page, "i")
    wait_for_text(page, "#spans", "0:00.00")
    wait_until_idle(page)
    assert "a,0,2,a kick" in csv_path.read_text()
    csv_path.write_text("file,start,end,why\na,0,3,a long kick\n")
    press_keys(page, "Delete")
    wait_for_text(page, "#error", "changed elsewhere")
    press_keys(page, "ArrowDown")
    wait_for_file(page, "b.mp4")
    wait_for_view(page, "clear")
    press_keys(page, "m", "m")
    wait_for_text(page, "#error", "is in negative/")
    assert page.locator("#spans li").count() == 0
    assert csv_path.read_text() == "file,start,end,why\na,0,3,a long kick\n"


def test_invalid_annotations_file_fails_at_startup(tmp_path):
    write_clip(tmp_path / "a.mp4", generate_red_frames(1), FPS)
    (tmp_path / "annotations.csv").write_text("file,start,end\na,2,1\n")
    result = run_command("annotate", tmp_path)
    assert (result.returncode, "line 2" in result.stderr) == (1, True)


def test_replacing_spans_needs_consent_and_is_undone_after_a_reload(page, serve_backend, tmp_path):
    write_clip(tmp_path / "a.mp4", generate_red_frames(3), FPS)
    csv_path, original = (
        tmp_path / "annotations.csv",
        "file,start,end,why\na,0,1,kick\na,2,3,push\n",
    )
    csv_path.write_text(original)
    open_file_view(page, serve_backend(AnnotationBackend(tmp_path)))
    wait_for_text(page, "#duration", "0:03")
    press_keys(page, "x")
    wait_for_text(page, "#question", "replaces 2 spans")
    press_keys(page, " ", "c", "Escape")
    wait_until_idle(page)
    assert csv_path.read_text() == original
    press_keys(page, "c")
    accept_dialog(page)
    press_keys(page, "x")
    accept_dialog(page)
    assert csv_path.read_text().endswith("a.mp4,,,\n")
    for expected_label in ("1 span", "2 spans"):
        reload_page(page)
        click_action(page, "undoChange")
        wait_for_text(page, "#queue", expected_label)
    assert csv_path.read_text() == original

from pathlib import Path

import pytest

from sensiscan import open_case, verify
from sensiscan.case.decision_recorder import DecisionRecorder
from sensiscan.review.case_backend import CaseBackend
from tests.review import sample_case
from tests.review.page_actions import (
    is_clear,
    open_file,
    open_file_view,
    pop_drawn_frames,
    press_keys,
    wait_for_frame,
    wait_for_text,
    wait_for_view,
    wait_until_idle,
)
from tests.support.review import run_server


@pytest.fixture
def review_page(page, serve_backend, case):
    open_file_view(page, serve_backend(CaseBackend(case, "Name")))
    wait_for_frame(page, 4)
    return page


def test_frames_are_blurred_unless_the_key_is_held(review_page):
    press_keys(review_page, "k")
    review_page.wait_for_selector('#viewport:not([data-time="4"])')
    press_keys(review_page, "k")
    wait_for_frame(review_page, 13.9)
    press_keys(review_page, "ArrowLeft", "ArrowDown")
    wait_for_frame(review_page, 1)
    frames = pop_drawn_frames(review_page)
    assert len(frames) > 3
    assert not any(frame["clear"] for frame in frames)


@pytest.mark.parametrize(
    "trigger_script",
    [
        "dispatchEvent(new KeyboardEvent('keyup', {key: 'V', code: 'KeyV'}))",
        "dispatchEvent(new Event('blur'))",
        "document.dispatchEvent(new Event('visibilitychange', {bubbles: true}))",
        "dispatchEvent(new KeyboardEvent('keydown', {key: 'Meta', metaKey: true}))",
        "document.getElementById('note').focus()",
        "document.querySelector('#queue li:nth-child(2)').click()",
    ],
)
def test_blur_is_restored_synchronously(review_page, trigger_script):
    review_page.keyboard.down("v")
    press_keys(review_page, " ")
    wait_for_view(review_page, "clear")
    assert is_clear(review_page)
    assert not review_page.evaluate(
        f"() => {{ {trigger_script}; drawnFrames.length = 0; return isClear(); }}"
    )
    review_page.keyboard.down("v")  # an auto-repeat event
    wait_for_view(review_page, "blurred")
    review_page.wait_for_timeout(300)
    assert not any(frame["clear"] for frame in pop_drawn_frames(review_page))


def test_safe_playback_unblurs_only_outside_the_segment_margins(review_page):
    press_keys(review_page, "PageUp", "s", "+", " ")
    wait_for_frame(review_page, 13.9)
    press_keys(review_page, "+", "b")
    wait_for_frame(review_page, 0)
    seconds = {
        round(frame["green"] / sample_case.GREEN_PER_SECOND)
        for frame in pop_drawn_frames(review_page)
        if frame["clear"]
    }
    assert seconds == {0, 1, 8, 9, 10}


def test_safe_playback_boundaries_are_exact_and_it_stops_on_file_change(review_page):
    press_keys(review_page, "s", *["ArrowLeft"] * 21)
    wait_for_frame(review_page, 1.9)
    wait_for_view(review_page, "clear")
    press_keys(review_page, "ArrowRight")
    wait_for_frame(review_page, 2)
    assert not is_clear(review_page)
    pop_drawn_frames(review_page)
    open_file(review_page, sample_case.HOSTILE_NAME_ID)
    wait_for_frame(review_page, 0)
    assert not any(frame["clear"] for frame in pop_drawn_frames(review_page))


def test_incompletely_examined_file_shows_a_notice_and_stays_blurred(review_page):
    open_file(review_page, sample_case.PARTIAL_ID)
    wait_for_text(review_page, "#notice", "Only part of this file was examined: truncated")
    press_keys(review_page, " ", "s")
    wait_for_text(review_page, "#error", "not fully examined")
    wait_for_frame(review_page, 2.9)
    assert not any(frame["clear"] for frame in pop_drawn_frames(review_page))
    open_file(review_page, sample_case.CORRUPT_ID)
    wait_for_text(review_page, "#placeholder", "no frame")
    assert "inconclusive" in review_page.inner_text("#queue li[aria-current=true]")


def test_legacy_codec_plays_from_an_archive(review_page):
    open_file(review_page, sample_case.ZIPPED_ID)
    review_page.keyboard.down("v")
    press_keys(review_page, " ")
    wait_for_frame(review_page, 2.9)
    assert pop_drawn_frames(review_page)[-1] == {"clear": True, "green": pytest.approx(20, abs=5)}


def test_file_names_are_escaped_and_filters_apply(review_page):
    open_file(review_page, sample_case.HOSTILE_NAME_ID)
    assert review_page.inner_text("#name") == "<img src=x onerror=alert(1)>\\u202e.mp4"
    assert review_page.locator("img").count() == 0
    review_page.select_option("[name=verdict]", "inconclusive")
    wait_for_text(review_page, "#name", "partial.mp4")
    assert review_page.locator("#queue .name").all_inner_texts() == ["partial.mp4", "broken.mp4"]
    review_page.select_option("[name=outcome]", "confirmed")
    wait_for_text(review_page, "#placeholder", "No file matches")


def test_keyboard_decisions_are_saved_in_the_case(page, case):
    with run_server("review", case, "--examiner", "Some Name") as url:
        open_file_view(page, url)
        wait_for_frame(page, 4)
        press_keys(page, "ArrowRight", "ArrowRight")
        wait_for_frame(page, 4.2)
        press_keys(page, "i", "PageDown")
        wait_for_frame(page, 9.2)
        press_keys(page, "o", "Delete", "z", "c", "3", "n")
        page.keyboard.type("cx 1")
        press_keys(page, "Escape", "g", "x", "ArrowDown", "x", "u", "x")
        wait_for_text(page, "#queue li:nth-child(2)", "rejected")
        press_keys(page, "0")
        wait_for_text(page, "#queue li:nth-child(2)", "category 0")
    with open_case(case) as reader:
        first, second = reader.read_records([sample_case.FIGHT_ID, sample_case.ZIPPED_ID])
    decisions = first.review.decisions
    assert decisions["violence"][:3] == ("confirmed", [(4.2, 9.3), (13, 14)], "Some Name")
    assert decisions["nudity"].outcome == second.outcome == "rejected"
    assert (first.review.category.value, first.review.note.value) == (3, "cx 1")
    assert [(s.start, s.end) for s in first.concepts["violence"].segments] == [(4, 6), (13, 14)]
    assert verify(case, log_only=True).ok
    assert not Path(f"{case}-wal").exists()
    press_keys(page, "c")
    wait_for_text(page, "#error", "Not saved for old.avi")


def test_keys_typed_during_a_slow_request_apply_to_the_selected_files(page, review_page, case):
    with open_case(case) as reader:
        [zipped] = reader.read_records([sample_case.ZIPPED_ID])
    DecisionRecorder(case, "Some Name").record_note(zipped.sha256, "earlier")
    delayed_routes = []
    page.route(
        f"**/files/{sample_case.ZIPPED_ID}?",
        lambda route: delayed_routes.append(route),
        times=1,
    )
    press_keys(page, "ArrowDown", "x", "n")
    page.keyboard.type("cu 1")
    press_keys(page, "Escape", "ArrowDown", "2", "ArrowDown")
    delayed_routes.pop().continue_()
    wait_for_text(page, "#queue li:nth-child(3)", "category 2")
    wait_for_text(page, "#name", "changed.mp4")
    with open_case(case) as reader:
        [zipped] = reader.read_records([sample_case.ZIPPED_ID])
    assert (zipped.outcome, zipped.review.category) == ("rejected", None)
    assert zipped.review.note.value == "earlier\ncu 1"


@pytest.fixture
def failing_saves(page):
    """Make every write fail, as if the server had stopped."""
    page.route("**/changes?*", lambda route: route.abort())


def test_save_error_persists_until_dismissed(failing_saves, review_page):
    press_keys(review_page, "n", "h", "i", "Escape")
    wait_for_text(review_page, "#error", "The note was: hi")
    press_keys(review_page, "ArrowDown", "ArrowRight")
    wait_for_frame(review_page, 1.1)
    assert "Not saved for fight.mp4" in review_page.inner_text("#error")
    press_keys(review_page, "Escape")
    review_page.wait_for_selector("#error", state="hidden")


def test_unsaved_note_blocks_page_unload(failing_saves, review_page):
    unload_script = "dispatchEvent(new Event('beforeunload', {cancelable: true}))"
    assert review_page.evaluate(unload_script)
    press_keys(review_page, "n", "h")
    assert not review_page.evaluate(unload_script)


def test_confirm_click_works_while_the_note_is_being_saved(page, review_page):
    press_keys(page, "n", "h")
    page.hover("#confirm")
    page.mouse.down()
    wait_until_idle(page)
    page.mouse.up()
    wait_for_text(page, "#queue li:nth-child(1)", "confirmed")

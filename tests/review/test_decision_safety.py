"""Each test makes one input error, and checks that the case holds only what the examiner meant."""

import pytest

from sensiscan.review.case_backend import CaseBackend
from tests.review.page_actions import (
    accept_dialog,
    click_action,
    is_clear,
    open_file_view,
    pop_drawn_frames,
    press_keys,
    reload_page,
    wait_for_frame,
    wait_for_text,
    wait_for_view,
    wait_until_idle,
)
from tests.review.sample_case import (
    BOTH_FLAGS_ID,
    LONG_DIRECTORY,
    TRIAGED_ID,
    UNFLAGGED_ID,
    read_outcomes,
    read_review,
)

MODEL_SPANS = [(1, 2), (4, 5)]


@pytest.fixture
def url(page, serve_backend, gallery_case):
    """Also opens the video that is flagged for both concepts."""
    page_url = serve_backend(CaseBackend(gallery_case, "Name"))
    open_file_view(page, page_url)
    wait_for_frame(page, 1)
    return page_url


@pytest.fixture
def read_saved_outcomes(page, url, gallery_case):
    def read_when_idle(file_id=BOTH_FLAGS_ID):
        wait_until_idle(page)
        return read_outcomes(gallery_case, file_id)

    return read_when_idle


def test_enter_and_tab_in_a_note_do_not_enable_commands(page, read_saved_outcomes, gallery_case):
    press_keys(page, "n")
    page.keyboard.type("first\nx 3 c")
    press_keys(page, "Tab", "x", "3", "Tab", "Shift+Tab", "x", "3")
    assert read_saved_outcomes() == {}
    review = read_review(gallery_case, BOTH_FLAGS_ID)
    assert (review.note.value, review.category) == ("first\nx 3 c", None)


def test_double_click_runs_one_action(page, read_saved_outcomes, gallery_case):
    confirm_box = page.locator("#confirm").bounding_box()
    page.dblclick(".lane[data-value=nudity]")
    assert read_saved_outcomes() == {}
    assert page.locator("#confirm").bounding_box() == confirm_box
    page.dblclick("#categories [data-value='3']")
    page.dblclick("#confirm")
    assert read_saved_outcomes() == {"nudity": ("confirmed", [(6, 7)])}
    assert read_review(gallery_case, BOTH_FLAGS_ID).category.value == 3
    wait_for_text(page, "#progress", "0 reviewed, 106 left")
    press_keys(page, "g", "x")
    wait_for_text(page, "#progress", "1 reviewed, 105 left")


def test_unflagged_file_opens_on_the_concept_that_ranks_it(page, url, read_saved_outcomes):
    page.goto("about:blank")
    open_file_view(page, url, UNFLAGGED_ID)
    press_keys(page, "c")
    wait_for_text(page, "#question", "Confirm violence for the whole")
    press_keys(page, "Escape")
    assert read_saved_outcomes(UNFLAGGED_ID) == {}
    press_keys(page, "c")
    accept_dialog(page)
    assert read_saved_outcomes(UNFLAGGED_ID) == {"violence": ("confirmed", [])}


def test_corrected_spans_outlast_a_rejection(
    page, read_saved_outcomes, serve_backend, gallery_case
):
    press_keys(page, "Delete", "x", "c", "x")
    assert read_saved_outcomes() == {"violence": ("rejected", [])}
    open_file_view(page, serve_backend(CaseBackend(gallery_case, "Name")))
    page.click(".lane[data-value=violence]")
    press_keys(page, "c")
    assert read_saved_outcomes() == {"violence": ("confirmed", [(4, 5)])}


def test_removing_the_last_span_confirms_nothing(page, read_saved_outcomes):
    press_keys(page, "c", "Delete")
    wait_until_idle(page)
    click_action(page, "removeListedSpan")
    press_keys(page, "c")
    wait_for_text(page, "#error", "you removed every span")
    assert read_saved_outcomes() == {"violence": ("confirmed", MODEL_SPANS)}


def test_span_edit_after_a_rejection_leaves_it_rejected(page, read_saved_outcomes):
    press_keys(page, "c", "x", "Delete")
    wait_for_text(page, "#drafts", "Unsigned spans in 1 file")
    assert read_saved_outcomes() == {"violence": ("rejected", [])}


def test_second_tab_cannot_overwrite_spans_or_notes(page, url, read_saved_outcomes, gallery_case):
    other_tab = page.context.new_page()
    open_file_view(other_tab, url)
    page.bring_to_front()
    press_keys(page, "Delete", "c")
    wait_until_idle(page)
    other_tab.bring_to_front()
    press_keys(other_tab, "c")
    wait_for_text(other_tab, "#error", "changed elsewhere")
    assert other_tab.locator("#spans li").count() == 1
    press_keys(other_tab, "n", "a", "Escape")
    wait_until_idle(other_tab)
    page.bring_to_front()
    press_keys(page, "n", "b", "Escape")
    wait_for_text(page, "#error", "The note was: b")
    wait_until_idle(page)
    press_keys(page, "z")
    wait_for_text(page, "#error", "another tab")
    assert read_saved_outcomes() == {"violence": ("confirmed", [(4, 5)])}
    assert page.input_value("#note") == read_review(gallery_case, BOTH_FLAGS_ID).note.value == "a"


def test_closed_filter_does_not_keep_the_keyboard(page, read_saved_outcomes):
    page.focus("[name=outcome]")
    press_keys(page, "ArrowDown", "c")
    assert read_saved_outcomes(TRIAGED_ID) == {"violence": ("confirmed", [(1, 2)])}
    assert page.input_value("[name=outcome]") == ""
    wait_for_text(page, "#notice", "Only the triage pass")


def test_input_during_a_change_of_list_decides_no_unseen_file(page, read_saved_outcomes):
    pending_routes = []
    page.route("**/listing?*", lambda route: pending_routes.append(route))
    for text, send_input in (
        ("triaged", lambda: page.click("#confirm")),
        ("both", lambda: page.press("#show-file", "x")),
    ):
        page.fill("#search", text)
        with page.expect_request("**/listing?*"):
            send_input()
        page.evaluate("null")  # Dispatches the route handler.
        pending_routes.pop().continue_()
        assert read_saved_outcomes() == read_saved_outcomes(TRIAGED_ID) == {}
        wait_for_text(page, "#error", "Input ignored")
        click_action(page, "dismissErrors")


def test_drafts_position_and_undo_survive_a_reload(page, read_saved_outcomes):
    page.select_option("[name=kind]", "video")
    wait_for_text(page, "#page-range", "of 3")
    press_keys(page, "c", "Delete", "c", "x", "g", "PageDown")
    wait_for_frame(page, 6)
    press_keys(page, "Delete")
    page.wait_for_url("**time=6*")
    reload_page(page)
    wait_for_frame(page, 6)
    wait_for_text(page, "#lane-state", "not signed")
    assert page.inner_text("#confirm") == "Confirm nudity"
    assert page.input_value("[name=kind]") == "video"
    for keys, expected_spans in (("zz", [(4, 5)]), ("z", MODEL_SPANS)):
        press_keys(page, *keys)
        assert read_saved_outcomes() == {"violence": ("confirmed", expected_spans)}
    press_keys(page, "z", "z", "g", "c")
    assert read_saved_outcomes() == {"violence": ("confirmed", MODEL_SPANS)}


def test_mouse_alone_operates_the_page_at_double_zoom(page, url, read_saved_outcomes):
    page.set_viewport_size({"width": 683, "height": 384})
    click_action(page, "stepForward")
    wait_for_frame(page, 1.1)
    page.hover("#hold")
    pop_drawn_frames(page)
    page.mouse.down()
    wait_for_view(page, "clear")
    page.mouse.up()
    assert not is_clear(page)
    for name in ("moveSpanStart", "skipForward"):
        click_action(page, name)
    wait_for_frame(page, 6.1)
    for name in ("markSpanBoundary", "markSpanBoundary", "rejectConcept", "undoChange"):
        click_action(page, name)
        wait_until_idle(page)
    page.click("#confirm")
    assert read_saved_outcomes() == {"violence": ("confirmed", [(1.1, 2), (4, 5), (6.1, 6.2)])}
    page.goto("about:blank")
    open_file_view(page, url, UNFLAGGED_ID)
    assert page.inner_text("#directory").endswith(LONG_DIRECTORY)
    for selector in ("html", "header", "#stage", "#path", "aside"):
        assert page.eval_on_selector(selector, "e => e.scrollWidth <= e.clientWidth"), selector


def test_keys_work_on_a_cyrillic_layout(page, read_saved_outcomes):
    script = "([key, code]) => document.body.dispatchEvent(new KeyboardEvent('keydown', {key, code, bubbles: true}))"  # noqa: E501
    page.evaluate(script, ["\N{CYRILLIC SMALL LETTER EM}", "KeyV"])
    wait_for_view(page, "clear")
    page.evaluate(script, ["\N{CYRILLIC SMALL LETTER CHE}", "KeyX"])
    assert read_saved_outcomes() == {"violence": ("rejected", [])}


def test_audio_is_fetched_and_played_only_on_request(page, url):
    page.evaluate(
        """() => {
          window.startedSourceCount = 0;
          const { start } = AudioBufferSourceNode.prototype;
          AudioBufferSourceNode.prototype.start = function (...args) {
            document.body.dataset.sourceCount = ++startedSourceCount;
            start.apply(this, args);
          };
        }"""
    )
    press_keys(page, " ")
    page.wait_for_selector('#viewport:not([data-time="1"])')
    assert page.evaluate("startedSourceCount") == 0
    page.click("#audio")
    page.wait_for_selector("body[data-source-count]")
    press_keys(page, "ArrowDown")
    page.wait_for_selector('#audio[aria-pressed="false"]')

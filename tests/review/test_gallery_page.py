import pytest

from sensiscan import UsageError, open_case, verify
from sensiscan.case.categories import import_category_scheme, read_category_names
from sensiscan.case.connection import acquire_scan_lock, begin_transaction, open_for_scan
from sensiscan.case.decision_recorder import DecisionRecorder
from sensiscan.case.runs import start_run
from sensiscan.case.writer import CaseWriter
from sensiscan.review.case_backend import CaseBackend
from tests.review.page_actions import (
    accept_dialog,
    click_action,
    open_page,
    pop_drawn_frames,
    press_keys,
    reload_page,
    wait_for_text,
    wait_for_view,
    wait_until_idle,
)
from tests.review.sample_case import (
    BOTH_FLAGS_ID,
    FIRST_PICTURE_ID,
    NUDITY,
    VIOLENCE,
    read_outcomes,
    read_review,
)
from tests.support.review import add_scored_picture

_COUNT_CLEAR_SCRIPT = (
    "[...document.querySelectorAll('.tile canvas')].filter(c => isClear(c)).length"
)


@pytest.fixture
def open_gallery(page, serve_backend, gallery_case):
    return lambda position="": open_page(
        page, serve_backend(CaseBackend(gallery_case, "Name")), position
    )


def list_names(page):
    wait_until_idle(page)
    return page.locator(".tile .name").all_inner_texts()


def click_tile(page, name, **options):
    page.locator(".tile .name", has_text=name).click(**options)


def test_tiles_are_blurred_unless_held(page, open_gallery):
    open_gallery()
    page.wait_for_selector(".tile:not([data-loaded])", state="detached")
    assert page.locator(".tile:first-child .time").all_inner_texts() == ["0:01", "0:04", "0:06"]
    assert page.locator(".failure").count() == 0
    frames = pop_drawn_frames(page)
    assert (len(frames), any(frame["clear"] for frame in frames)) == (102, False)
    page.hover(".tile:nth-child(3)")
    page.hover(".tile:nth-child(3) [data-hold]")
    page.mouse.down()
    page.wait_for_selector("canvas[data-view=clear]")
    assert page.evaluate(_COUNT_CLEAR_SCRIPT) == 1
    page.mouse.up()
    assert page.evaluate(_COUNT_CLEAR_SCRIPT) == 0
    page.keyboard.down("Shift")
    page.keyboard.down("v")
    page.wait_for_selector(".tile canvas[data-view=blurred]", state="detached")
    assert page.evaluate(f"dispatchEvent(new Event('blur')), {_COUNT_CLEAR_SCRIPT}") == 0
    page.keyboard.up("v")
    page.keyboard.up("Shift")
    page.dblclick(".tile:nth-child(3) .moments")
    wait_for_text(page, "#name", "000.jpg")
    wait_for_view(page, "blurred")
    page.keyboard.down("v")
    wait_for_view(page, "clear")


def test_filters_and_search(page, open_gallery):
    open_gallery("kind=video")
    page.select_option("[name=kind]", "")
    for name, label, expected_names in (
        ("status", "Not fully examined", ["triaged.mp4"]),
        ("origin", "Deleted or carved", ["005.jpg", "006.jpg"]),
        ("origin", "Carved", ["006.jpg"]),
        ("exhibit", "HDD", ["both.mp4", "triaged.mp4", "Cafe\u0301.mp4"]),
    ):
        page.select_option(f"[name={name}]", label=label)
        assert list_names(page) == expected_names
        page.select_option(f"[name={name}]", "")
        wait_until_idle(page)
    page.fill("#search", "NAME/caf\u00e9")
    press_keys(page, "Enter")
    reload_page(page)
    assert list_names(page) == ["Cafe\u0301.mp4"]


def test_bulk_decision_names_one_concept_and_is_undone_whole(page, open_gallery, gallery_case):
    open_gallery("verdict=flagged")
    click_tile(page, "both.mp4")
    click_tile(page, "001.jpg", modifiers=["Shift"])
    press_keys(page, "c")
    wait_for_text(page, "#error", "Choose the one to decide")
    page.click("#bulk-concepts [data-value=nudity]")
    click_action(page, "confirmConcept")
    wait_for_text(page, "#question", "Confirm nudity in 4 files?")
    wait_for_text(page, "#question", "Videos without spans, confirmed as a whole: 1")
    accept_dialog(page)
    assert read_outcomes(gallery_case, BOTH_FLAGS_ID) == {"nudity": ("confirmed", [(6, 7)])}
    # The files below the top of the stack are not decided.
    is_decided = [bool(read_review(gallery_case, FIRST_PICTURE_ID + index)) for index in range(4)]
    assert is_decided == [True, True, False, False]
    reload_page(page)
    press_keys(page, "z")
    accept_dialog(page)
    with open_case(gallery_case) as reader:
        assert not any(file.review for file in reader.files())
    assert verify(gallery_case, log_only=True).ok


def test_typed_word_and_double_click_in_the_dialog_change_no_other_file(
    page, open_gallery, gallery_case
):
    open_gallery("kind=picture")
    page.keyboard.type("beach\n")  # A selects the page, and C opens the dialog.
    wait_until_idle(page)
    assert read_outcomes(gallery_case, FIRST_PICTURE_ID) == {}
    press_keys(page, "x")
    page.dblclick("#question-accept")
    wait_until_idle(page)
    assert read_outcomes(gallery_case, FIRST_PICTURE_ID) == {"nudity": ("rejected", [])}
    assert page.inner_text("#selection-count") == "0 selected"
    assert page.is_visible("#gallery-view")


def test_stack_opens_with_its_original_and_a_stale_file_fails_the_batch(
    page, open_gallery, gallery_case
):
    open_gallery("search=/00")
    page.click(".stack")
    assert list_names(page) == ["003.jpg", "001.jpg", "002.jpg"]
    with open_case(gallery_case) as reader:
        [file] = reader.find("002.jpg")
    DecisionRecorder(gallery_case, "Other").record_category(file.sha256, 1)
    press_keys(page, "a", "x")
    accept_dialog(page)
    wait_for_text(page, "#error", "002.jpg was changed elsewhere")
    assert read_outcomes(gallery_case, FIRST_PICTURE_ID + 1) == {}
    press_keys(page, "x")
    accept_dialog(page)
    assert read_outcomes(gallery_case, file.id) == {"nudity": ("rejected", [])}
    click_action(page, "closeStack")
    assert list_names(page)[:3] == ["000.jpg", "001.jpg", "004.jpg"]


def test_decisions_do_not_shift_the_pages(page, open_gallery):
    open_gallery("outcome=undecided&verdict=flagged&kind=picture&unstacked=1")
    press_keys(page, "a", "x")
    accept_dialog(page)
    press_keys(page, "PageDown")
    reload_page(page)
    assert list_names(page) == ["100.jpg", "101.jpg", "102.jpg", "103.jpg"]
    assert page.inner_text("#listing-progress") == "This list: 100 reviewed, 4 left"
    click_action(page, "refreshList")
    wait_for_text(page, "#page-range", "of 4")


def test_review_continues_during_a_scan(page, open_gallery, gallery_case):
    with acquire_scan_lock(gallery_case), open_for_scan(gallery_case) as db:
        fields = {"settings": {"alert": []}, "versions": {}, "case_number": None, "examiner": None}
        writer = CaseWriter(db, start_run(db, models=[NUDITY, VIOLENCE], **fields))
        open_gallery("search=00&kind=picture")
        with begin_transaction(db):
            add_scored_picture(writer, "/00-new.jpg", b"new", {NUDITY: 1.0}, label="phone")
        press_keys(page, " ", "x")
        accept_dialog(page)
        assert read_outcomes(gallery_case, FIRST_PICTURE_ID) == {"nudity": ("rejected", [])}
        assert list_names(page)[0] == "000.jpg"
        page.click("#new-results")
        assert list_names(page)[:2] == ["00-new.jpg", "000.jpg"]
        wait_for_text(page, ".failure", "not mounted")
        wait_for_text(page, "#progress", "1 reviewed, 106 left")


def test_categories_have_the_names_of_the_scheme(page, open_gallery, gallery_case, tmp_path):
    scheme = tmp_path / "scheme.csv"
    scheme.write_text("Category;Name\n1;Assault\n2;<b>Other</b>\n")
    import_category_scheme(gallery_case, scheme, "Name")
    open_gallery("kind=video")
    press_keys(page, " ", "7")
    wait_for_text(page, "#error", "no category 7")
    page.click("#bulk-categories [data-value='2']")
    accept_dialog(page)
    wait_for_text(page, ".tile:first-child", "2 <b>Other</b>")
    for text, message in (("2,Renamed", "already have"), ("12,A", "0 to 9"), ("1,A\n1,B", "twice")):
        scheme.write_text(f"category,name\n{text}\n")
        with pytest.raises(UsageError, match=message):
            import_category_scheme(gallery_case, scheme, "Name")
    with open_case(gallery_case) as reader:
        assert read_category_names(reader.db) == {1: "Assault", 2: "<b>Other</b>"}

"""Playwright helpers that operate the page through its keyboard and mouse interface."""


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def wait_for_frame(page, time):
    page.wait_for_selector(f'#viewport[data-time="{time:g}"]')


def wait_for_text(page, selector, text):
    page.locator(selector, has_text=text).first.wait_for()


def wait_for_view(page, view):
    page.wait_for_selector(f'#viewport[data-view="{view}"]')


def open_file(page, row_number):
    page.click(f"#queue li:nth-child({row_number})")
    page.wait_for_selector(".lane")


def open_page(page, url, position=""):
    """`position` is the URL's fragment."""
    page.goto(f"{url}#{position}")
    wait_until_idle(page)


def open_file_view(page, url, file_id=""):
    open_page(page, url, f"view=file&file={file_id}")
    page.wait_for_selector("#decision:not([disabled])")


def reload_page(page):
    wait_until_idle(page)
    page.reload()
    wait_until_idle(page)


def click_action(page, name):
    page.click(f"[data-action={name}]:visible")


def accept_dialog(page):
    page.click("#question-accept")
    wait_until_idle(page)


def pop_drawn_frames(page):
    """Return the frames drawn since the last call."""
    return page.evaluate("drawnFrames.splice(0)")


def is_clear(page):
    return page.evaluate("isClear()")


def wait_until_idle(page):
    page.wait_for_selector('body[aria-busy="false"]')

"""Times the pages and the report in Chromium."""

import time
import urllib.request
from pathlib import Path

from measurement import Measurement, MeasurementError

from table.rows import Remark, Row, RowResult, format_target
from tests.support.review import launch_chromium, run_server


def make_page_row(command: str, title: str, path: Path) -> Row:
    """Measure from the start of the command until the first rows are displayed."""

    def measure_row() -> RowResult:
        with launch_chromium() as browser:
            page, start_time = browser.new_page(bypass_csp=True), time.perf_counter()
            with run_server(command, path) as address:
                page.goto(address)
                page.wait_for_selector(".summary")
                display_time = time.perf_counter()
                page.wait_for_load_state("networkidle")
                request_time = time.perf_counter()
                urllib.request.urlopen(f"{address}listing").close()
                seconds = time.perf_counter() - request_time
        note = f"a listing then takes {seconds:.2f} s{format_target(seconds, maximum=1)}"
        return RowResult(Measurement(display_time - start_time), note=note)

    return Row(command, title, measure_row)


def time_report_load(report: Path, flagged_count: int) -> Remark:
    def format_remark(_: RowResult) -> str:
        with launch_chromium() as browser:
            page, start_time = browser.new_page(), time.perf_counter()
            page.goto(report.as_uri())
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
            seconds = time.perf_counter() - start_time
            if page.locator("article:has(img)").count() != flagged_count:
                raise MeasurementError("the report lacks thumbnails")
            image_count = page.locator("img").count()
        target = format_target(seconds, maximum=3)
        return f"opens in {seconds:.2f} s{target} with {image_count:,} images"

    return format_remark

"""The evaluation page."""

import re

from sensiscan import Progress, evaluate, write_html_report
from tests.support.models import write_motion_model
from tests.support.scanning import make_clip


def test_page_names_left_out_videos_and_shows_threshold_and_time_axis(tmp_path):
    dataset = tmp_path / "set"
    dataset.mkdir()
    contents = {
        "a": make_clip(True),
        "b": make_clip(False),
        "unannotated": make_clip(False, seed=1),
    }
    for name, content in (contents | {"truncated": make_clip(True, seed=1)[:900]}).items():
        (dataset / f"{name}.mp4").write_bytes(content)
    (dataset / "annotations.csv").write_text(
        "file,start,end\na.mp4,0,1\nb.mp4,,\ntruncated.mp4,0,1\n"
    )
    model = write_motion_model(tmp_path / "model")
    evaluation = evaluate(dataset, [model], "2", progress=Progress(jobs=1))
    write_html_report(evaluation, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert evaluation.summary.videos == 2
    left_out = re.search(r'id="left-out".*?</section>', page, re.DOTALL)[0]
    assert re.findall(r"(\w+)\.mp4</td>", left_out) == ["truncated", "unannotated"]
    threshold = evaluation.outcomes[str(model)][0].threshold
    assert f"2 videos tested. Threshold: {threshold:.3f}." in page
    assert re.findall(r"<span>([\d:.]+)</span>", page)[:5:2] == ["0:00.0", "0:01.0", "0:02.0"]

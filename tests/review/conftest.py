import os
import shutil
import threading
from contextlib import ExitStack, closing

import pytest
from werkzeug.serving import make_server

from sensiscan.review.decoder_pool import DecoderPool
from sensiscan.review.server import create_app
from sensiscan.review.thumbnails import ThumbnailPool
from tests.review.sample_case import write_gallery_case, write_review_case
from tests.support.review import launch_chromium


@pytest.fixture(scope="session")
def template_case(tmp_path_factory):
    return write_review_case(tmp_path_factory.mktemp("review"))


@pytest.fixture
def case(template_case, tmp_path):
    return shutil.copy(template_case, tmp_path / "case.db")


@pytest.fixture(scope="session")
def template_gallery_case(tmp_path_factory):
    return write_gallery_case(tmp_path_factory.mktemp("gallery"))


@pytest.fixture
def gallery_case(template_gallery_case, tmp_path):
    return shutil.copy(template_gallery_case, tmp_path / "gallery.db")


@pytest.fixture(scope="package")
def worker_pools():
    with closing(DecoderPool()) as decoder_pool, closing(ThumbnailPool()) as thumbnail_pool:
        yield decoder_pool, thumbnail_pool


@pytest.fixture
def serve_backend(worker_pools):
    """Return a function that serves a backend from this process, and returns the page's URL."""
    with ExitStack() as stack:

        def start_server(backend):
            server = make_server("127.0.0.1", 0, None, threaded=True)
            server.app = create_app(backend, *worker_pools, "token", server.server_port)
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(server.shutdown)
            return f"http://127.0.0.1:{server.server_port}/token/"

        yield start_server


@pytest.fixture(scope="package")
def browser():
    if not os.environ.get("CI"):
        pytest.importorskip("playwright")
        if not shutil.which("chromium"):
            pytest.skip("needs chromium")
    with launch_chromium() as instance:
        yield instance


# Records every frame that is drawn, including those between a test's assertions.
_DRAW_RECORDER_SCRIPT = """
window.drawnFrames = [];
const drawImage = CanvasRenderingContext2D.prototype.drawImage;
CanvasRenderingContext2D.prototype.drawImage = function (...args) {
  drawImage.apply(this, args);
  const [red, green] = this.getImageData(this.canvas.width / 2, 2, 1, 1).data;
  drawnFrames.push({ clear: red - green > 40, green });
};
window.isClear = (canvas = document.getElementById("frame")) => {
  const [red, green] = canvas.getContext("2d").getImageData(canvas.width / 2, 2, 1, 1).data;
  return red - green > 40;
};
"""


@pytest.fixture
def page(serve_backend, browser):
    with browser.new_context() as context:
        page, errors, requests = context.new_page(), [], []
        page.add_init_script(_DRAW_RECORDER_SCRIPT)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Content Security" in line.text and errors.append(line))
        page.on("request", lambda request: requests.append(request.url))
        yield page
    assert errors == []
    assert all(url.startswith("http://127.0.0.1:") for url in requests)

import json
import os
import struct
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest

from sensiscan import open_case
from sensiscan.case.decision_recorder import DecisionRecorder
from sensiscan.media.audio import SAMPLE_RATE
from sensiscan.review.case_backend import CaseBackend
from sensiscan.review.decoder_pool import DecoderPool, PlaybackError
from sensiscan.review.frame_server import FrameRange, encode_frames
from sensiscan.review.server import create_app
from sensiscan.workers.limits import Limits
from tests.review import sample_case
from tests.support.clips import generate_moving_square, read_clip, write_clip
from tests.support.scanning import run_command


def create_client(case, worker_pools):
    app = create_app(CaseBackend(case, "Name"), *worker_pools, "token", 8123)
    app.config["SERVER_NAME"] = "127.0.0.1:8123"
    return app.test_client()


@pytest.fixture
def client(case, worker_pools):
    return create_client(case, worker_pools)


def parse_frames_response(body):
    (length,) = struct.unpack_from("<I", body)
    header, offset, frames = json.loads(body[8 : 8 + length]), 8 + length, []
    for size in (size for frame in header["frames"] for size in frame[2:]):
        frames.append(cv2.imdecode(np.frombuffer(body, np.uint8, size, offset), -1))
        offset += size
    return header, frames[::2], frames[1::2]


ROUTES = ["", "static/main.js", "config", "listing", "files/1", "files/1/frames?start=0&duration=1"]


@pytest.mark.parametrize("path", ROUTES)
def test_every_route_requires_token_and_host_and_disables_caching(client, path):
    with client.get(f"/token/{path}") as response:
        assert response.status_code == 200
        assert response.headers["Cache-Control"] == "no-store"
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
    for invalid_prefix in ("", "/tokeN", "/tokén"):
        assert client.get(f"{invalid_prefix}/{path}").status_code == 403
    for host in ("example.invalid:8123", "127.0.0.1:8124", ""):
        assert client.get(f"/token/{path}", headers={"Host": host}).status_code == 403


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("files/99", 400),
        (f"files/{10**30}", 404),
        ("files/fight.mp4/frames", 404),
        ("static/..%2Fserver.py", 404),
        ("files/1/frames?start=nan&duration=1", 400),
        ("files/1/frames?start=0&duration=9999", 400),
        ("files/1/frames?start=0&duration=1&track=5", 409),
        ("listing?concept=other", 400),
        ("listing?verdict=other", 400),
        ("listing?status=other", 400),
        ("listing?count=0", 400),
    ],
)
def test_invalid_request_returns_an_error_message(client, path, status):
    response = client.get(f"/token/{path}")
    assert (response.status_code, bool(response.json["error"])) == (status, True)


def test_changes_must_be_json_and_all_match_the_displayed_versions(client, case):
    version = client.get("/token/files/1").json["version"]
    note = {"type": "note", "text": "x", "id": 1, "version": version}
    confirmation = {"type": "decision", "concept": "violence", "outcome": "confirmed"}
    assert client.post("/token/changes", data=json.dumps([note])).status_code == 415
    for changes, status in (
        ([note, note | {"id": 2}], 409),
        ([note | {"text": 5}], 400),
        ([], 400),
        ([confirmation | {"id": 1, "version": version}], 400),
    ):
        assert client.post("/token/changes", json=changes).status_code == status
    with open_case(case) as reader:
        assert not any(file.review for file in reader.files())
    assert client.post("/token/changes", json=[note]).json["items"][0]["note"] == "x"
    assert client.post("/token/changes", json=[note]).status_code == 409


def test_undo_does_not_displace_a_later_decision_of_another_examiner(client, case):
    item = client.get("/token/files/1").json
    change = {"type": "category", "category": 1, "id": 1, "version": item["version"]}
    undo_id = client.post("/token/changes", json=[change]).json["status"]["undo"]["id"]
    DecisionRecorder(case, "Other").record_category(item["contentKey"], 2)
    assert "later decision" in client.post("/token/undo", json={"id": undo_id}).json["error"]
    assert sample_case.read_review(case, 1).category[:2] == (2, "Other")


def test_listing_is_ranked_and_deduplicated(client):
    assert [item["id"] for item in client.get("/token/listing").json["items"]] == [1, 2, 3, 4, 5, 6]
    last_page = client.get("/token/listing?count=4&fileId=6").json
    assert (last_page["offset"], len(last_page["items"]), last_page["total"]) == (4, 2, 6)
    items = client.get("/token/listing?verdict=inconclusive").json["items"]
    assert [item["status"] for item in items] == ["partial", "unreadable"]


def test_audio_has_the_time_axis_of_the_frames(gallery_case, worker_pools):
    client = create_client(gallery_case, worker_pools)
    for start in (1, 5, 0):
        body = client.get(f"/token/files/1/audio?start={start}&duration=2").data
        first_loud_time = start + np.argmax(np.frombuffer(body, "<f4") > 0.3) / SAMPLE_RATE
        expected = max(start, sample_case.TONE_START_SECONDS) if start else 0
        assert first_loud_time == pytest.approx(expected, abs=0.05)
    assert "no audio" in client.get("/token/files/2/audio?start=0&duration=1").json["error"]


def test_blurred_frames_have_no_colour_or_detail(client):
    header, blurred, clear = parse_frames_response(
        client.get("/token/files/1/frames?start=4&duration=0.5").data
    )
    assert [frame[0] for frame in header["frames"]] == [4, 4.1, 4.2, 4.3, 4.4]
    assert clear[0][4, 32].tolist() == pytest.approx([0, 40, 230], abs=5)

    def measure_stripe_contrast(pixels):
        return np.abs(np.diff(pixels[-4].astype(int), axis=0)).max()

    assert blurred[0].ndim == 2
    assert measure_stripe_contrast(blurred[0]) < 8 < 100 < measure_stripe_contrast(clear[0])


def test_changed_or_corrupt_file_returns_an_error_message(client):
    for file_id, message in (
        (sample_case.CHANGED_ID, "stored hash"),
        (sample_case.CORRUPT_ID, "no frame"),
    ):
        assert (
            message in client.get(f"/token/files/{file_id}/frames?start=0&duration=1").json["error"]
        )


@pytest.mark.parametrize("order", [(0, 1, 2, 3, 4, 5), (5, 4, 3, 2, 1, 0), (3, 3, 0, 5, 1, 4, 2)])
def test_ranges_in_any_order_return_every_frame_with_the_scan_timestamp(tmp_path, order):
    times = [0, 0.033, 0.067, 0.499, 0.5, 0.501, 0.9, 2.2, 2.3, 2.6]
    path = write_clip(
        tmp_path / "a.mkv", generate_moving_square(10), container="matroska", times=times
    )
    square_offsets = {}
    for block_index in order:
        body = encode_frames(FrameRange(path, 0, block_index / 2, block_index / 2 + 0.5, 1))
        header, _, clear = parse_frames_response(body)
        assert header["frames"][0][0] <= block_index / 2 < header["frames"][0][1]
        for entry, pixels in zip(header["frames"], clear, strict=True):
            square_offsets[entry[0]] = np.argmax(pixels[24, :, 0] > 180)
    assert sorted(square_offsets) == [round(frame.time, 3) for frame in read_clip(path)[0]] == times
    assert [square_offsets[time] for time in times] == list(range(0, 20, 2))


@pytest.mark.parametrize(
    ("task", "is_abandoned", "message"),
    [
        (os.abort, False, "crashed"),
        (partial(time.sleep, 600), False, "no progress"),
        (partial(time.sleep, 600), True, "cancelled"),
        (partial(int, "x"), False, "ValueError"),
    ],
)
def test_worker_is_replaced_after_a_failed_or_abandoned_task(task, is_abandoned, message):
    first_poll = iter([False])
    with closing(DecoderPool(Limits(jobs=1, stall_seconds=5))) as decoder_pool:
        with pytest.raises(PlaybackError, match=message):
            decoder_pool.run_task(Path("a"), task, lambda: next(first_poll, is_abandoned))
        assert decoder_pool.run_task(Path("a"), partial(int, "7"), lambda: False) == 7


def test_missing_case_is_an_error_and_is_not_created(tmp_path):
    result = run_command("review", tmp_path / "none.db")
    assert (result.returncode, "there is no case" in result.stderr) == (2, True)
    assert not list(tmp_path.iterdir())

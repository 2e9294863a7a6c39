"""A case of red videos: clear frames are red, blurred ones grey, and green encodes the time."""

import zipfile

import numpy as np

from sensiscan import open_case
from sensiscan.evidence import containers
from sensiscan.evidence.locator import Locator
from sensiscan.reasons import ReasonCode
from sensiscan.types import Status
from tests.support.cases import make_model_info, write_case
from tests.support.clips import write_clip
from tests.support.pictures import encode_picture, make_picture
from tests.support.review import (
    add_evidence_root,
    add_scored_picture,
    add_scored_video,
    add_similar_group,
)

VIOLENCE = make_model_info("violence")
NUDITY = make_model_info("nudity", manifest='{"kind": "frames"}')
FPS, GREEN_PER_SECOND = 10, 10
HOSTILE_NAME = "<img src=x onerror=alert(1)>\u202e.mp4"
FIGHT_ID, ZIPPED_ID, PARTIAL_ID, CHANGED_ID, HOSTILE_NAME_ID, CORRUPT_ID = range(1, 7)
BOTH_FLAGS_ID, TRIAGED_ID, UNFLAGGED_ID, FIRST_PICTURE_ID = range(1, 5)
PICTURE_COUNT, FLAGGED_PICTURE_COUNT = 110, 104
LONG_DIRECTORY = "/".join(["a directory with a long name"] * 6)
TONE_START_SECONDS = 2


def generate_red_frames(seconds, blue=0):
    for index in range(seconds * FPS):
        frame = np.full((48, 64, 3), (230, index // FPS * GREEN_PER_SECOND, blue), np.uint8)
        frame[24:, ::2] = 255
        yield frame


def write_review_case(directory):
    drive = directory / "drive"
    fight = write_clip(drive / "fight.mp4", generate_red_frames(14), FPS, gop=30).read_bytes()
    avi_path = write_clip(
        directory / "old", generate_red_frames(3), FPS, container="avi", codec="msmpeg4v2"
    )
    with zipfile.ZipFile(drive / "phone.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(avi_path, "old.avi")
    [member] = containers.list_members(str(drive / "phone.zip"), 16, lambda: None)
    partial = write_clip(drive / "partial.mp4", generate_red_frames(3, 10), FPS).read_bytes()
    write_clip(drive / "changed.mp4", generate_red_frames(3, 20), FPS)
    hostile = write_clip(drive / HOSTILE_NAME, generate_red_frames(3, 30), FPS).read_bytes()
    (drive / "broken.mp4").write_bytes(b"no video")

    def populate_case(writer):
        def add_video(name, content, violence, *status, **fields):
            scores = {VIOLENCE: violence, NUDITY: [0] * len(violence)} if violence else {}
            add_scored_video(writer, f"{drive}/{name}", content, scores, *status, **fields)

        add_evidence_root(writer, str(drive))
        fight_scores = [0.9 if second in (4, 5, 13) else 0.1 for second in range(14)]
        add_video("fight.mp4", fight, fight_scores)
        locator = Locator(str(drive / "phone.zip"), member.chain)
        add_video("phone.zip/old.avi", avi_path.read_bytes(), [0, 0.8, 0], locator=locator)
        add_video(
            "partial.mp4",
            partial,
            [0.4] * 3,
            Status.PARTIAL,
            reason=ReasonCode.TRUNCATED.describe("truncated"),
        )
        add_video("changed.mp4", b"content before the change", [0.3] * 3)
        add_video(HOSTILE_NAME, hostile, [0.2] * 3)
        add_video(
            "broken.mp4",
            b"no video",
            [],
            Status.UNREADABLE,
            reason=ReasonCode.UNSUPPORTED_CODEC.describe("no decoder"),
        )
        add_video("z-copy.mp4", fight, fight_scores)

    return write_case(directory / "case.db", [VIOLENCE, NUDITY], populate_case)


def write_gallery_case(directory):
    """Three videos, then pictures by descending score. Pictures 1 to 3 are a stack."""
    drive = directory / "drive"
    times = np.arange(8 * 48_000) / 48_000
    tone = (0.5 * np.sin(2 * np.pi * 440 * times) * (times >= TONE_START_SECONDS)).astype("f4")
    videos = [
        ("both.mp4", [0, 1, 0, 0, 0.9, 0, 0, 0], [0] * 6 + [0.8, 0], Status.COMPLETE),
        ("triaged.mp4", [np.nan, 0.99] + [np.nan] * 6, [0] * 8, Status.TRIAGED),
        (f"{LONG_DIRECTORY}/Cafe\u0301.mp4", [0.4] * 8, [0.1] * 8, Status.COMPLETE),
    ]

    def populate_case(writer):
        add_evidence_root(writer, str(drive), "HDD")
        add_evidence_root(writer, str(directory / "phone"), "phone")
        for index, (name, violence, nudity, status) in enumerate(videos):
            audio = {"audio": tone} if index == 0 else {}
            path = write_clip(drive / name, generate_red_frames(8, 10 * index), FPS, **audio)
            scores = {VIOLENCE: violence, NUDITY: nudity}
            add_scored_video(writer, str(path), path.read_bytes(), scores, status, label="HDD")
        (directory / "phone").mkdir()
        content_ids = []
        for index in range(PICTURE_COUNT):
            picture = make_picture(size=(96, 72), seed=index)
            picture.paste((230, 0, 0), (0, 0, 96, 16))
            path = directory / "phone" / f"{index:03}.jpg"
            path.write_bytes(content := encode_picture(picture))
            scores = {NUDITY: (0.9 if index < FLAGGED_PICTURE_COUNT else 0.2) - index / 1000}
            fields = {"label": "phone", "deleted": index == 5}
            content_ids.append(add_scored_picture(writer, str(path), content, scores, **fields))
        add_similar_group(writer, 1, content_ids[3:0:-1])
        writer.db.conn.execute("UPDATE files SET carved_offset = 512 WHERE path LIKE '%006.jpg'")

    return write_case(directory / "gallery.db", [NUDITY, VIOLENCE], populate_case)


def read_review(case, file_id):
    with open_case(case) as reader:
        return next(reader.read_records([file_id])).review


def read_outcomes(case, file_id):
    """Return (outcome, spans) by concept."""
    return {name: decision[:2] for name, decision in read_review(case, file_id).decisions.items()}

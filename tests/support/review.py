"""Builds cases with synthetic scores for real files, and runs the web pages in Chromium."""

import hashlib
import shutil
import signal
import subprocess
from contextlib import contextmanager

import numpy as np

from sensiscan.case import exhibits
from sensiscan.case.records import PENDING_REASON, FileKind, FileState
from sensiscan.case.writer import DiscoveredFile
from sensiscan.evidence.locator import Locator
from sensiscan.types import Analysis, Coverage, Status, Timeline
from tests.support.cases import get_exhibit_id
from tests.support.scanning import build_command


def add_evidence_root(writer, root, label=None):
    exhibit_id = get_exhibit_id(writer, label or "")
    exhibits.add_root(writer.db, writer.run_id, exhibit_id, root, root)
    exhibits.mark_walked(writer.db, exhibit_id, root)


def add_scored_video(
    writer,
    path,
    content,
    scores,
    status=Status.COMPLETE,
    *,
    label="",
    locator=None,
    reason=None,
    metadata=None,
):
    """Add a video and return its content ID. `scores` maps each model to per-second scores."""
    locator = locator or Locator(path)
    file = DiscoveredFile(
        path, locator, get_exhibit_id(writer, label), None, len(content), 1.6e9, "", False, None
    )
    file_id = writer.add_file(
        file, FileKind.VIDEO, FileState(Status.SKIPPED, PENDING_REASON, retry=True)
    )
    hashes = tuple(hashlib.new(name, content).hexdigest() for name in ("md5", "sha1", "sha256"))
    content_id = writer.set_hashes(file_id, hashes, None)
    if not scores:
        writer.set_state(file_id, FileState(status, reason))
        return content_id
    timelines = {
        model.sha256: Timeline(float(np.nanmax(seconds)), np.array(seconds, np.float32))
        for model, seconds in scores.items()
    }
    duration = float(max(map(len, scores.values())))
    coverage = Coverage(status, reason, duration, duration, metadata)
    writer.add_analysis(content_id, list(scores), Analysis(coverage, timelines))
    return content_id


def add_scored_picture(writer, path, content, scores, *, label="", deleted=False):
    """Add a picture and return its content ID. `scores` maps each model to one score."""
    exhibit_id = get_exhibit_id(writer, label)
    file = DiscoveredFile(
        path, Locator(path), exhibit_id, None, len(content), 1.6e9, "", deleted, None
    )
    file_id = writer.add_file(
        file, FileKind.PICTURE, FileState(Status.SKIPPED, PENDING_REASON, retry=True)
    )
    hashes = tuple(hashlib.new(name, content).hexdigest() for name in ("md5", "sha1", "sha256"))
    content_id = writer.set_hashes(file_id, hashes, None)
    timelines = {
        model.sha256: Timeline(score, np.array([score], np.float32))
        for model, score in scores.items()
    }
    analysis = Analysis(Coverage(Status.COMPLETE), timelines)
    writer.add_analysis(content_id, list(scores), analysis, kind=FileKind.PICTURE)
    return content_id


def add_similar_group(writer, group_id, content_ids):
    """The first of `content_ids` is the likely original."""
    rows = [(content_id, group_id, content_ids[0]) for content_id in content_ids]
    writer.db.conn.executemany("INSERT OR REPLACE INTO similar_groups VALUES (?, ?, ?, NULL)", rows)


@contextmanager
def run_server(*arguments):
    """Run `sensiscan review` or `annotate`, and yield the URL that it prints."""
    with subprocess.Popen(build_command(*arguments), stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            yield url
        finally:
            server.send_signal(signal.SIGTERM)
            server.wait(30)
    assert server.returncode == 0


@contextmanager
def launch_chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        path = shutil.which("chromium")
        assert path, "chromium is not on the PATH"
        with playwright.chromium.launch(executable_path=path) as browser:
            yield browser

"""Builds cases with synthetic scores, without any video."""

import hashlib

import numpy as np

from sensiscan.case import exhibits, runs
from sensiscan.case.connection import begin_transaction, open_for_scan
from sensiscan.case.records import PENDING_REASON, FileKind, FileState
from sensiscan.case.writer import CaseWriter, DiscoveredFile
from sensiscan.evidence.locator import Locator
from sensiscan.formatting import escape_invalid_utf8
from sensiscan.types import Analysis, Coverage, ModelInfo, Status, Timeline


def make_model_info(name, concept=None, threshold=0.5, version=0, manifest="{}"):
    return ModelInfo(name, concept or name, "", threshold, f"{name}-{version}", manifest, name)


def write_case(path, models, populate):
    """Record one run, in which `populate(writer)` adds the files."""
    with open_for_scan(path) as db:
        run_id = runs.start_run(
            db,
            models=models,
            settings={"alert": []},
            versions={"sensiscan": "0"},
            case_number=None,
            examiner=None,
        )
        with begin_transaction(db):
            populate(CaseWriter(db, run_id))
        runs.end_run(db, run_id, "finished")
    return path


def get_exhibit_id(writer, label=""):
    """Return the id of the first exhibit with this label, which is added if there is none."""
    row = writer.db.conn.execute("SELECT id FROM exhibits WHERE label = ?", [label]).fetchone()
    return row[0] if row else exhibits.add_exhibit(writer.db, label)


def add_file(writer, path, kind=FileKind.OTHER, state=None):
    file = DiscoveredFile(
        escape_invalid_utf8(path),
        Locator(path),
        get_exhibit_id(writer),
        None,
        1,
        0.0,
        "",
        False,
        None,
    )
    return writer.add_file(file, kind, state or FileState(Status.NOT_VIDEO))


def add_video(writer, path, seconds_by_model, status=Status.COMPLETE):
    """Add a video whose score is its highest per-second score, and return its content id."""
    file_id = add_file(
        writer, path, FileKind.VIDEO, FileState(Status.SKIPPED, PENDING_REASON, retry=True)
    )
    hashes = [hashlib.new(name, ascii(path).encode()) for name in ("md5", "sha1", "sha256")]
    content_id = writer.set_hashes(file_id, tuple(digest.hexdigest() for digest in hashes), None)
    timelines = {}
    for model, scores in seconds_by_model.items():
        seconds = np.array(scores, np.float32)
        timelines[model.sha256] = Timeline(float(seconds.max()) if len(scores) else None, seconds)
    if timelines:
        duration = float(max(map(len, seconds_by_model.values())))
        coverage = Coverage(status, None, duration, duration)
        writer.add_analysis(content_id, list(seconds_by_model), Analysis(coverage, timelines))
    return content_id

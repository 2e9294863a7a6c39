"""Measures the share of fingerprints in a scan, and the time and memory to group a large case.

python scripts/bench_similar.py overhead CLIP...
python scripts/bench_similar.py grouping --videos 100000 --pictures 1000000
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from pathlib import Path

import numpy as np

from sensiscan.case.connection import begin_transaction, open_for_scan
from sensiscan.case.similar_groups import update_groups
from sensiscan.kernels.pdq import build_dct_matrix
from sensiscan.similarity import keys
from sensiscan.similarity.frames import FRAME_DTYPE, GRID_SIDE

COPY_INTERVAL = 10
"""Every tenth file is a mirrored, noisy copy of the one before it."""
FRAME_RATE = 8
PICTURE_BATCH_SIZE = 1000
DCT = build_dct_matrix(GRID_SIDE, GRID_SIDE)
SPECTRUM = 250 / np.hypot(*np.indices(DCT.shape)).clip(1).astype(np.float32) ** 1.4


def measure_overhead(arguments):
    """Time the fingerprint's own functions inside an analysis with the default models."""
    from sensiscan.analysis import video
    from sensiscan.channels.fingerprint import FingerprintChannel
    from sensiscan.models.loader import list_default_models, load_model

    intervals = []

    def add_timer(owner, name):
        function = getattr(owner, name)

        def call_timed(*values):
            start = time.process_time()
            result = function(*values)
            intervals.append(time.process_time() - start)
            return result

        setattr(owner, name, call_timed)

    add_timer(FingerprintChannel, "feed")
    add_timer(FingerprintChannel, "finish")
    add_timer(video, "merge_blocks")
    models = list(map(load_model, arguments.model or list_default_models()))
    for clips in arguments.clips[:1], arguments.clips:  # The first round loads the networks.
        intervals.clear()
        start = time.process_time()
        for path in clips:
            with path.open("rb") as file:
                video.analyse_video(file, path.name, models)
    total, own = time.process_time() - start, sum(intervals)
    print(f"Analysis: {total:.2f} CPU s. Fingerprints add {own / (total - own):.1%}.")


def generate_frames(rng, frame_count):
    """Return grids with a natural spectrum, which change completely in about two seconds."""
    scenes = rng.standard_normal((2 + frame_count // 16, *DCT.shape), np.float32) * SPECTRUM
    grids = DCT.T @ scenes @ DCT
    indices, fractions = np.divmod(np.arange(frame_count) / 16, 1)
    before, after = grids[indices.astype(int)], grids[indices.astype(int) + 1]
    frames = np.zeros(frame_count, FRAME_DTYPE)
    frames["time"] = np.arange(frame_count) / FRAME_RATE
    frames["grid"] = (128 + before + (after - before) * fractions[:, None, None]).clip(0, 255)
    return frames


def alter_grids(rng, grids):
    return (grids[..., ::-1] + rng.normal(0.5, 0.4, grids.shape)).clip(0, 255)


def iter_videos(rng, count, seconds):
    """Yield (frames, keys)."""
    frames = None
    for number in range(1, count + 1):
        if number % COPY_INTERVAL:
            frames = generate_frames(rng, seconds * FRAME_RATE)
        else:
            frames = frames[3:]
            frames["time"] -= frames["time"][0]
            frames["grid"] = alter_grids(rng, frames["grid"])
        yield frames, keys.build_video_keys(frames)


def iter_pictures(rng, count):
    """Yield (frames, keys). They are generated in batches, in which a key's time is its index."""
    for start in range(0, count, PICTURE_BATCH_SIZE):
        frames = np.zeros(min(PICTURE_BATCH_SIZE, count - start), FRAME_DTYPE)
        spectra = rng.standard_normal((len(frames), *DCT.shape), np.float32) * SPECTRUM
        grids = (128 + DCT.T @ spectra @ DCT).clip(0, 255).astype(np.uint8)
        originals = grids[COPY_INTERVAL - 2 :: COPY_INTERVAL]
        grids[COPY_INTERVAL - 1 :: COPY_INTERVAL] = alter_grids(rng, originals)
        frames["grid"], frames["time"] = grids, np.arange(len(frames))
        found = keys.build_picture_keys(frames)
        found = found[found["time"].argsort()]
        bounds = np.searchsorted(found["time"], np.arange(len(frames) + 1))
        frames["time"] = found["time"] = 0
        for index in range(len(frames)):
            yield frames[index : index + 1], found[bounds[index] : bounds[index + 1]]


def write_case(path, video_count, picture_count, seconds):
    rng = np.random.default_rng(0)
    items = chain(iter_videos(rng, video_count, seconds), iter_pictures(rng, picture_count))
    with open_for_scan(path) as db:
        db.conn.execute("PRAGMA foreign_keys = OFF")
        with begin_transaction(db):
            for id_, (frames, found) in enumerate(items, 1):
                is_video = id_ <= video_count
                duration, kind = (seconds, "video") if is_video else (None, "picture")
                db.conn.execute(
                    "INSERT INTO contents (id, md5, sha1, sha256, duration) VALUES (?,0,0,?1,?)",
                    (id_, duration),
                )
                db.conn.execute(
                    """INSERT INTO files (path, label, kind, size, deleted, status, retry,
                       content_id, run_id) VALUES (?, '', ?, 1, 0, 'complete', 0, ?1, 1)""",
                    (id_, kind),
                )
                db.conn.execute(
                    "INSERT INTO fingerprints VALUES (?, 1, 0, 0, 1, 1, ?, ?, ?)",
                    (id_, duration, found.tobytes(), frames.tobytes()),
                )


def measure_grouping(arguments):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "case.db")
        counts = (count - count % COPY_INTERVAL for count in (arguments.videos, arguments.pictures))
        video_count, picture_count = counts
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(write_case, path, video_count, picture_count, arguments.seconds).result()
        with open_for_scan(path) as db:
            start, cpu_start = time.monotonic(), time.process_time()
            update_groups(db)
            wall, cpu = time.monotonic() - start, time.process_time() - cpu_start
            pairs = db.conn.execute("SELECT first_id, second_id FROM similar_links").fetchall()
    true = {max(p) for p in pairs if max(p) % COPY_INTERVAL == 0 and max(p) - min(p) == 1}
    found_videos = sum(id_ <= video_count for id_ in true)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"Grouped in {wall:.1f} s ({cpu:.1f} CPU s), with {megabytes} MB at most.")
    print(f"Video copies found: {found_videos} of {video_count // COPY_INTERVAL}.")
    print(f"Picture copies found: {len(true) - found_videos} of {picture_count // COPY_INTERVAL}.")
    print(f"False links: {sum(max(p) not in true or max(p) - min(p) != 1 for p in pairs)}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    overhead = commands.add_parser("overhead")
    overhead.add_argument("clips", type=Path, nargs="+")
    overhead.add_argument("--model", action="append")
    overhead.set_defaults(run=measure_overhead)
    grouping = commands.add_parser("grouping")
    grouping.add_argument("--videos", type=int, default=10_000)
    grouping.add_argument("--pictures", type=int, default=100_000)
    grouping.add_argument("--seconds", type=int, default=10, help="the length of each video")
    grouping.set_defaults(run=measure_grouping)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()

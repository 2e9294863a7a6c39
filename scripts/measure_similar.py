"""Measures how many altered copies are grouped, and how many unrelated clips are, beside vPDQ.

    python scripts/measure_similar.py ../shared/corpus --clips 36 --unrelated 2000 --half 1

The clips are split in two halves by a hash of their names. Only half 0 was used for tuning.
"""

import argparse
import io
import itertools
import pickle
import time
import zlib
from collections import Counter
from dataclasses import replace
from pathlib import Path

import av
import cv2
import numpy as np

from sensiscan.analysis.video import analyse_video
from sensiscan.channels.fingerprint import fingerprint_picture
from sensiscan.kernels import pdq
from sensiscan.media.encoder import write_video
from sensiscan.similarity import links
from sensiscan.similarity.frames import decode_frames, find_second_starts
from sensiscan.similarity.index import KeyTable
from sensiscan.similarity.keys import build_picture_keys
from sensiscan.similarity.stills import StillFinder

SETS = ("everyday", "street", "cctv", "surveillance", "crowd", "contact", "hockey")
MAX_FRAMES = 180
VPDQ_MATCH_FRACTION = 0.8


def add_logo(frame):
    height, width = frame.shape[:2]
    left, top = int(0.76 * width), int(0.04 * height)
    frame = cv2.rectangle(
        frame.copy(), (left, top), (int(0.97 * width), height // 6), (250,) * 3, -1
    )
    return cv2.putText(frame, "TV 24", (left + 2, height // 7), 0, width / 500, (200, 0, 0), 2)


def add_border(frame):
    rows, columns = frame.shape[0] // 7, frame.shape[1] // 11
    return cv2.copyMakeBorder(frame, rows, rows, columns, columns, cv2.BORDER_CONSTANT)


ALTERATIONS = {
    "chat": lambda frame: cv2.resize(frame, None, fx=0.6, fy=0.6, interpolation=cv2.INTER_AREA),
    "trim": lambda frame: frame,
    "mirror": lambda frame: np.ascontiguousarray(frame[:, ::-1]),
    "rotation": lambda frame: np.ascontiguousarray(np.rot90(frame)),
    "border": add_border,
    "logo": add_logo,
}


def fingerprint_video(content):
    return analyse_video(io.BytesIO(content), "clip.mp4", []).fingerprint


def fingerprint_jpeg(frame, quality):
    _, encoded = cv2.imencode(".jpg", frame[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])
    grey = cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE)
    return fingerprint_picture(grey, *grey.shape[::-1])


def fingerprint_copies(path):
    """Return the fingerprints of a clip's altered copies, and of those of one of its frames."""
    with av.open(str(path)) as container:
        fps = float(container.streams.video[0].average_rate)
        decoded = itertools.islice(container.decode(video=0), MAX_FRAMES)
        frames = [frame.to_ndarray(format="rgb24") for frame in decoded]
    still = frames[len(frames) // 2 + 1]
    videos, pictures = {}, {"original": fingerprint_jpeg(still, 92)}
    for name, alter in ALTERATIONS.items():
        kept = (
            frames[len(frames) * 23 // 100 : len(frames) * 85 // 100] if name == "trim" else frames
        )
        options = {"g": "60", "profile": "baseline"} if name == "chat" else {}
        content, crf = io.BytesIO(), 32 if name == "chat" else 26
        write_video(content, map(alter, kept), fps=fps, crf=crf, options=options)
        videos[name] = fingerprint_video(content.getvalue())
        if name != "trim":
            pictures[name] = fingerprint_jpeg(alter(still), 60 if name == "chat" else 85)
    return videos, pictures


def group_fingerprints(fingerprints, iter_links):
    """Return the sets and the links, in which an id is an index plus 1."""
    table = KeyTable((i + 1, False, each.keys) for i, each in enumerate(fingerprints))
    found = list(iter_links(table, lambda id_: decode_frames(fingerprints[id_ - 1].frames)))
    sets = links.DisjointSets()
    for link in found:
        sets.join_sets(link.first_id, link.second_id)
    return sets, found


def get_vpdq_hashes(fingerprint):
    frames = decode_frames(fingerprint.frames)
    frames = frames[find_second_starts(frames)]
    return np.unique(frames["pdq"][frames["quality"] >= pdq.MIN_QUALITY], axis=0)


def has_vpdq_match(query, others):
    """Apply Meta's default rule to each of `others`: it has 80% of the query's frames."""
    owners = np.repeat(np.arange(len(others)), list(map(len, others)))
    is_close = (
        pdq.compute_distances(query[:, None], np.concatenate(others)) <= pdq.MAX_MATCH_DISTANCE
    )
    counts = sum(np.bincount(owners[row], minlength=len(others)) > 0 for row in is_close)
    return np.zeros(len(others)) + counts >= max(1, VPDQ_MATCH_FRACTION * len(query))


def report_recall(title, originals, copies, distractors, iter_links):
    """Each alteration is grouped apart, so that no copy is found through another."""
    print(f"{title}: ours, plain PDQ or vPDQ")
    for name in copies[0]:
        altered = [each[name] for each in copies]
        sets, _ = group_fingerprints([*originals, *altered, *distractors], iter_links)
        count = len(originals)
        missed = [i for i in range(count) if not sets.are_joined(i + 1, count + i + 1)]
        plain = sum(
            has_vpdq_match(get_vpdq_hashes(copy), [get_vpdq_hashes(original)])[0]
            for original, copy in zip(originals, altered, strict=True)
        )
        print(f"  {name:9} {count - len(missed)}/{count}  {plain}/{count}  missed: {missed}")


def report_unrelated(paths, fingerprints):
    _, found = group_fingerprints(fingerprints, links.iter_video_links)
    grouped = {id_ for link in found for id_ in link[:2]}
    hashes = list(map(get_vpdq_hashes, fingerprints))
    pairs = [(i, np.flatnonzero(has_vpdq_match(each, hashes))) for i, each in enumerate(hashes)]
    plain = {index for i, others in pairs for j in others if i != j for index in (i, j)}
    print(f"Of {len(paths)} unaltered clips, {len(grouped)} are in a group; vPDQ: {len(plain)}.")
    print("  vPDQ by set:", count_by_set(paths, plain))
    print("The corpus has true copies, so look at each link:")
    for first_id, second_id, seconds in found:
        names = (paths[i - 1].name for i in (first_id, second_id))
        print(" ", *names, f"{seconds} s")


def report_unrelated_pictures(paths, fingerprints):
    """Take each clip's middle frame as a picture."""
    pictures = []
    for each in fingerprints:
        frames = decode_frames(each.frames)
        frame = frames[len(frames) // 2 :][:1]
        keys = build_picture_keys(frame).tobytes()
        pictures.append(replace(each, frames=frame.tobytes(), keys=keys))
    _, found = group_fingerprints(pictures, links.iter_picture_links)
    hashes = list(map(get_vpdq_hashes, pictures))
    for title, indices in (
        ("ours", {id_ - 1 for link in found for id_ in link[:2]}),
        ("PDQ", [i for i, each in enumerate(hashes) if has_vpdq_match(each, hashes).sum() > 1]),
    ):
        print(f"One frame of each clip, grouped by {title}:", count_by_set(paths, indices))


def count_by_set(paths, indices):
    return dict(Counter(paths[index].parts[-3] for index in indices))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--clips", type=int, default=36, help="clips to alter")
    parser.add_argument("--unrelated", type=int, default=300, help="unaltered clips")
    parser.add_argument("--half", type=int, choices=(0, 1), default=1)
    parser.add_argument("--cache", type=Path, help="keeps the fingerprints between runs")
    arguments = parser.parse_args()
    cache = {}
    if arguments.cache and arguments.cache.exists():
        cache = pickle.loads(arguments.cache.read_bytes())
    columns = [
        [
            p
            for p in sorted((arguments.corpus / name).rglob("*.mp4"))
            if zlib.crc32(p.name.encode()) % 2 == arguments.half
        ]
        for name in SETS
    ]
    paths = [path for row in itertools.zip_longest(*columns) for path in row if path]
    paths = paths[: max(arguments.unrelated, arguments.clips)]
    stride = max(1, min(len(paths), 400) // arguments.clips // len(SETS)) * len(SETS) + 1
    chosen = [paths[i * stride % len(paths)] for i in range(arguments.clips)]
    start = time.process_time()
    for path in paths:
        if path not in cache:
            cache[path] = fingerprint_video(path.read_bytes())
    for path in chosen:
        if (path, "copies") not in cache:
            cache[path, "copies"] = fingerprint_copies(path)
    if arguments.cache:
        arguments.cache.write_bytes(pickle.dumps(cache))
    print(f"Decoding and encoding took {time.process_time() - start:.0f} CPU s.")
    originals = [cache[path] for path in chosen]
    videos, pictures = zip(*(cache[path, "copies"] for path in chosen), strict=True)
    distractors = [cache[path] for path in paths if path not in chosen]
    report_recall("Videos", originals, videos, distractors[:150], links.iter_video_links)
    stills = [each["original"] for each in pictures]
    altered = [{k: v for k, v in each.items() if k != "original"} for each in pictures]
    report_recall("Pictures", stills, altered, [], links.iter_picture_links)
    finders = [StillFinder(decode_frames(cache[path].frames)) for path in paths]
    counts = Counter(
        path == source
        for source, still in zip(chosen, stills, strict=True)
        for path, finder in zip(paths, finders, strict=True)
        if finder.find_time(decode_frames(still.frames)) is not None
    )
    print(f"Stills: {counts[True]}/{len(chosen)} found in their video, {counts[False]} in another.")
    report_unrelated_pictures(paths, [cache[path] for path in paths])
    report_unrelated(paths, [cache[path] for path in paths])


if __name__ == "__main__":
    main()

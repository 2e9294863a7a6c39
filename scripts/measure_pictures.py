"""Count the nudity model's false alarms on frames of harmless clips, each stored as a picture.

The clips' groups are split in two: settings are chosen on `tune`, and reported on `report`.
"""

import argparse
import csv
import io
import zlib
from pathlib import Path

import av
import numpy as np

from sensiscan.analysis.picture import analyse_picture
from sensiscan.models.loader import load_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="clips, with a groups.csv")
    parser.add_argument("--half", choices=["tune", "report"], default="report")
    parser.add_argument("--interval", type=float, default=1.0, help="seconds between frames")
    arguments = parser.parse_args()
    model, scores_by_clip = load_model("nudity"), []
    with (arguments.directory / "groups.csv").open() as table:
        _, *rows = csv.reader(table)
    for name, group, *_ in rows:
        if ("tune", "report")[zlib.crc32(group.encode()) % 2] == arguments.half:
            (path,) = arguments.directory.rglob(Path(name).name)
            scores_by_clip.append(
                [
                    analyse_picture(picture, "", [model]).timelines[model.info.sha256].score
                    for picture in iter_pictures(path, arguments.interval)
                ]
            )
    scores = np.concatenate(scores_by_clip)
    print(f"{len(scores):,} frames of {len(scores_by_clip)} clips")
    for threshold in sorted({model.info.threshold, 0.3, 0.4, 0.6, 0.7}):
        flagged_count = int((scores >= threshold).sum())
        clip_count = sum(max(each) >= threshold for each in scores_by_clip)
        rate = 10_000 * flagged_count / len(scores)
        print(f"{threshold}: {flagged_count} in {clip_count} clips, {rate:.0f} for each 10,000")


def iter_pictures(path: Path, interval_seconds: float):
    next_time = 0.0
    with av.open(str(path)) as container:
        for frame in container.decode(video=0):
            if frame.time >= next_time:
                next_time += interval_seconds
                frame.to_image().save(stream := io.BytesIO(), "JPEG", quality=90)
                yield stream


if __name__ == "__main__":
    main()

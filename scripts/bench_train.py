"""Measures the time and memory of `train` on the corpus, and how they scale with its size.

python scripts/bench_train.py CORPUS [--channels LIST] [--times N]
"""

import argparse
import csv
import shutil
import tempfile
from itertools import product
from pathlib import Path

from measurement import SENSISCAN, measure_command

DATASETS = ("hockey", "crowd", "surveillance", "everyday")


def replicate_corpus(corpus: Path, output_directory: Path, copy_count: int) -> list[Path]:
    """Copy every clip `copy_count` times. Copies share cached features, but no later step."""
    for name in DATASETS:
        with (corpus / name / "groups.csv").open() as table:
            rows = list(csv.DictReader(table))
        lines = ["file,group"]
        for row, index in product(rows, range(copy_count)):
            copy = Path(row["file"]).with_stem(f"{Path(row['file']).stem}-{index}")
            (output_directory / name / copy).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(corpus / name / row["file"], output_directory / name / copy)
            lines.append(f"{copy},{row['group']}")
        (output_directory / name / "groups.csv").write_text("\n".join(lines))
    return [output_directory / name for name in DATASETS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--channels")
    parser.add_argument("--times", type=int, help="also train on this many copies of the corpus")
    parser.add_argument("--cache", type=Path, help="the feature cache; by default an empty one")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        runs = {"the corpus": [arguments.corpus / name for name in DATASETS]}
        if arguments.times:
            label = f"{arguments.times} times the corpus, cached"
            runs[label] = replicate_corpus(arguments.corpus, directory, arguments.times)
        options = ["--concept", "violence", "--cache", arguments.cache or directory / "cache"]
        options += ["--channels", arguments.channels] if arguments.channels else []
        for label, datasets in runs.items():
            cost = measure_command(
                *SENSISCAN, "train", *datasets, *options, "-o", directory / label
            )
            memory = f"{cost.peak_memory_mb:.0f} MB in all processes"
            print(f"{label}: {cost.wall_seconds:.0f} s, {memory}", flush=True)


if __name__ == "__main__":
    main()

"""Loads a generated hash list in a fresh process. Target: ten million in 60 s and 1 GB."""

import argparse
import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from sensiscan.hashlists import ListRole, load_hash_list

TARGET_HASHES, TARGET_SECONDS, TARGET_BYTES = 10_000_000, 60, 10**9

# Prefix, record template, suffix, and digest lengths in bytes.
FORMATS = {
    "plain": ("", "{0}\n", "", (32,)),
    "md5sum": ("", "{0}  pictures/{n}.jpg\n", "", (16,)),
    "hashdeep": (
        "%%%% HASHDEEP-1.0\n%%%% size,md5,sha256,filename\n",
        "{n},{0},{1},pictures/{n}.jpg\n",
        "",
        (16, 32),
    ),
    "csv": ("MD5,set,status\n", "{0},generated,alert\n", "", (16,)),
    "vics": (
        '{"odata.metadata":"#Media","value":[',
        '{comma}{{"MediaID":{n},"Category":1,"MD5":"{0}","SHA1":"{1}","MediaSize":"{n}"}}\n',
        "]}",
        (16, 20),
    ),
}


def write_hash_list(path: Path, name: str, hash_count: int) -> str:
    """Write a list of `hash_count` hashes, and return the last record's first hash."""
    prefix, record, suffix, lengths = FORMATS[name]
    rng = random.Random(0)
    with path.open("w") as file:
        file.write(prefix)
        for index in range(hash_count // len(lengths)):
            digests = [rng.randbytes(length).hex() for length in lengths]
            file.write(record.format(*digests, n=index, comma="," if index else ""))
        file.write(suffix)
    return digests[0]


def measure_load(path: Path, listed_hash: str) -> tuple[int, float, int]:
    start = time.perf_counter()
    hash_list = load_hash_list(str(path), ListRole.ALERT)
    seconds = time.perf_counter() - start
    if not hash_list.match(listed_hash, listed_hash, listed_hash):
        raise SystemExit("a listed hash was not found")
    return (
        hash_list.entry_count or 0,
        seconds,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", choices=FORMATS, action="append", help="default: all")
    parser.add_argument("--hashes", type=int, default=TARGET_HASHES)
    options = parser.parse_args()
    has_missed_target = False
    for name in options.format or FORMATS:
        with (
            tempfile.TemporaryDirectory() as directory,
            ProcessPoolExecutor(1, get_context("spawn")) as pool,
        ):
            path = Path(directory, "list")
            listed_hash = write_hash_list(path, name, options.hashes)
            entry_count, seconds, peak_bytes = pool.submit(measure_load, path, listed_hash).result()
        print(
            f"{name:9} {entry_count:,} hashes  {seconds:.1f} s  {peak_bytes / 1e6:.0f} MB",
            flush=True,
        )
        has_missed_target |= (
            seconds > TARGET_SECONDS * options.hashes / TARGET_HASHES or peak_bytes > TARGET_BYTES
        )
    return int(has_missed_target)


if __name__ == "__main__":
    sys.exit(main())

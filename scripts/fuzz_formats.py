"""Mutates sample files, and runs the parsers in `formats` and the carver on each result.

A failure is an exception, an item outside its source, or exceeding the CPU time or memory limit.
"""

import argparse
import base64
import random
import resource
import signal
import sys
import time
import traceback
from pathlib import Path

from sensiscan.formats import cache_trailer, carving, mp4_tracks, signatures, vp9
from sensiscan.formats.carving.registry import get_signature_set
from sensiscan.formats.integrity import BlockReader, IntegrityReport
from sensiscan.formats.repair import nal_frames, program_stream, recorder_framing, references
from sensiscan.formats.video_containers import CONTAINER_PARSERS
from sensiscan.formats.video_streams import STREAM_PARSERS

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus" / "formats"
DEBIAN_SAMPLES = Path("/usr/share/forensics-samples/original-files")
MAX_INPUT_BYTES = 1 << 19
EXTREME_INTEGERS = (
    0,
    1,
    7,
    8,
    16,
    0x7F,
    0xFF,
    0xFFFF,
    0x7FFFFFFF,
    0xFFFFFFFF,
    2**63 - 1,
    2**64 - 1,
)
PARSERS = list((CONTAINER_PARSERS | STREAM_PARSERS).values())
REPAIR_PARSERS = (
    mp4_tracks.split_by_codec,
    program_stream.extract_video_payload,
    recorder_framing.remove_framing,
    references.extract_reference,
    references.is_initialisation_segment,
    references.read_parameters,
    references.read_remaining_parameters,
)


def choose_offset(rng: random.Random, data: bytearray) -> int:
    """Prefer headers, trailers and the bytes after a signature, where the structure is."""
    distance = int(rng.expovariate(1 / rng.choice([16, 200, 2000])))
    hits = get_signature_set().find_hits(bytes(data), rng.randrange(len(data)))
    anchor = rng.choice(hits)[0] if hits else rng.randrange(len(data))
    return rng.choice([distance, distance, -distance, anchor + distance]) % len(data)


def mutate_sample(rng: random.Random, samples: list[bytes]) -> bytes:
    data = bytearray(rng.choice(samples))
    for _ in range(rng.choice([1, 2, 4, 16])):
        offset, length = choose_offset(rng, data), int(rng.expovariate(1 / rng.choice([8, 3000])))
        match rng.randrange(12):
            case 0:
                del data[offset + 1 :]
            case 1:
                del data[offset + 1 : offset + length]
            case 2:
                data[offset:offset] = rng.choice(samples)[: rng.choice([length, MAX_INPUT_BYTES])]
            case 3:
                data[offset:offset] = data[offset : offset + length] * rng.choice([1, 50, 5000])
            case 4:
                data[offset : offset + length] = rng.choice([bytes, rng.randbytes])(length)
            case 5:
                data[offset:offset] = rng.randbytes(512 * rng.randrange(1, 9))
            case 6 | 7:
                data[offset] = rng.randrange(256)
            case _:
                width = rng.choice([2, 4, 4, 8])
                value = rng.choice(EXTREME_INTEGERS) % 256**width
                data[offset : offset + width] = value.to_bytes(width, rng.choice(["big", "little"]))
        del data[MAX_INPUT_BYTES:]
    return base64.encodebytes(data) if rng.random() < 0.05 else bytes(data)


def run_parsers(rng: random.Random, data: bytes) -> None:
    def read_at(offset: int, count: int) -> bytes:
        assert min(offset, count) >= 0, f"read of {count} bytes at {offset}"
        return data[offset : offset + count]

    signatures.detect_media_kind(data[: signatures.HEADER_BYTES], "")
    vp9.disable_loop_filter(memoryview(bytearray(data[: rng.randrange(4096)])))
    cache_trailer.measure_content(read_at, len(data))
    reader = BlockReader(read_at, len(data), lambda: None)
    for parse in PARSERS:
        parse(reader, IntegrityReport())
    for repair in REPAIR_PARSERS:
        repair(reader)
    syntax = rng.choice(list(references.NAL_SYNTAXES.values()))
    for frame in nal_frames.find_frames(reader, syntax, len(data)):
        assert 0 <= frame.start < frame.end, frame
    for start, end in carving.find_unconsumed_ranges(read_at, len(data)):
        assert 0 <= start < end <= len(data), f"unconsumed range {start}..{end}"
    for item in carving.carve_range(read_at, len(data)):
        assert all(0 <= start < end <= len(data) for start, end in item.ranges), item
        read_content, size = carving.open_item(read_at, item.key)
        assert len(read_content(0, size)) == size == item.size, item


def raise_timeout(*_: object) -> None:
    raise RuntimeError("the input exceeded its CPU time limit")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs="*", default=[CORPUS, DEBIAN_SAMPLES])
    parser.add_argument("--seconds", type=float, default=180, help="total CPU time")
    parser.add_argument("--input-seconds", type=float, default=5, help="CPU time for one input")
    parser.add_argument("--memory-mb", type=int, default=768, help="limit of the address space")
    parser.add_argument("--seed", type=int, default=0, help="of the first input; each adds one")
    parser.add_argument("--output-directory", type=Path, help="where to save the failing inputs")
    options = parser.parse_args()
    paths = sorted(path for directory in options.directories for path in directory.rglob("*"))
    contents = (path.read_bytes() for path in paths if path.is_file())
    samples = [content[:MAX_INPUT_BYTES] for content in contents if content]
    resource.setrlimit(resource.RLIMIT_AS, (options.memory_mb << 20,) * 2)
    signal.signal(signal.SIGPROF, raise_timeout)
    seed, failures, max_seconds = options.seed, set(), 0.0
    while time.process_time() < options.seconds:
        rng = random.Random(seed)
        data, start = mutate_sample(rng, samples), time.process_time()
        signal.setitimer(signal.ITIMER_PROF, options.input_seconds)
        try:
            run_parsers(rng, data)
        except Exception as error:
            location = traceback.extract_tb(error.__traceback__)[-2:]
            if (key := tuple((frame.filename, frame.lineno) for frame in location)) not in failures:
                failures.add(key)
                print(f"seed {seed}:", *traceback.format_exception(error)[-5:], flush=True)
                if options.output_directory:
                    (options.output_directory / f"{seed}.bin").write_bytes(data)
        signal.setitimer(signal.ITIMER_PROF, 0)
        seed, max_seconds = seed + 1, max(max_seconds, time.process_time() - start)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(f"{seed - options.seed} inputs, {len(failures)} distinct failures;", end=" ")
    print(f"slowest {max_seconds:.2f} CPU s; peak memory {peak_mb} MiB")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())

"""Times every command, and prints one Markdown table. docs/performance.md has the method.

python scripts/bench.py CORPUS DIRECTORY [GROUP...] [--rows PATTERN] [--quick] [--prepare]
"""

import argparse
import re
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))  # For the helpers in tests/support.

from table import case_rows, other_rows, scan_rows
from table.inputs import InputStore
from table.rows import HEADER, format_row
from table.runner import BenchmarkRunner

GROUPS = scan_rows.GROUPS | case_rows.GROUPS | other_rows.GROUPS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("directory", type=Path, help="where the inputs are generated and cached")
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--rows", default="", metavar="PATTERN", help="regex on 'COMMAND, INPUT'")
    parser.add_argument("--quick", action="store_true", help="tiny inputs, as a smoke test")
    parser.add_argument("--prepare", action="store_true", help="only generate the inputs")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"unknown group {', '.join(unknown)}")
    inputs, failure_count = InputStore(options.corpus.resolve(), options.directory.resolve()), 0
    options.directory.mkdir(parents=True, exist_ok=True)
    print(HEADER, flush=True)
    for group in options.groups or GROUPS:
        start_time = time.monotonic()
        with tempfile.TemporaryDirectory(dir=inputs.directory) as temporary_directory:
            runner = BenchmarkRunner(inputs, Path(temporary_directory), options.quick)
            for row in GROUPS[group](runner):
                title = f"{row.command}, {row.input_title}"
                if not options.prepare and re.search(options.rows, title):
                    line, succeeded = format_row(row)
                    failure_count += not succeeded
                    print(line, flush=True)
        print(f"{group}: {time.monotonic() - start_time:.0f} s", file=sys.stderr)
    return bool(failure_count)


if __name__ == "__main__":
    sys.exit(main())

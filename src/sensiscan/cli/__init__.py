"""The command-line interface: parses arguments, calls the public API, and prints the result."""

import os


def main() -> None:
    if os.name != "posix":
        raise SystemExit("sensiscan: Windows is not supported; run it under WSL 2, or on Linux")
    try:
        # Imported lazily, because every spawned worker imports this module again.
        from sensiscan.cli.app import run_cli
        from sensiscan.cli.process_setup import tolerate_closed_output

        tolerate_closed_output()
        run_cli()
    except KeyboardInterrupt:
        raise SystemExit(130) from None

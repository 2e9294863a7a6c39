"""The rows of the commands that need no case, and of TRoF."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import footage
from measurement import measure_command

from table import pages
from table.rows import Row, RowResult, check_time_limit, format_target
from table.runner import BenchmarkRunner, RowGroup


def generate_small_rows(runner: BenchmarkRunner) -> Iterator[Row]:
    yield runner.make_command_row("--help", "", ["--help"], "Usage", check_time_limit(0.3))
    api = "load_model('violence'), load_model('nudity')"
    yield runner.make_command_row("models", "", ["models"], "violence", api=api)
    for scan_input in (
        runner.inputs.make_clips(1),
        runner.inputs.make_videos(footage.WEB, 1, runner.choose_size(160, 8)),
    ):
        (video,) = scan_input.directory.iterdir()
        api = f"find_key_frames({str(video)!r})"
        yield runner.make_command_row(
            "keyframes", scan_input.title, ["keyframes", video], r"\d\.\d", api=api
        )
    clips = runner.inputs.make_clips(runner.choose_size(2000, 40))
    yield pages.make_page_row("annotate", clips.title, clips.directory)


def generate_training_rows(runner: BenchmarkRunner) -> Iterator[Row]:
    for count in runner.choose_size((20, 100), (20,)):
        scan_input = runner.inputs.make_annotated_clips(count)
        directory, with_api = f"[{str(scan_input.directory)!r}]", count <= 20
        for command_line, extra_options, expected, api in (
            ("train", "--concept fight -o model", "Wrote", f"train({directory}, 'fight', 'model'"),
            (
                "evaluate --channels flow",
                "",
                "AUC",
                f"evaluate({directory}, [Recipe(channels='flow')]",
            ),
            ("evaluate --model violence", "", "AUC", f"evaluate({directory}, ['violence']"),
        ):
            options = [*extra_options.split(), "--cache", "cache"]
            arguments = [*command_line.split(), scan_input.directory, *options]
            api = f"{api}, cache='cache')" if with_api else ""
            yield runner.make_command_row(
                command_line, scan_input.title, arguments, expected, api=api
            )


def generate_trof_rows(runner: BenchmarkRunner) -> Iterator[Row]:
    block_count = runner.choose_size(6, 1)

    def measure_row() -> RowResult:
        script = Path(__file__).parents[1] / "bench_trof.py"
        output = measure_command(
            sys.executable, script, runner.inputs.corpus, "--blocks", block_count
        ).output
        (_, baseline_rate), *levels = re.findall(r"(?m)^(\w+) +(\d+) frames/s", output)
        rates = ", ".join(f"{name} {int(rate):,}" for name, rate in levels)
        speedup = int(levels[-1][1]) / int(baseline_rate)
        target = format_target(speedup, minimum=5)
        ratio = f"{speedup:.1f} times straightforward C's {baseline_rate}{target}"
        return RowResult(None, note=f"frames a second: {rates}, which is {ratio}")

    yield Row(
        "bench_trof.py", f"{250 * block_count:,} frames of 100,000 pixels, on one core", measure_row
    )


GROUPS: dict[str, RowGroup] = {
    "small": generate_small_rows,
    "learn": generate_training_rows,
    "trof": generate_trof_rows,
}

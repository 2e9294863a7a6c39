import os
from pathlib import Path
from typing import Annotated

import typer

import sensiscan
from sensiscan import UsageError
from sensiscan.cli.console import print_stderr
from sensiscan.cli.options import define_option


def print_key_frames(
    video_path: Annotated[Path, typer.Argument(metavar="VIDEO", help="A video file.")],
    method: Annotated[
        str, define_option("NAME", "optimal, evolution, skin or random.")
    ] = "optimal",
    count: Annotated[int, define_option("N", "The number of frames to select.")] = 10,
    sheet: Annotated[
        Path | None, define_option("FILE", "Write a contact sheet, .jpg or .png.", "--sheet", "-o")
    ] = None,
) -> None:
    """Print the times, in seconds, of the frames that best summarise a video."""
    from sensiscan import render_contact_sheet, write_output

    if sheet and sheet.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise UsageError(f"--sheet {sheet}: the file name must end in .jpg or .png")
    if sheet and os.path.lexists(sheet):
        raise UsageError(f"--sheet {sheet}: the file exists and will not be overwritten")
    frames, coverage = sensiscan.find_key_frames(video_path, method, count)
    has_several_tracks = len({frame.track for frame in frames}) > 1
    for frame in frames:
        print(f"{frame.time:.3f}" + (f"\ttrack {frame.track + 1}" if has_several_tracks else ""))
    if coverage.status is not sensiscan.Status.COMPLETE:
        print_stderr(f"Only part of the video was decoded: {coverage.reason}")
    if sheet:
        with write_output(sheet) as temporary_path:
            temporary_path.write_bytes(render_contact_sheet(frames, sheet.suffix.lower()))

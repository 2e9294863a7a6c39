from pathlib import Path
from typing import Annotated

import typer

import sensiscan
from sensiscan.cli.commands.review import handle_server_ready
from sensiscan.cli.options import PortOption, define_flag, define_option


def run_annotation_server(
    directory: Annotated[Path, typer.Argument(metavar="DIRECTORY", help="The videos to annotate.")],
    clear: Annotated[bool, define_flag("--clear", "Never blur the video.")] = False,
    concept: Annotated[
        str | None, define_option("NAME", "The label to edit, if annotations.csv has several.")
    ] = None,
    port: PortOption = 0,
) -> None:
    """Mark spans in a directory's videos on a local web page. Writes its annotations.csv."""
    sensiscan.annotate_folder(
        directory, clear=clear, concept=concept, port=port, on_ready=handle_server_ready
    )

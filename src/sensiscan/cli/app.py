"""Registers the commands and maps errors to exit statuses."""

import io
import sys
from typing import Annotated

import typer

import sensiscan
from sensiscan import SensiscanError, UsageError
from sensiscan.cli.commands.annotate import run_annotation_server
from sensiscan.cli.commands.decide import record_decisions
from sensiscan.cli.commands.evaluate import evaluate_models
from sensiscan.cli.commands.export import export_case
from sensiscan.cli.commands.keyframes import print_key_frames
from sensiscan.cli.commands.list_files import list_files
from sensiscan.cli.commands.models import manage_models
from sensiscan.cli.commands.relocate import relocate_exhibit
from sensiscan.cli.commands.review import run_review_server
from sensiscan.cli.commands.scan import scan_evidence
from sensiscan.cli.commands.search import search_case
from sensiscan.cli.commands.show import show_file
from sensiscan.cli.commands.similar import list_similar_files
from sensiscan.cli.commands.status import print_status
from sensiscan.cli.commands.train import train_model
from sensiscan.cli.commands.verify import verify_case
from sensiscan.cli.console import print_stderr
from sensiscan.cli.process_setup import install_signal_handlers

# Plain help avoids importing rich, which would double the start-up time.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command("scan")(scan_evidence)
app.command("status")(print_status)
app.command("list")(list_files)
app.command("show")(show_file)
app.command("similar")(list_similar_files)
app.command("search")(search_case)
app.command("review")(run_review_server)
app.command("decide")(record_decisions)
app.command("relocate")(relocate_exhibit)
app.command("export")(export_case)
app.command("verify")(verify_case)
app.command("annotate")(run_annotation_server)
app.command("train")(train_model)
app.command("evaluate")(evaluate_models)
app.command("keyframes")(print_key_frames)
app.command("models")(manage_models)


@app.callback(invoke_without_command=True)
def _handle_global_options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Finds violence, nudity and trained concepts in the media on a seized drive.

    It ranks material for a person to judge; it never decides.
    """
    if version:
        print(f"sensiscan {sensiscan.__version__}")
        raise typer.Exit


def run_cli(arguments: list[str] | None = None) -> None:
    install_signal_handlers()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="sensiscan")
    except (SensiscanError, OSError) as error:
        print_stderr(f"sensiscan: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)

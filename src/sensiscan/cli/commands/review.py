from pathlib import Path
from typing import Annotated

import sensiscan
from sensiscan.cli import options
from sensiscan.cli.console import print_stderr


def run_review_server(
    case_path: options.CaseArgument,
    examiner: Annotated[
        str | None,
        options.define_option("NAME", "The author of decisions.", default="the user account"),
    ] = None,
    categories: Annotated[
        Path | None,
        options.define_option("FILE", "A table of category numbers and names, kept in the case."),
    ] = None,
    evidence: options.EvidenceOption = None,
    password_file: options.PasswordFileOption = None,
    port: options.PortOption = 0,
) -> None:
    """Confirm or reject flagged files on a local web page that blurs them."""
    moved = options.parse_relocations(evidence)
    sensiscan.review_case(
        case_path,
        examiner=examiner,
        moved=moved,
        categories=categories,
        password_file=password_file,
        port=port,
        on_ready=handle_server_ready,
    )


def handle_server_ready(url: str) -> None:
    print_stderr("Open this URL in a browser on this machine. Ctrl-C stops the server.")
    print(url, flush=True)

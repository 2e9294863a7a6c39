from typing import Annotated

import typer

import sensiscan
from sensiscan.cli.console import print_line
from sensiscan.cli.options import CaseArgument, ExaminerOption, define_flag, define_option
from sensiscan.formatting import escape_invalid_utf8


def relocate_exhibit(
    case_path: CaseArgument,
    new_path: Annotated[str, typer.Argument(metavar="NEW_PATH", help="Where the exhibit is now.")],
    label: Annotated[
        str | None, define_option("LABEL", "The exhibit that has moved.", "--label")
    ] = None,
    same_exhibit: Annotated[
        bool, define_flag("--same-exhibit", "Accept the path even if its content differs.")
    ] = False,
    examiner: ExaminerOption = None,
) -> None:
    """Store an exhibit's new path, for all later commands."""
    moves = sensiscan.relocate(
        case_path, new_path, label=label, same_exhibit=same_exhibit, examiner=examiner
    )
    for old_location, location in moves.items():
        print_line(escape_invalid_utf8(f"{old_location} is now at {location}."))

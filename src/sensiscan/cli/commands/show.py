from typing import Annotated

import typer

import sensiscan
from sensiscan import UsageError
from sensiscan.cli.options import CaseArgument, LabelOption, ThresholdOption


def find_named_files(
    case: "sensiscan.Case", name: str, label: str | None
) -> "list[sensiscan.FileRecord]":
    """Return the files at the one path that `name` means, or one of several identical files."""
    matches = case.find(name, label)
    if not matches:
        raise UsageError(f"the case has no file {name}")
    has_one_path = len({file.path for file in matches}) == 1
    has_one_content = len({file.content_id or -file.id for file in matches}) == 1
    if not (has_one_path or has_one_content):
        examples = ", ".join(file.path for file in matches[:3])
        raise UsageError(f"{len(matches)} files match {name}; give a longer path: {examples}")
    return matches if has_one_path else matches[:1]


def show_file(
    case_path: CaseArgument,
    name: Annotated[str, typer.Argument(metavar="FILE", help="A path, a path suffix or a hash.")],
    label: LabelOption = None,
    threshold: ThresholdOption = None,
) -> None:
    """Print everything that a case records about one file."""
    from sensiscan.cli.file_details import print_file_details

    with sensiscan.open_case(case_path) as case:
        file_ids = [file.id for file in find_named_files(case, name, label)]
        for file in case.read_records(file_ids, sensiscan.Filter(threshold=threshold)):
            print_file_details(case, file, threshold)

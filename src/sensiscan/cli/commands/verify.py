from functools import partial
from typing import Annotated

import typer

import sensiscan
from sensiscan.cli import options
from sensiscan.cli.console import print_line
from sensiscan.cli.progress import open_progress_display
from sensiscan.formatting import pluralize


def verify_case(
    case_path: options.CaseArgument,
    evidence: options.EvidenceOption = None,
    password_file: options.PasswordFileOption = None,
    label: options.LabelOption = None,
    examiner: options.ExaminerOption = None,
    log_only: Annotated[
        bool, options.define_flag("--log-only", "Check the case without reading the evidence.")
    ] = False,
    jobs: options.JobsOption = None,
) -> None:
    """Check the audit log and rehash the evidence. Exits with 1 on any difference."""
    with open_progress_display() as display:
        result = sensiscan.verify(
            case_path,
            moved=options.parse_relocations(evidence),
            label=label,
            examiner=examiner,
            log_only=log_only,
            password_file=password_file,
            limits=sensiscan.Limits(jobs),
            on_progress=partial(display.update, "Rehashing"),
        )
    for fault in result.log_faults:
        print_line(f"The case was altered: {fault}.", "bold red")
    if not result.log_faults:
        print_line(f"The audit log is intact. Its last hash is {result.last_hash}.")
    if not result.sealed:
        print_line("The last scan has not finished, so its results are not sealed yet.", "yellow")
    for difference in result.differences:
        print_line(f"{difference.path}: {difference.what} (exhibit {difference.exhibit})", "red")
    for path, hashes in result.checked_images:
        stored = ", ".join(f"{name.upper()} {value}" for name, value in hashes.items())
        outcome = f"matches its acquisition {stored}" if stored else "stores no acquisition hash"
        print_line(f"{path} passes its checksums and {outcome}.")
    if not log_only:
        print_line(
            f"Rehashed {pluralize(result.rehashed, 'file')} and compared the size of "
            f"{result.sized:,} more: {pluralize(len(result.differences), 'difference')}."
        )
    for warning in result.warnings:
        print_line(f"WARNING: {warning}", "bold yellow")
    if result.entry_hash:
        print_line(f"This verification is now the log's last entry: {result.entry_hash}.")
    if not result.ok:
        raise typer.Exit(1)

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import sensiscan
from sensiscan import DEFAULT_ENTRY_LIMIT, ImageMode
from sensiscan.cli import options
from sensiscan.cli.console import print_stderr
from sensiscan.cli.options import define_option
from sensiscan.cli.progress import open_progress_display
from sensiscan.formatting import pluralize

_FORMAT_HELP = (
    "html, csv, segments, jsonl, vics, vics-set, hashes, md5sum, sha1sum, sha256sum, hashdeep, "
    "iped, pdq, vpdq, copies or clips."
)


def export_case(
    case_path: options.CaseArgument,
    output: Annotated[
        Path,
        define_option(
            "OUT", "The file to write; for copies and clips, a directory.", "-o", "--output"
        ),
    ],
    format: Annotated[str | None, define_option("NAME", _FORMAT_HELP, default="by suffix")] = None,
    label: options.LabelOption = None,
    conflicts: options.ConflictsOption = False,
    concept: options.ConceptOption = None,
    verdict: options.VerdictOption = None,
    status: options.StatusOption = None,
    decision: options.DecisionOption = None,
    kind: options.KindOption = None,
    file: Annotated[
        list[str] | None, define_option("NAME", "Only this path, path suffix or hash. Repeatable.")
    ] = None,
    min_score: options.MinScoreOption = None,
    threshold: options.ThresholdOption = None,
    images: Annotated[
        ImageMode, define_option(None, "How an HTML report shows frames.")
    ] = ImageMode.BLURRED,
    limit: Annotated[
        int, define_option("N", "Files that a report shows in full; 0 shows all.", min=0)
    ] = DEFAULT_ENTRY_LIMIT,
    separator: Annotated[
        str, define_option("CHARACTER", "The CSV separator; ';' also selects decimal commas.")
    ] = ",",
    evidence: options.EvidenceOption = None,
    password_file: options.PasswordFileOption = None,
    examiner: Annotated[
        str | None, define_option("NAME", "The author of the export.", default="the user account")
    ] = None,
    lab: Annotated[
        str | None, define_option("NAME", "The laboratory, in a report's heading.")
    ] = None,
    conclusions: Annotated[
        Path | None, define_option("FILE", "A text file that a report quotes as its conclusions.")
    ] = None,
    overwrite: Annotated[
        bool, options.define_flag("--overwrite", "Replace a file that is not this case's export.")
    ] = False,
    jobs: options.JobsOption = None,
) -> None:
    """Write a report, a table, a hash list, clips or verified copies of files."""
    file_filter = sensiscan.Filter(
        concept,
        verdict,
        status or (),
        kind or (),
        min_score,
        threshold,
        outcome=decision,
        label=label,
        conflicts_only=conflicts,
    )
    with open_progress_display() as display:
        result = sensiscan.export(
            case_path,
            output,
            format,
            file_filter,
            files=file or (),
            images=images,
            limit=limit,
            separator=separator,
            moved=options.parse_relocations(evidence),
            examiner=examiner,
            lab=lab,
            conclusions=conclusions,
            overwrite=overwrite,
            password_file=password_file,
            limits=sensiscan.Limits(jobs),
            on_progress=partial(display.update, "Reading the evidence"),
        )
    for warning in result.warnings:
        print_stderr(f"WARNING: {warning}")
    print_stderr(f"Wrote {pluralize(result.count, result.unit)} to {output}.")
    if not result.complete:
        raise typer.Exit(1)

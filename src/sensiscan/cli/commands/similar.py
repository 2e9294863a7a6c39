import json
from typing import Annotated

import typer

import sensiscan
from sensiscan.cli import options
from sensiscan.cli.commands.show import find_named_files
from sensiscan.cli.console import print_columns, print_stderr


def list_similar_files(
    case_path: options.CaseArgument,
    name: Annotated[str, typer.Argument(metavar="FILE", help="A path, a path suffix or a hash.")],
    label: options.LabelOption = None,
    as_json: Annotated[
        bool, options.define_flag("--json", "Print one JSON object for each file.")
    ] = False,
) -> None:
    """List a file's copies and altered copies, and the stills taken from a video."""
    with sensiscan.open_case(case_path) as case:
        file = find_named_files(case, name, label)[0]
        relatives = sensiscan.find_similar(case, file)
        is_searchable = sensiscan.has_fingerprint(case, file)
        has_several_exhibits = len(case.list_exhibits()) > 1
    if as_json:
        for relative in relatives:
            print(json.dumps(_serialize_relative(relative)))
    elif relatives:
        header = ["Relation", "Overlap", "Here", "There", "Verdict", "Decision", "Exhibit", "Path"]
        rows = [header, *map(_format_row, relatives)]
        print_columns(rows if has_several_exhibits else [[*r[:-2], r[-1]] for r in rows], ["bold"])
    if not is_searchable:
        print_stderr(
            f"WARNING: no scan has searched for altered copies of {file.path}, which is "
            f"{file.status}. A finished scan does so for each video and picture that it decodes."
        )
    elif not relatives:
        print_stderr("No similar file was found.")
    if file.is_likely_original:
        print_stderr(f"{file.path} is the likely original of group {file.similar_group}.")


def _format_row(relative: "sensiscan.SimilarFile") -> list[str]:
    file, times = relative.file, (relative.overlap_seconds, relative.time, relative.other_time)
    return [
        relative.relation.replace("_", " "),
        *("-" if seconds is None else f"{seconds:.1f} s" for seconds in times),
        file.verdict or "-",
        file.outcome if file.review.decisions else "-",
        file.exhibit_name,
        file.path + "  (likely original)" * file.is_likely_original,
    ]


def _serialize_relative(relative: "sensiscan.SimilarFile") -> dict[str, object]:
    file = relative.file
    return {
        "path": file.path,
        "exhibit": file.exhibit_name,
        "sha256": file.sha256,
        "relation": relative.relation,
        "similar_group": file.similar_group,
        "likely_original": file.is_likely_original,
        "overlap_seconds": relative.overlap_seconds,
        "time": relative.time,
        "other_time": relative.other_time,
    }

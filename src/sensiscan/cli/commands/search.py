import json
from pathlib import Path
from typing import Annotated

import typer

import sensiscan
from sensiscan.cli.console import print_columns, print_stderr
from sensiscan.cli.options import CaseArgument, define_flag, define_option
from sensiscan.formatting import format_duration, pluralize


def search_case(
    case_path: CaseArgument,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="TEXT", help="The query, in English.")
    ] = None,
    like: Annotated[
        Path | None, define_option("PICTURE", "Use this picture as the query instead.")
    ] = None,
    limit: Annotated[int, define_option("N", "The number of results to print.", min=1)] = 20,
    as_json: Annotated[bool, define_flag("--json", "Print one JSON object per line.")] = False,
) -> None:
    """Rank a case's moments and pictures by a description or a picture, without decoding again."""
    result = sensiscan.search(case_path, " ".join(words) if words else None, like=like, limit=limit)
    rows = [["Score", "Time", "Path"]]
    for moment in result.moments:
        file, copies = moment.file, [copy.path for copy in moment.copies]
        page = int(moment.time) + 1 if file.kind is sensiscan.FileKind.PICTURE else None
        if as_json:
            fields = {"path": file.path, "sha256": file.sha256, "time": round(moment.time, 3)}
            fields |= {"kind": file.kind} | ({"time": None, "page": page} if page else {})
            print(json.dumps(fields | {"score": round(moment.score, 4), "copies": copies}))
        suffix = f" (and {pluralize(len(copies), 'identical file')})" if copies else ""
        position = format_duration(moment.time)
        if page:
            position = f"page {page}" if file.facts and file.facts.tracks > 1 else "-"
        rows.append([f"{moment.score:.2f}", position, file.path + suffix])
    if not as_json:
        print_columns(rows, ["bold"])
    notes = [f"Fully searched: {pluralize(result.searched, 'file')}."]
    if result.partly_searched:
        notes.append(f"Partly searched: {result.partly_searched:,}.")
    if result.not_searched:
        notes.append(f"Not searched (no embeddings): {pluralize(result.not_searched, 'file')}.")
    if result.pictures or result.known:
        pictures = pluralize(result.pictures, "picture")
        notes.append(f"Never searched: {pictures} and {pluralize(result.known, 'known file')}.")
    for warning in result.warnings:
        print_stderr(f"WARNING: {warning}")
    print_stderr(" ".join(notes))

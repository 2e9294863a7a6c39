import json
from typing import Annotated

import sensiscan
from sensiscan.cli import options
from sensiscan.cli.console import print_stderr

_OLDER_FORMAT_NOTICE = (
    "This case has an older format, which each command converts in a temporary copy. "
    "`sensiscan verify --log-only` converts the file itself."
)


def list_files(
    case_path: options.CaseArgument,
    label: options.LabelOption = None,
    conflicts: options.ConflictsOption = False,
    concept: options.ConceptOption = None,
    verdict: options.VerdictOption = None,
    status: options.StatusOption = None,
    decision: options.DecisionOption = None,
    kind: options.KindOption = None,
    min_score: options.MinScoreOption = None,
    threshold: options.ThresholdOption = None,
    limit: Annotated[
        int, options.define_option("N", "Print at most N files; 0 prints all.", min=0)
    ] = 100,
    as_json: Annotated[
        bool,
        options.define_flag("--json", "Print one JSON object per line, as in the jsonl export."),
    ] = False,
) -> None:
    """List the videos and pictures of a case, the most suspicious first."""
    from sensiscan.cli.case_overview import print_files

    file_filter = sensiscan.Filter(
        concept=concept,
        verdict=verdict,
        statuses=status or (),
        kinds=kind or (),
        min_score=min_score,
        threshold=threshold,
        videos_only=not (conflicts or status or kind),
        outcome=decision,
        label=label,
        conflicts_only=conflicts,
    )
    with sensiscan.open_case(case_path) as case:
        files = list(case.files(file_filter, limit + 1 if limit else None))
        unsearched_count = case.count_unsearched_files(label)
        has_several_exhibits = len(case.list_exhibits()) > 1
        for warning in sensiscan.iter_unfinished_scan_warnings(case, label):
            print_stderr(f"WARNING: {warning}")
        if case.has_older_format:
            print_stderr(_OLDER_FORMAT_NOTICE)
    if as_json:
        for file in files[: limit or None]:
            print(json.dumps(sensiscan.serialize_file(file)))
    elif files:
        print_files(files[: limit or None], has_several_exhibits)
    else:
        print_stderr("No file matches.")
    if len(files) > limit > 0:
        print_stderr(f"These are the first {limit}; --limit 0 prints all.")
    for warning in sensiscan.iter_search_warnings(unsearched_count):
        print_stderr(f"WARNING: {warning}")

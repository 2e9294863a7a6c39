import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated

import sensiscan
from sensiscan.cli.console import print_columns, print_line
from sensiscan.cli.options import CaseArgument, LabelOption, define_flag
from sensiscan.formatting import escape_invalid_utf8, format_duration

_EXHIBIT_COUNTS = ("files", "flagged", "inconclusive")


def print_status(
    case_path: CaseArgument,
    label: LabelOption = None,
    log: Annotated[bool, define_flag("--log", "Print the audit log instead.")] = False,
    as_json: Annotated[bool, define_flag("--json", "Print JSON.")] = False,
) -> None:
    """Count a case's files by status, verdict and exhibit. Works during a scan."""
    from sensiscan.cli.case_overview import print_summary

    with sensiscan.open_case(case_path) as case:
        if log:
            for entry in case.audit_log():
                if as_json:
                    print(json.dumps(entry._asdict()))
                else:
                    print_line("  ".join(map(str, entry)))
            return
        summary = case.summary(label)
        if as_json:
            print(json.dumps(_serialize_status(case, summary), indent=2))
            return
        print_columns([*_iter_provenance(case), ("Video", format_duration(summary.video_seconds))])
        print_line()
        _print_exhibits(case, label)
        print_line()
        print_summary(case, summary)


def _iter_provenance(case: "sensiscan.Case") -> Iterator[tuple[str, str]]:
    for name, value in case.details().items():
        yield name.replace("_", " ").capitalize(), value
    for model in case.models:
        info, suffix = model.info, ", superseded" if model.superseded else ""
        properties = f"{info.concept}, threshold {info.threshold:.3g}{suffix}"
        yield "Model", f"{info.name} ({properties})  {info.sha256}"
    for run in case.runs():
        period = f"{run.started} to {run.finished or '?'}"
        version = f"sensiscan {run.versions['sensiscan']}"
        fields = [period, version, run.outcome or "not finished", run.examiner]
        yield f"Run {run.id}", "  ".join(filter(None, fields))


def _print_exhibits(case: "sensiscan.Case", label: str | None) -> None:
    counts = case.count_by_exhibit()
    rows = [["Exhibit", *map(str.capitalize, _EXHIBIT_COUNTS), "Path"]]
    for exhibit in case.list_exhibits(label):
        paths = ", ".join(
            root.path if root.path == root.location else f"{root.path} (now {root.location})"
            for root in exhibit.roots
        )
        numbers = (f"{counts[exhibit.id][name]:,}" for name in _EXHIBIT_COUNTS)
        rows.append([exhibit.name, *numbers, escape_invalid_utf8(paths)])
    print_columns(rows, ["bold"])
    for image in case.list_images(label):
        hashes = {"MD5": image.md5, "SHA-1": image.sha1, "SHA-256": image.sha256}
        details = [
            *sensiscan.describe_acquisition(image),
            *((k, v) for k, v in hashes.items() if v),
        ]
        if details:
            print_line()
            print_columns([["Image", image.path], *map(list, details)], ["bold"])


def _serialize_status(case: "sensiscan.Case", summary: "sensiscan.CaseSummary") -> object:
    counts = case.count_by_exhibit()
    exhibits = [
        {
            "name": exhibit.name,
            "label": exhibit.label or None,
            "roots": [{"path": root.path, "location": root.location} for root in exhibit.roots],
            **{name: counts[exhibit.id][name] for name in _EXHIBIT_COUNTS},
        }
        for exhibit in case.list_exhibits(summary.label)
    ]
    models = [
        {name: getattr(model.info, name) for name in ("name", "concept", "threshold", "sha256")}
        | {"superseded": model.superseded}
        for model in case.models
    ]
    return {
        "case": case.details(),
        "exhibits": exhibits,
        "images": [sensiscan.serialize_file(file) for file in case.list_images(summary.label)],
        **asdict(summary),
        "warnings": list(sensiscan.iter_warnings(case, summary)),
        "models": models,
        "runs": [asdict(run) for run in case.runs()],
    }

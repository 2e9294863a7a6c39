"""Renders the report as one HTML file that loads nothing and escapes all evidence text."""

import base64
import hashlib
import json
from collections.abc import Sequence
from importlib.resources import files
from typing import TextIO

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from sensiscan import __version__, formatting
from sensiscan.case.audit import get_timestamp
from sensiscan.case.categories import format_category
from sensiscan.case.file_descriptions import describe_acquisition, describe_times
from sensiscan.case.records import (
    ALERT_CONCEPT,
    ALERT_CONCEPTS,
    PERCEPTUAL_ALERT_CONCEPT,
    FileRecord,
    Outcome,
)
from sensiscan.exports.html import chart
from sensiscan.exports.html.report_data import ReportData
from sensiscan.exports.options import ExportOptions
from sensiscan.exports.recording_tags import describe_recording
from sensiscan.exports.reviewed_spans import get_concept_outcomes

_CONCEPT_NAMES = {ALERT_CONCEPT: "alert list", PERCEPTUAL_ALERT_CONCEPT: "perceptual match"}
_OUTCOME_NAMES = {
    Outcome.CONFIRMED: "confirmed",
    Outcome.REJECTED: "rejected",
    Outcome.UNDECIDED: "not reviewed",
}


def render_report(
    report: ReportData, options: ExportOptions, thumbnail_warnings: Sequence[str], stream: TextIO
) -> None:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_escape_value,
    )
    environment.globals |= {
        "ALERT_CONCEPTS": ALERT_CONCEPTS,
        "PERCEPTUAL_ALERT_CONCEPT": PERCEPTUAL_ALERT_CONCEPT,
        "OUTCOME_NAMES": _OUTCOME_NAMES,
        "report": report,
        "get_concept_outcomes": get_concept_outcomes,
        "chart": chart,
        "describe_recording": describe_recording,
        "serialize_keys": _serialize_keys,
    }
    environment.filters |= {
        "encode_base64": lambda data: Markup(base64.b64encode(data).decode()),
        "escape_invalid_utf8": formatting.escape_invalid_utf8,
        "format_category": lambda category: format_category(category, report.category_names),
        "format_concept": lambda concept: _CONCEPT_NAMES.get(concept, concept),
        "format_message": report.text.format_message,
        "format_path": report.text.format_path,
        "format_root": report.text.format_root,
        "format_duration": formatting.format_duration,
        "format_duration_tenths": formatting.format_duration_tenths,
        "format_identifier": lambda name: name.replace("_", " "),
        "format_number": "{:,}".format,
        "format_timestamp": _format_timestamp,
        "describe_times": describe_times,
        "describe_acquisition": describe_acquisition,
        "pluralize": formatting.pluralize,
    }
    case_name = report.details.get("case_number") or report.details["id"]
    title = f"Media screening report, case {case_name}"
    page_footer = f'@page {{ @bottom-left {{ content: "{_escape_css_string(title)}" }} }}'
    style, script = _read_asset("report.css") + page_footer, _read_asset("report.js")
    policy = (
        "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; "
        f"style-src '{_compute_csp_hash(style)}'; script-src '{_compute_csp_hash(script)}'"
    )
    # Each exhibit's findings already state some of the case's warnings.
    omissions = {sentence for exhibit in report.exhibits for sentence in exhibit.omissions}
    warnings = map(report.text.format_message, [*report.warnings, *thumbnail_warnings])
    page = environment.get_template("report.html").generate(
        title=title,
        images=options.images,
        author=options.author,
        lab=options.lab,
        conclusions=options.conclusions,
        warnings=[warning for warning in warnings if warning not in omissions],
        entry_numbers={entry.file.content_id: entry.number for entry in report.entries},
        created=get_timestamp(),
        version=__version__,
        policy=policy,
        style=Markup(style),
        script=Markup(script),
    )
    stream.writelines(page)


def _escape_value(value: object) -> object:
    """Escape unprintable characters: a direction mark could make a name display as another."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return formatting.escape_for_page(value)
    return "" if value is None else value


def _serialize_keys(file: FileRecord, copies: Sequence[FileRecord] = (), number: int = 0) -> str:
    """Return the JSON by which report.js sorts and filters an entry or a row."""
    segments = (segment for finding in file.concepts.values() for segment in finding.segments)
    keys = {
        "number": number,
        "exhibits": sorted({copy.exhibit_id for copy in (file, *copies)}),
        "hashes": [file.md5, file.sha1, file.sha256],
        "status": file.status,
        "outcomes": get_concept_outcomes(file),
        "scores": {concept: finding.score or 0 for concept, finding in file.concepts.items()},
        "flagged": sum(segment.end - segment.start for segment in segments),
        "duration": file.duration or 0,
        "size": file.size or 0,
        "modified": file.modified or 0,
    }
    return json.dumps(keys)


def _format_timestamp(time: str | None) -> str | None:
    return time and time.removesuffix("Z").removesuffix("+00:00").replace("T", " ") + " UTC"


def _read_asset(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text("utf-8")


def _escape_css_string(text: str) -> str:
    return "".join(f"\\{ord(character):06x}" for character in formatting.escape_for_page(text))


def _compute_csp_hash(source: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"

"""Writes an evaluation as one HTML file with tables, curves, worst errors and timelines."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from sklearn.metrics import precision_recall_curve, roc_curve

from sensiscan.atomic_write import write_atomically
from sensiscan.errors import SensiscanError, UsageError
from sensiscan.formatting import escape_for_page, format_duration, format_duration_tenths, pluralize
from sensiscan.timeline.downsampling import downsample_scores
from sensiscan.timeline.snippets import Scores
from sensiscan.training.evaluation.runner import Evaluation
from sensiscan.training.evaluation.summary import (
    ClipOutcome,
    collect_file_predictions,
    collect_second_predictions,
    group_by_dataset,
)
from sensiscan.training.evaluation.tables import build_summary_tables

_MAX_ERROR_ROWS, _MAX_TIMELINE_ROWS, _MAX_CHART_POINTS = 10, 40, 400
_COLLECTORS = {"file": collect_file_predictions, "second": collect_second_predictions}


def check_report_path(path: Path) -> None:
    """Reject an unusable `path` before the evaluation starts."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir() or not path.parent.is_dir():
        raise UsageError(f"{path} must be an .html file in an existing directory")
    if not os.access(path.parent, os.W_OK):
        raise UsageError(f"cannot write in {path.parent}")


def write_html_report(evaluation: Evaluation, path: Path) -> None:
    loader = jinja2.PackageLoader("sensiscan.training.evaluation")
    environment = jinja2.Environment(loader=loader, autoescape=True)
    environment.filters |= {
        "format_duration": format_duration,
        "format_duration_tenths": format_duration_tenths,
        "pluralize": pluralize,
        "escape_for_page": lambda value: escape_for_page(str(value)),
        "format_score_path": _format_score_path,
    }
    html = environment.get_template("evaluation.html").render(
        summary=evaluation.summary,
        tables=list(build_summary_tables(evaluation.summary)),
        sections={name: _build_section(outcomes) for name, outcomes in evaluation.outcomes.items()},
    )
    try:
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(html, "utf-8")
    except OSError as error:
        raise SensiscanError(f"{path} cannot be written: {error.strerror}") from error


def _build_section(outcomes: Sequence[ClipOutcome]) -> dict[str, Any]:
    datasets = group_by_dataset(outcomes)
    charts: dict[str, dict[str, str]] = {}
    for unit, collect_predictions in _COLLECTORS.items():
        roc, precision = charts[f"ROC, per {unit}"], charts[f"Precision, per {unit}"] = {}, {}
        for name, group in datasets.items():
            labels, _, scores = collect_predictions(group)
            if labels.any() and not labels.all():
                roc[name] = _format_polyline(*roc_curve(labels, scores)[:2])
                precision[name] = _format_polyline(*precision_recall_curve(labels, scores)[1::-1])
    # Repeated folds test a clip several times. The dictionary keeps its worst error.
    ranked = sorted(outcomes, key=lambda outcome: abs(outcome.score - outcome.threshold))
    errors = [*{o.clip: o for o in ranked if o.flagged != o.clip.is_positive}.values()]
    errors.sort(key=lambda outcome: -abs(outcome.score - outcome.threshold))
    annotated = {o.clip: o for o in outcomes if o.clip.is_positive and not o.seconds.labels.all()}
    worst = sorted(
        annotated.values(), key=lambda o: -np.mean(o.seconds.labels != o.seconds.flagged)
    )
    return {
        "datasets": list(datasets),
        "tested_count": len({outcome.clip for outcome in outcomes}),
        "thresholds": sorted({round(outcome.threshold, 3) for outcome in outcomes}),
        "charts": {title: curves for title, curves in charts.items() if curves},
        "lists": {
            "Worst misses": [o for o in errors if o.clip.is_positive][:_MAX_ERROR_ROWS],
            "Worst false alarms": [o for o in errors if not o.clip.is_positive][:_MAX_ERROR_ROWS],
            "Videos with annotated spans, worst first": worst[:_MAX_TIMELINE_ROWS],
        },
    }


def _format_polyline(x: Scores, y: Scores) -> str:
    indices = np.unique(np.linspace(0, len(x) - 1, _MAX_CHART_POINTS).astype(int))
    return " ".join(f"{100 * x[index]:.1f},{100 - 100 * y[index]:.1f}" for index in indices)


def _format_score_path(outcome: ClipOutcome) -> str:
    """Return an SVG path of the per-second scores."""
    second_count = len(outcome.seconds.scores)
    step, peaks = downsample_scores(outcome.seconds.scores, _MAX_CHART_POINTS)
    bars = (f"V{1 - peak:.2f}H{min(i * step, second_count)}" for i, peak in enumerate(peaks, 1))
    return f"M0,1{''.join(bars)}V1Z"

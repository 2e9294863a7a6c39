"""Formats metrics as text tables, for the terminal and the HTML report."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass

from sensiscan.models.base import ErrorRates
from sensiscan.training.evaluation.summary import EvaluationMetrics, EvaluationSummary
from sensiscan.training.metrics import BinaryMetrics

_BINARY_HEADERS = ("data set", "pos", "neg", "TPR", "TNR", "bal. acc.", "F2", "AP", "AUC")
_SEGMENT_HEADERS = ("data set", "MAP", "MAP@100", "MAP2014", "false/hour", "inconclusive")


@dataclass(frozen=True, slots=True)
class TextTable:
    title: str
    headers: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]


def format_metric(value: float | None, format_spec: str = ".3f") -> str:
    return "-" if value is None else format(value, format_spec)


def build_error_rate_table(error_rates: Sequence[ErrorRates]) -> TextTable:
    rows = [
        (
            rates.data,
            f"{rates.positives:,}",
            f"{rates.negatives:,}",
            format_metric(rates.true_positive_rate, ".1%"),
            format_metric(rates.true_negative_rate, ".1%"),
        )
        for rates in error_rates
    ]
    return TextTable(f"Per file, on {error_rates[0].method}", _BINARY_HEADERS[:5], rows)


def build_summary_tables(summary: EvaluationSummary) -> Iterator[TextTable]:
    for name, configuration in summary.configurations.items():
        datasets = configuration.folders.items()
        rows = [_format_binary_row(dataset, metrics.files) for dataset, metrics in datasets]
        yield TextTable(f"{name}: per file", _BINARY_HEADERS, rows)
        rows = [_format_binary_row(dataset, metrics.seconds) for dataset, metrics in datasets]
        yield TextTable(f"{name}: per second", _BINARY_HEADERS, rows)
        rows = [_format_segment_row(dataset, metrics) for dataset, metrics in datasets]
        yield TextTable(f"{name}: segments", _SEGMENT_HEADERS, rows)
    if summary.comparisons:
        title = "Balanced accuracy over the splits: Wilcoxon, with Bonferroni's correction"
        rows = [
            (c.first, c.second, c.unit, f"{c.difference:+.1%}", f"{c.p_value:.3f}")
            for c in summary.comparisons
        ]
        yield TextTable(title, ("first", "second", "unit", "difference", "p"), rows)


def _format_binary_row(dataset: str, metrics: BinaryMetrics) -> tuple[str, ...]:
    positives, negatives, *fractions, ap, auc = astuple(metrics)
    rates = [format_metric(fraction, ".1%") for fraction in fractions]
    return dataset, f"{positives:,}", f"{negatives:,}", *rates, *map(format_metric, (ap, auc))


def _format_segment_row(dataset: str, metrics: EvaluationMetrics) -> tuple[str, ...]:
    precisions = map(format_metric, (metrics.map, metrics.map_at_100, metrics.map2014))
    false_rate = format_metric(metrics.false_segments_per_hour, ".1f")
    return dataset, *precisions, false_rate, str(metrics.inconclusive)

"""Options and output that `train` and `evaluate` share."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sensiscan.cli.console import print_columns, print_line
from sensiscan.cli.options import define_option

if TYPE_CHECKING:
    from sensiscan import TextTable

PoolingChoice = StrEnum("PoolingChoice", "snippets video vote")
FusionChoice = StrEnum("FusionChoice", "threshold logistic bayes svm")

TUNED = "chosen by cross-validation"
CHANNELS_HELP = "Any of flow, trof, dtrof, hog, surf, mfcc, prosody, semantic, as in flow+hog,mfcc."
FUSION_HELP = "How to combine the classifiers' scores."
_SHARE_HELP = "Minimum fraction of a {} training snippet that lies {} the spans."

DatasetsArgument = Annotated[
    list[Path],
    typer.Argument(metavar="DIRECTORY...", help="Annotated directories, or reviewed cases."),
]
PoolingOption = Annotated[
    PoolingChoice | None,
    define_option(None, "Score snippets, whole videos, or frames that vote.", default="snippets"),
]
SmoothingOption = Annotated[
    float | None, define_option("SECONDS", "Sigma of the Gaussian filter.", default=TUNED)
]
ModelThresholdOption = Annotated[
    float | None, define_option("SCORE", "The minimum score that is flagged.", default=TUNED)
]
FalseAlarmsOption = Annotated[
    float | None,
    define_option("FRACTION", "Maximum fraction flagged in directories without positives."),
]
CopiesOption = Annotated[
    int | None, define_option("N", "Augmented copies of each video.", default="1")
]
PositiveShareOption = Annotated[
    float | None, define_option("FRACTION", _SHARE_HELP.format("positive", "inside"), default="0.8")
]
NegativeShareOption = Annotated[
    float | None, define_option("FRACTION", _SHARE_HELP.format("negative", "outside"), default="1")
]
HintOption = Annotated[
    list[str] | None, define_option("TEXT", "A description of the positives. Repeatable.")
]
CounterHintOption = Annotated[
    list[str] | None, define_option("TEXT", "A description of the negatives. Repeatable.")
]
CacheOption = Annotated[
    Path | None, define_option("DIRECTORY", "The feature cache.", default="the user's cache")
]


def drop_unset_fields(**recipe_fields: Any) -> dict[str, Any]:
    """Keep the fields whose options were given, so that `Recipe` supplies the other defaults."""
    return {name: value for name, value in recipe_fields.items() if value not in (None, [])}


def print_table(table: "TextTable") -> None:
    print_line()
    print_line(table.title)
    print_columns([table.headers, *table.rows], ["bold"])

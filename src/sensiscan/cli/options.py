"""Arguments and options that several commands share."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from sensiscan import FileKind, Outcome, Status, UsageError, Verdict


def define_option(
    metavar: str | None, help: str, *names: str, default: str | bool = True, **limits: Any
) -> Any:
    """Define a case-insensitive option. A string `default` describes its default in the help."""
    return typer.Option(
        *names, metavar=metavar, help=help, show_default=default, case_sensitive=False, **limits
    )


def define_flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


CaseArgument = Annotated[
    Path, typer.Argument(metavar="CASE.db", readable=False, help="The case to read.")
]
JobsOption = Annotated[int | None, define_option("N", "Worker processes.", default="one per core")]
PortOption = Annotated[
    int, define_option("N", "The port on 127.0.0.1.", default="any free port", min=0, max=65535)
]
LabelOption = Annotated[str | None, define_option("LABEL", "Only this exhibit.", "--label")]
ExaminerOption = Annotated[
    str | None, define_option("NAME", "Your name, for the audit log.", default="the user account")
]
ConflictsOption = Annotated[
    bool, define_flag("--conflicts", "Only files on which examiners disagree.")
]
ConceptOption = Annotated[str | None, define_option("NAME", "Consider only this concept.")]
VerdictOption = Annotated[Verdict | None, define_option(None, "Only files with this verdict.")]
DecisionOption = Annotated[Outcome | None, define_option(None, "Only files with this decision.")]
StatusOption = Annotated[
    list[Status] | None, define_option(None, "Only files with this status. Repeatable.")
]
KindOption = Annotated[
    list[FileKind] | None, define_option(None, "Only files of this kind. Repeatable.")
]
MinScoreOption = Annotated[
    float | None, define_option("SCORE", "Only files with at least this score, 0 to 1.")
]
ThresholdOption = Annotated[
    float | None, define_option("SCORE", "Use this threshold instead of each model's own.")
]
PasswordFileOption = Annotated[
    Path | None, define_option("FILE", "Passwords for encrypted containers, one on each line.")
]
EvidenceOption = Annotated[
    list[str] | None,
    define_option(
        "[OLD=]NEW", "The evidence's path for this command; OLD is a path or a label. Repeatable."
    ),
]


def parse_relocations(values: list[str] | None) -> dict[str, str] | str:
    """Parse --evidence into one new path, or a mapping from old paths to new ones."""
    values = values or []
    if len(values) == 1 and ("=" not in values[0] or os.path.lexists(values[0])):
        return values[0]
    if not all("=" in value for value in values):
        raise UsageError("--evidence must have the form OLD=NEW when it is given several times")
    return {old: new for old, _, new in (value.partition("=") for value in values)}

from pathlib import Path
from typing import Annotated

import typer

import sensiscan
from sensiscan import Outcome, UsageError
from sensiscan.cli.console import print_line, print_stderr
from sensiscan.cli.options import CaseArgument, LabelOption, define_flag, define_option
from sensiscan.formatting import pluralize

_MAX_LISTED_SKIPS = 5


def record_decisions(
    case_path: CaseArgument,
    files: Annotated[
        list[str] | None, typer.Argument(metavar="FILE", help="A path, a path suffix or a hash.")
    ] = None,
    concept: Annotated[str | None, define_option("NAME", "The concept that is decided.")] = None,
    confirm: Annotated[bool, define_flag("--confirm", "The file shows the concept.")] = False,
    reject: Annotated[bool, define_flag("--reject", "It does not.")] = False,
    undo: Annotated[bool, define_flag("--undo", "Withdraw your own decision.")] = False,
    span: Annotated[
        list[str] | None, define_option("START-END", "The confirmed seconds. Repeatable.")
    ] = None,
    category: Annotated[int | None, define_option("N", "The file's category, 0 to 9.")] = None,
    note: Annotated[str | None, define_option("TEXT", "Your note; empty withdraws it.")] = None,
    examiner: Annotated[str | None, define_option("NAME", "The author of the decision.")] = None,
    label: LabelOption = None,
    source: Annotated[
        Path | None,
        define_option("FILE", "Import from CSV, VICS or another copy of the case.", "--from"),
    ] = None,
) -> None:
    """Confirm or reject a file, or import other examiners' decisions."""
    flags = {Outcome.CONFIRMED: confirm, Outcome.REJECTED: reject, Outcome.UNDECIDED: undo}
    outcomes = [outcome for outcome, is_set in flags.items() if is_set]
    if source:
        if files or outcomes or span or (category, note, label) != (None, None, None):
            raise UsageError("--from accepts only --examiner and --concept")
        result = sensiscan.import_decisions(case_path, source, examiner=examiner, concept=concept)
    elif not files:
        raise UsageError("name a file, or give --from")
    elif len(outcomes) > 1:
        raise UsageError("give only one of --confirm, --reject and --undo")
    elif not examiner:
        raise UsageError("a decision needs its author's name: give --examiner")
    else:
        result = sensiscan.decide(
            case_path,
            files,
            examiner=examiner,
            concept=concept,
            outcome=next(iter(outcomes), None),
            spans=span or (),
            category=category,
            note=note,
            label=label,
        )
    unchanged = f"; {result.unchanged:,} changed nothing" if result.unchanged else ""
    print_line(f"Recorded {pluralize(result.recorded, 'decision')}{unchanged}.")
    if result.skipped:
        examples = "; ".join(result.skipped[:_MAX_LISTED_SKIPS])
        print_stderr(f"WARNING: Skipped {pluralize(len(result.skipped), 'decision')}: {examples}.")
    if result.conflicts:
        print_line(
            f"Examiners disagree: {pluralize(result.conflicts, 'conflict')} on these files. "
            "All decisions are kept; `sensiscan list --conflicts` shows them.",
            "bold yellow",
        )

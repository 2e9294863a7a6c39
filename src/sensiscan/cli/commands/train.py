import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import sensiscan
from sensiscan import UsageError
from sensiscan.cli import training_options as options
from sensiscan.cli.console import print_line
from sensiscan.cli.options import JobsOption, define_option
from sensiscan.cli.progress import open_progress_display

EnsembleChoice = StrEnum("EnsembleChoice", "average concatenate")


def train_model(
    datasets: options.DatasetsArgument,
    concept: Annotated[str, define_option("NAME", "What the positive videos show.")],
    output: Annotated[Path, define_option("MODEL", "The directory to create.", "--output", "-o")],
    channels: Annotated[
        str | None, define_option("LIST", options.CHANNELS_HELP, default=options.TUNED)
    ] = None,
    fusion: Annotated[
        options.FusionChoice | None, define_option(None, options.FUSION_HELP, default=options.TUNED)
    ] = None,
    pooling: options.PoolingOption = None,
    smoothing: options.SmoothingOption = None,
    threshold: options.ModelThresholdOption = None,
    false_alarms: options.FalseAlarmsOption = None,
    copies: options.CopiesOption = None,
    positive_share: options.PositiveShareOption = None,
    negative_share: options.NegativeShareOption = None,
    hint: options.HintOption = None,
    counter_hint: options.CounterHintOption = None,
    ensemble: Annotated[
        EnsembleChoice | None, define_option(None, "Combine frame models instead.")
    ] = None,
    member: Annotated[
        list[str] | None, define_option("MODEL", "A member of the ensemble. Repeatable.")
    ] = None,
    cache: options.CacheOption = None,
    jobs: JobsOption = None,
) -> None:
    """Train a model for a concept on annotated directories."""
    from sensiscan import build_error_rate_table, list_bundled_models

    recipe_fields = options.drop_unset_fields(
        channels=channels,
        fusion=fusion,
        pooling=pooling,
        smoothing=smoothing,
        threshold=threshold,
        false_alarms=false_alarms,
        copies=copies,
        positive_share=positive_share,
        negative_share=negative_share,
        hints=hint,
        counter_hints=counter_hint,
    )
    if member and not ensemble:
        raise UsageError("--member requires --ensemble")
    if ensemble and recipe_fields:
        raise UsageError("--ensemble accepts --member, but no other training option")
    with open_progress_display() as display:
        progress = sensiscan.Progress(display.update, display.print_message, jobs)
        if ensemble:
            method: Any = ensemble.value
            result = sensiscan.train_ensemble(
                datasets, concept, output, member or [], method, progress=progress
            )
        else:
            recipe = sensiscan.Recipe(**recipe_fields)
            result = sensiscan.train(
                datasets, concept, output, recipe, cache=cache, progress=progress
            )
    for remark in result.remarks:
        print_line(remark)
    options.print_table(build_error_rate_table(result.error_rates))
    print_line()
    # Without "./", the name would resolve to the bundled model.
    model_path = f"./{output}" if str(output).lower() in list_bundled_models() else str(output)
    print_line(f"Wrote {output}. To use it: sensiscan scan PATH --model {shlex.quote(model_path)}")

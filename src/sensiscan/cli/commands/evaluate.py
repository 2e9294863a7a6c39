from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import sensiscan
from sensiscan import UsageError
from sensiscan.cli import training_options as options
from sensiscan.cli.options import JobsOption, define_flag, define_option
from sensiscan.cli.progress import open_progress_display


def evaluate_models(
    datasets: options.DatasetsArgument,
    model: Annotated[
        list[str] | None, define_option("NAME_OR_PATH", "A trained model to test. Repeatable.")
    ] = None,
    channels: Annotated[
        list[str] | None,
        define_option("LIST", f"{options.CHANNELS_HELP} Repeat to compare.", default=options.TUNED),
    ] = None,
    fusion: Annotated[
        list[options.FusionChoice] | None,
        define_option(None, f"{options.FUSION_HELP} Repeat to compare.", default=options.TUNED),
    ] = None,
    protocol: Annotated[
        str, define_option("K|RxK|folders", "K folds, R times K folds, or leave one directory out.")
    ] = "5",
    concept: Annotated[
        str | None, define_option("NAME", "The positive label, if the data sets have several.")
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
    as_json: Annotated[bool, define_flag("--json", "Print JSON instead of tables.")] = False,
    html: Annotated[
        Path | None, define_option("FILE", "Also write a report with curves and errors.")
    ] = None,
    cache: options.CacheOption = None,
    jobs: JobsOption = None,
) -> None:
    """Measure accuracy on annotated directories, in folds split by source."""
    import msgspec

    from sensiscan import build_summary_tables, check_report_path, write_html_report

    recipe_fields = options.drop_unset_fields(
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
    if model and (recipe_fields or fusion) and not channels:
        raise UsageError("--model is tested without retraining; training options need --channels")
    channel_lists: Sequence[str | None] = channels or ([] if model else [None])
    fusion_methods: Sequence[Any] = fusion or [None]
    recipes = [
        sensiscan.Recipe(channels=channel_list, fusion=fusion_method, **recipe_fields)
        for channel_list in channel_lists
        for fusion_method in fusion_methods
    ]
    if html:
        check_report_path(html)
    with open_progress_display() as display:
        progress = sensiscan.Progress(display.update, display.print_message, jobs)
        result = sensiscan.evaluate(
            datasets,
            [*(model or []), *recipes],
            protocol,
            concept=concept,
            cache=cache,
            progress=progress,
        )
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(result.summary).decode()))
    else:
        for table in build_summary_tables(result.summary):
            options.print_table(table)
    if html:
        write_html_report(result, html)

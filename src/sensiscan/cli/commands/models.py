import json
from pathlib import Path
from typing import Annotated

import typer

import sensiscan
from sensiscan import UsageError
from sensiscan.cli.console import print_columns, print_line
from sensiscan.cli.options import define_flag, define_option


def manage_models(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME_OR_PATH | pull", help="Describe these, not the bundled ones."),
    ] = None,
    manifest: Annotated[
        bool, define_flag("--manifest", "Print every setting and the measured error rates.")
    ] = False,
    source_directory: Annotated[
        Path | None, define_option("DIRECTORY", "Pull from here, not from Hugging Face.", "--from")
    ] = None,
) -> None:
    """Describe the bundled models; `models pull` installs the semantic network."""
    from sensiscan import list_bundled_models

    if names and names[0] == "pull":
        if len(names) > 1:
            raise UsageError("`models pull` takes no argument; give a directory with --from")
        directory = sensiscan.pull_weights(source_directory)
        print_line(f"The semantic network is installed in {directory}, and its hashes match.")
        return
    if source_directory:
        raise UsageError("--from is valid only with `models pull`")
    models = [sensiscan.load_model(name).info for name in names or list_bundled_models()]
    if manifest:
        for model in models:
            for line in json.dumps(json.loads(model.manifest), indent=2).splitlines():
                print_line(line)
        return
    rows = [
        [model.name, model.concept, f"{model.threshold:.3g}", model.sha256[:12], model.description]
        for model in models
    ]
    print_columns([["Name", "Concept", "Threshold", "SHA-256", "Description"], *rows], ["bold"])

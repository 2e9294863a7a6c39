"""Locates and verifies the installed SigLIP files. Each is named by its SHA-256."""

import hashlib
import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import platformdirs
from msgspec import Meta

from sensiscan.errors import ModelError

Sha256 = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]

REPOSITORY = "google/siglip-base-patch16-224"
WEIGHTS_FILENAME, VOCABULARY_FILENAME = "model.safetensors", "spiece.model"
PINNED_SHA256 = {
    WEIGHTS_FILENAME: "2c63cb7d1f2e95ba501893cbb8faeb4ea9a3af295498d35097126228659c2af8",
    VOCABULARY_FILENAME: "1e5036bed065526c3c212dfbe288752391797c4bb1a284aa18c9a0b23fcaf8ec",
}
DIRECTORY_ENV_VAR = "SENSISCAN_WEIGHTS"
SEMANTIC_EXTRA_MODULES = ("torch", "safetensors", "sentencepiece", "huggingface_hub")


def get_weights_directory() -> Path:
    return Path(os.environ.get(DIRECTORY_ENV_VAR) or platformdirs.user_data_path("sensiscan"))


def require_semantic_extra() -> None:
    if missing := [name for name in SEMANTIC_EXTRA_MODULES if not find_spec(name)]:
        raise ModelError(
            f"the semantic channel needs {', '.join(missing)}: in sensiscan's source directory run "
            '`pip install ".[semantic]"`, and then `sensiscan models pull`'
        )


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_verified_path(sha256: str) -> Path:
    """Return the installed file with this hash, verified once per process. Never downloads."""
    require_semantic_extra()
    return _verify_file(get_weights_directory() / sha256)


@cache
def _verify_file(path: Path) -> Path:
    try:
        actual_sha256 = compute_sha256(path)
    except FileNotFoundError:
        raise ModelError(
            f"the semantic network is not installed in {path.parent}: run `sensiscan models pull`, "
            "or `sensiscan models pull --from DIRECTORY` when offline"
        ) from None
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    if actual_sha256 != path.name:
        raise ModelError(f"{path} is corrupt: run `sensiscan models pull` to replace it")
    return path

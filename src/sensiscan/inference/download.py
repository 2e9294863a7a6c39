"""Installs the SigLIP files. No other module downloads anything."""

import shutil
from pathlib import Path

from sensiscan.atomic_write import write_atomically
from sensiscan.errors import ModelError, UsageError
from sensiscan.inference import weights
from sensiscan.inference.weights import PINNED_SHA256, REPOSITORY, compute_sha256


def pull_weights(source: str | Path | None = None) -> Path:
    """Download missing or corrupt files, or copy them from `source`. Return their directory."""
    weights.require_semantic_extra()
    directory = weights.get_weights_directory()
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for filename, sha256 in PINNED_SHA256.items():
            target = directory / sha256
            if target.is_file() and compute_sha256(target) == sha256:
                continue
            with write_atomically(target) as temporary_path:
                if source is None:
                    _download_file(filename, temporary_path.parent).replace(temporary_path)
                else:
                    shutil.copyfile(_find_file(Path(source), filename, sha256), temporary_path)
                if (actual_sha256 := compute_sha256(temporary_path)) != sha256:
                    raise ModelError(
                        f"{filename} from {source or 'Hugging Face'} does not match {REPOSITORY}: "
                        f"its SHA-256 is {actual_sha256}, expected {sha256}"
                    )
    except OSError as error:
        raise ModelError(f"cannot install the semantic network in {directory}: {error}") from error
    return directory


def _find_file(source: Path, filename: str, sha256: str) -> Path:
    """Accept the upstream filename, or the hash under which another installation stores it."""
    for path in (source / filename, source / sha256):
        if path.is_file():
            return path
    raise UsageError(f"{source} is not a directory that contains {filename} of {REPOSITORY}")


def _download_file(filename: str, output_directory: Path) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(REPOSITORY, filename, local_dir=output_directory))
    except Exception as error:  # The HTTP library's exceptions have no common base class.
        raise ModelError(
            f"cannot download {filename} of {REPOSITORY} ({' '.join(str(error).split())}); "
            "when offline, use `sensiscan models pull --from DIRECTORY`"
        ) from error

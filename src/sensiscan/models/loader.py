"""Loads and saves models. A model is a directory with a manifest and the files that it names."""

import hashlib
import tempfile
import zipfile
import zlib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

import msgspec

from sensiscan.atomic_write import write_atomically
from sensiscan.errors import ModelError, UsageError
from sensiscan.models.base import FORMAT_VERSION, Detector, Manifest, Model
from sensiscan.models.frame.manifest import EnsembleManifest, FrameManifest
from sensiscan.models.snippet.manifest import SnippetManifest
from sensiscan.models.text import INLINE_PREFIX, TextDetector, TextManifest
from sensiscan.types import ModelInfo

MANIFEST_FILENAME = "manifest.json"
_MAX_MANIFEST_BYTES = 1 << 20
_AnyManifest = SnippetManifest | FrameManifest | EnsembleManifest
_BUNDLED_DIRECTORY = Path(str(files("sensiscan.bundled")))
_MODELS_REQUIRING_DOWNLOAD = ("violence-semantic",)


class _ManifestVersion(msgspec.Struct):
    format: int = FORMAT_VERSION


def list_bundled_models() -> list[str]:
    return sorted(path.parent.name for path in _BUNDLED_DIRECTORY.glob(f"*/{MANIFEST_FILENAME}"))


def list_default_models() -> list[str]:
    """Return the models that a scan runs by default, regardless of the installed extras."""
    return [name for name in list_bundled_models() if name not in _MODELS_REQUIRING_DOWNLOAD]


def load_model(name_or_path: str | Path) -> Model:
    """Load a bundled model by name, or any model by directory, manifest or recorded location."""
    if isinstance(name_or_path, str) and name_or_path.startswith(INLINE_PREFIX):
        return _load_text_model(name_or_path)
    path = _find_manifest(name_or_path)
    digest = hashlib.sha256()

    def read_file(filename: str) -> bytes:
        content = (path.parent / filename).read_bytes()
        digest.update(hashlib.sha256(content).digest())
        return content

    try:
        if path.stat().st_size > _MAX_MANIFEST_BYTES:
            raise ValueError(f"a manifest must not exceed {_MAX_MANIFEST_BYTES:,} bytes")
        text = read_file(path.name).decode("utf-8-sig")
        if (version := msgspec.json.decode(text, type=_ManifestVersion).format) > FORMAT_VERSION:
            raise ValueError(f"its format {version} needs a newer sensiscan")
        manifest: _AnyManifest = msgspec.json.decode(text, type=_AnyManifest)
        if (manifest.lower_threshold or 0) > manifest.threshold:
            raise ValueError(f"lower_threshold exceeds threshold {manifest.threshold:g}")
        detector = manifest.load_detector(read_file)
        _check_burst_gate(manifest, detector)
    except OSError as error:
        raise ModelError(f"cannot read model file {error.filename}: {error.strerror}") from error
    except (msgspec.DecodeError, ValueError, TypeError, IndexError) as error:
        raise ModelError(f"cannot use model {name_or_path}: {error}") from error
    except (KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ModelError(f"model {name_or_path} has corrupt arrays: {error}") from error
    info = _build_info(manifest, digest.hexdigest(), str(path.resolve()))
    return Model(info, detector, manifest.burst_gate or None)


def _check_burst_gate(manifest: Manifest, detector: Detector) -> None:
    if not manifest.burst_gate:
        return
    if manifest.burst_gate > (limit := manifest.lower_threshold or manifest.threshold):
        raise ValueError(f"burst_gate exceeds the lowest threshold, {limit:g}")
    is_motion_only = all(channel.uses_motion for channel in detector.channels)
    if not (is_motion_only and isinstance(manifest, SnippetManifest)):
        raise ValueError("burst_gate needs a snippet model with motion channels only")


def _load_text_model(location: str) -> Model:
    manifest_json = location.removeprefix(INLINE_PREFIX).encode(errors="replace")
    try:
        manifest = msgspec.json.decode(manifest_json, type=TextManifest)
    except msgspec.DecodeError as error:
        raise UsageError(f"no model {location}: describe a concept with --find") from error
    sha256 = hashlib.sha256(manifest_json).hexdigest()
    return Model(_build_info(manifest, sha256, location), TextDetector(manifest))


def _build_info(manifest: Manifest, sha256: str, location: str) -> ModelInfo:
    fields = manifest.name, manifest.concept, manifest.description, manifest.threshold
    manifest_json = msgspec.json.encode(manifest).decode()
    return ModelInfo(*fields, sha256, manifest_json, location, manifest.lower_threshold or None)


def _find_manifest(name_or_path: str | Path) -> Path:
    # A bundled name takes precedence, so that a directory in the evidence cannot shadow the model.
    if isinstance(name_or_path, str) and name_or_path.lower() in list_bundled_models():
        return _BUNDLED_DIRECTORY / name_or_path.lower() / MANIFEST_FILENAME
    path = Path(name_or_path)
    if not path.exists():
        names = ", ".join(list_bundled_models())
        raise UsageError(f"no model {name_or_path}: it is neither a path nor one of {names}")
    return path / MANIFEST_FILENAME if path.is_dir() else path


def check_output_directory(directory: Path) -> None:
    """Raise if `save_model` would fail or overwrite something. Call this before training."""
    try:
        if directory.exists() and any(directory.iterdir()):
            raise UsageError(f"{directory} is not empty; saving a model never overwrites files")
        tempfile.TemporaryFile(dir=directory.parent).close()
    except OSError as error:
        raise ModelError(f"cannot write model {directory}: {error.strerror}") from error


def save_model(directory: Path, manifest: Manifest, contents: Mapping[str, bytes]) -> None:
    """Write `manifest` and the files in `contents` atomically."""
    check_output_directory(directory)
    manifest_json = msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
    try:
        with write_atomically(directory) as temporary_path:
            temporary_path.mkdir()
            for filename, content in {**contents, MANIFEST_FILENAME: manifest_json}.items():
                (temporary_path / filename).write_bytes(content)
    except OSError as error:
        raise ModelError(f"cannot write model {directory}: {error.strerror}") from error

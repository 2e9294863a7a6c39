"""Checks that a worker on another machine would give the same results as a local one."""

import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from itertools import islice
from pathlib import Path

from sensiscan.channels.semantic import SemanticSettings
from sensiscan.errors import SensiscanError
from sensiscan.evidence.host_files import open_host_file
from sensiscan.evidence.walk import HostEntryKind, compute_stat_signature, walk_tree
from sensiscan.kernels.native import SOURCE_DIGEST
from sensiscan.media.version import FFMPEG_VERSION
from sensiscan.models.base import Model
from sensiscan.passwords import install_passwords
from sensiscan.scan import worker_tasks
from sensiscan.scan.hardware import NO_HARDWARE, Hardware, configure_devices
from sensiscan.scan.roots import ScanRoot
from sensiscan.scan.versions import LIBRARIES, get_installed_versions
from sensiscan.workers.dask import task_wrapper
from sensiscan.workers.dask.build_info import get_build_info, require_same_versions
from sensiscan.workers.heartbeat import send_heartbeat
from sensiscan.workers.task import WorkerSetupError

_MAX_SAMPLED_FILES_PER_ROOT = 100


@dataclass(frozen=True, slots=True)
class WorkerRequirements:
    versions: dict[str, str]
    models: dict[str, str]
    """The SHA-256 of each, by a name that `load_model` accepts on any machine."""
    roots: list[str]
    stat_signatures: dict[str, str]
    """The stat signatures of the first files under each root."""
    hardware: Hardware


def collect_requirements(
    models: Sequence[Model], roots: Sequence[ScanRoot], hardware: Hardware
) -> WorkerRequirements:
    versions = _get_versions()
    if not any(
        isinstance(c, SemanticSettings) for model in models for c in model.detector.channels
    ):
        versions.pop("torch", None)
    return WorkerRequirements(
        versions,
        {_get_portable_name(model.info.location): model.info.sha256 for model in models},
        [root.path for root in roots],
        dict(
            pair
            for root in roots
            for pair in islice(_iter_stat_signatures(root.path), _MAX_SAMPLED_FILES_PER_ROOT)
        ),
        hardware,
    )


def check_worker(
    expected: WorkerRequirements, passwords: tuple[str, ...] = ()
) -> dict[str, object]:
    """Initialize this process and describe it, or raise if it does not meet the requirements."""
    require_same_versions(expected.versions, _get_versions())
    roots = [_find_root(path) for path in expected.roots]
    task_wrapper.health_checks = [partial(_require_mounted, root) for root in roots]
    for path, stat_signature in expected.stat_signatures.items():
        _require_same_file(path, stat_signature)
        send_heartbeat()
    for name, sha256 in expected.models.items():
        (model,) = worker_tasks.load_models([name])
        if model.info.sha256 != sha256:
            raise WorkerSetupError(
                f"its model {name} has the hash {model.info.sha256}, and this scan's has {sha256}"
            )
        model.check_dependencies()
        send_heartbeat()
    install_passwords(passwords)
    devices = {}
    if expected.hardware != NO_HARDWARE:
        devices = configure_devices(expected.hardware, list(expected.models))
    return {
        "host": platform.node(),
        "system": f"{platform.system()} {platform.machine()}",
        "hardware": devices,
    }


def _get_versions() -> dict[str, str]:
    # A library's builds for CPU and GPU count as one.
    actual = get_installed_versions(LIBRARIES)
    libraries = {name.removesuffix("-gpu"): v.partition("+")[0] for name, v in actual.items()}
    kernels = {"sensiscan kernels": SOURCE_DIGEST[:16]}
    return get_build_info() | kernels | libraries | {"FFmpeg": FFMPEG_VERSION}


def _get_portable_name(location: str) -> str:
    """A bundled model is identified by name, since each machine may install it elsewhere."""
    directory = Path(location).parent
    bundled = Path(str(files("sensiscan.bundled"))).resolve()
    return directory.name if directory.parent == bundled else location


def _iter_stat_signatures(root: str) -> Iterator[tuple[str, str]]:
    for entry in walk_tree(root):
        if entry.kind is HostEntryKind.FILE and entry.stat:
            with suppress(OSError):
                open_host_file(entry.path).close()
                yield entry.path, compute_stat_signature(entry.path, entry.stat)


def _require_mounted(root: ScanRoot) -> None:
    """A node that loses its mount would fail every file, and faster than the others finish any."""
    try:
        root.require_present()
    except SensiscanError as error:
        raise WorkerSetupError(f"it can no longer read {root.path}") from error


def _find_root(path: str) -> ScanRoot:
    try:
        return ScanRoot(path, os.lstat(path).st_dev)
    except OSError as error:
        raise _make_mount_error(path, error) from error


def _require_same_file(path: str, stat_signature: str) -> None:
    try:
        open_host_file(path).close()
        actual = compute_stat_signature(path)
    except OSError as error:
        raise _make_mount_error(path, error) from error
    if actual != stat_signature:
        raise WorkerSetupError(f"it has another file at {path}: the size or the times differ")


def _make_mount_error(path: str, error: OSError) -> WorkerSetupError:
    return WorkerSetupError(
        f"it cannot read {path} ({error.strerror}); mount the evidence at the same path"
    )

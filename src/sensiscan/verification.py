"""Checks a case against its audit log, and the evidence against the case."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sensiscan.case import audit
from sensiscan.case.connection import log_if_writable
from sensiscan.case.exhibits import resolve_mounts
from sensiscan.case.identity import RootComparison, RootSample
from sensiscan.case.reader import Case, open_case
from sensiscan.case.records import EvidenceRoot, Exhibit, FileKind
from sensiscan.case.warnings import iter_unfinished_scan_warnings
from sensiscan.errors import CaseError
from sensiscan.evidence.acquisition import find_image_faults, read_host_acquisition
from sensiscan.evidence.containers import ContainerError
from sensiscan.evidence.failures import describe_failure
from sensiscan.evidence.file_metadata import Acquisition
from sensiscan.evidence.hashing import FileHashes, hash_stream
from sensiscan.evidence.host_files import stat_host_file
from sensiscan.evidence.locator import Locator, open_locator
from sensiscan.evidence.mounts import contains_path, relocate_path
from sensiscan.evidence.walk import HostEntryKind, walk_tree
from sensiscan.formatting import escape_invalid_utf8
from sensiscan.passwords import PasswordFile, use_password_file
from sensiscan.workers.executor import map_in_workers
from sensiscan.workers.heartbeat import send_heartbeat
from sensiscan.workers.limits import DEFAULT_LIMITS, Limits
from sensiscan.workers.task import WorkerFailedError

# Files are sent to workers in batches, because sending a small file costs more than hashing it.
_MAX_BATCH_FILES, _MAX_BATCH_BYTES = 200, 1 << 22
_MAX_LOGGED_DIFFERENCES = 100


class _ExpectedFile(NamedTuple):
    path: str
    current_locator: Locator
    expected_hashes: tuple[str, str, str]


class _AcquiredImage(NamedTuple):
    path: str
    host: str
    acquisition: Acquisition | None
    """None if a format-1 scan found the image, or the scan could not open it."""


class EvidenceDifference(NamedTuple):
    path: str
    what: str
    exhibit: str = ""


@dataclass(slots=True)
class VerificationResult:
    log_faults: list[str]
    last_hash: str
    """The audit log's last hash, to compare with a copy kept outside the case."""
    sealed: bool
    """False if the last scan is running or was killed, so that its results cannot be checked."""
    rehashed: int = 0
    sized: int = 0
    """The number of files that the scan did not hash, of which only the size was compared."""
    differences: list[EvidenceDifference] = field(default_factory=list)
    checked_images: list[tuple[str, Mapping[str, str]]] = field(default_factory=list)
    """The path and the acquisition hashes of each E01 image that was read whole and agrees."""
    warnings: list[str] = field(default_factory=list)
    entry_hash: str | None = None
    """The hash of the audit entry that records this verification; None on a read-only case."""

    @property
    def ok(self) -> bool:
        return not self.log_faults and not self.differences


def verify(
    case: str | os.PathLike[str],
    *,
    moved: Mapping[str, str] | str | None = None,
    label: str | None = None,
    log_only: bool = False,
    examiner: str | None = None,
    password_file: PasswordFile = None,
    limits: Limits = DEFAULT_LIMITS,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> VerificationResult:
    """Check the audit log and, unless `log_only`, compare the evidence with the case.

    `moved` maps scanned paths to current paths; a single path suffices if only one was scanned.
    """
    with use_password_file(password_file), open_case(case) as reader:
        runs = reader.runs()
        faults, last_hash = list(audit.find_faults(reader.db)), audit.get_last_hash(reader.db)
        result = VerificationResult(faults, last_hash, sealed=bool(runs and runs[-1].finished))
        exhibits = reader.list_exhibits(label)
        result.warnings += iter_unfinished_scan_warnings(reader, label)
        mounts = {} if log_only else resolve_mounts(exhibits, moved)
        for exhibit in () if log_only else exhibits:
            verifier = _EvidenceVerifier(reader, exhibit, mounts[exhibit.id], result)
            verifier.compare_files(limits, on_progress)
            verifier.check_images(limits, on_progress)
            for root in exhibit.roots:
                if root.walked:
                    verifier.find_added_files(root)
    result.differences = sorted(set(result.differences))
    scope = {"exhibits": [exhibit.name for exhibit in exhibits], "log_only": log_only}
    paths = sorted({path for paths in mounts.values() for path in paths.values()})
    _log_verification(Path(case), examiner, scope | {"paths": paths}, result)
    return result


def _log_verification(
    case: Path, examiner: str | None, scope: Mapping[str, object], result: VerificationResult
) -> None:
    details = {
        **scope,
        "ok": result.ok,
        "as_of": result.last_hash,
        "rehashed": result.rehashed,
        "sized": result.sized,
        "checked_images": result.checked_images,
        "log_faults": result.log_faults,
        "difference_count": len(result.differences),
        "differences": result.differences[:_MAX_LOGGED_DIFFERENCES],
    }
    entry = log_if_writable(case, examiner, audit.VERIFIED, details)
    if isinstance(entry, CaseError):
        result.warnings.append(f"This verification is not in the audit log: {entry}.")
    else:
        result.entry_hash = entry.hash


class _EvidenceVerifier:
    """Adds to `result` each difference between the case and the mounted evidence."""

    def __init__(
        self, case: Case, exhibit: Exhibit, mounts: dict[str, str], result: VerificationResult
    ) -> None:
        self._case, self._mounts, self._result = case, mounts, result
        self._exhibit = exhibit
        self._visited_count = 0
        self._host_images: list[_AcquiredImage] = []
        self._missing_roots: list[str] = []
        for root in exhibit.roots:
            if message := self._describe_absence(root):
                self._missing_roots.append(root.location)
                self._add_difference(escape_invalid_utf8(root.location), message)

    def _describe_absence(self, root: EvidenceRoot) -> str | None:
        """Another exhibit's files at a shared mount point are no sign that this one has changed."""
        path, db = self._mounts[root.location], self._case.db
        if not os.path.lexists(path):
            return "missing; if it has moved, run `sensiscan relocate`"
        others = [r for e in self._case.list_exhibits() if e.id != root.exhibit_id for r in e.roots]
        if others and not RootComparison(RootSample(db, root), path).is_certain:
            for other in others:
                if RootComparison(RootSample(db, other), path).is_certain:
                    return (
                        f"not checked, because {escape_invalid_utf8(path)} holds exhibit "
                        f"{other.exhibit_name}; verify each with --label while it is mounted"
                    )
        return None

    def compare_files(self, limits: Limits, on_progress: Callable[[int, int], None]) -> None:
        file_count = self._case.count_verifiable_files(self._exhibit.id)
        batches: Iterable[list[_ExpectedFile]] = self._batch_hashed_files()
        while batches:
            retry_batches = []
            for batch, outcomes in map_in_workers(
                _hash_batch, batches, limits, lambda: on_progress(self._visited_count, file_count)
            ):
                if not isinstance(outcomes, Exception):
                    for file, outcome in zip(batch, outcomes, strict=True):
                        self._compare_hashes(file, outcome)
                elif not isinstance(outcomes, WorkerFailedError):
                    raise outcomes
                elif len(batch) == 1:
                    self._add_difference(batch[0].path, _describe_error(outcomes))
                else:
                    # Retry the files one by one, to attribute the failure to the one at fault.
                    retry_batches += [[file] for file in batch]
            batches = retry_batches

    def check_images(self, limits: Limits, on_progress: Callable[[int, int], None]) -> None:
        """Check each E01 image against its chunk checksums and its acquisition hashes."""
        images = {image.path: image for image in self._host_images}
        for file in self._case.list_images():
            is_present = not any(contains_path(r, file.locator.host) for r in self._missing_roots)
            if file.metadata.acquisition and file.exhibit_id == self._exhibit.id and is_present:
                host = relocate_path(file.locator.host, self._mounts)
                images[file.path] = _AcquiredImage(file.path, host, file.metadata.acquisition)
        for image, outcome in map_in_workers(
            _check_image,
            images.values(),
            limits,
            lambda: on_progress(self._visited_count, self._visited_count + len(images)),
        ):
            hashes, faults = (
                (None, [_describe_error(outcome)]) if isinstance(outcome, Exception) else outcome
            )
            for fault in faults:
                self._add_difference(image.path, fault)
            if hashes is not None and not faults:
                self._result.checked_images.append((image.path, hashes))

    def find_added_files(self, root: EvidenceRoot) -> None:
        if root.location in self._missing_roots:
            return
        mount = self._mounts[root.location]
        nested = [
            relocate_path(other.location, self._mounts)
            for exhibit in self._case.list_exhibits()
            for other in exhibit.roots
            if other.location != root.location and contains_path(root.location, other.location)
        ]
        for entry in walk_tree(mount):
            if any(contains_path(other, entry.path) for other in nested):
                continue
            path = escape_invalid_utf8(relocate_path(entry.path, {mount: root.path}))
            if not self._case.has_path(self._exhibit.id, path):
                is_unlisted = entry.kind is HostEntryKind.UNLISTED_DIRECTORY
                message = str(entry.reason) if is_unlisted else "added since the scan"
                self._add_difference(path, message)

    def _batch_hashed_files(self) -> Iterator[list[_ExpectedFile]]:
        """Yield the files to rehash. For a file without hashes, compare the size instead."""
        batch: list[_ExpectedFile] = []
        batch_bytes = 0
        for path, locator, kind, size, hashes in self._case.iter_verifiable_files(self._exhibit.id):
            self._visited_count += 1
            if any(contains_path(root, locator.host) for root in self._missing_roots):
                continue
            host = relocate_path(locator.host, self._mounts)
            if kind == FileKind.CONTAINER and not locator.members and path.endswith("01"):
                self._host_images.append(_AcquiredImage(path, host, None))
            if not hashes:
                self._compare_size(path, host, None if kind == FileKind.SPECIAL else size)
                continue
            batch.append(_ExpectedFile(path, Locator(host, locator.members), hashes))
            batch_bytes += size or 0
            if len(batch) == _MAX_BATCH_FILES or batch_bytes >= _MAX_BATCH_BYTES:
                yield batch
                batch, batch_bytes = [], 0
        if batch:
            yield batch

    def _compare_size(self, path: str, host: str, expected_size: int | None) -> None:
        try:
            size = (os.lstat if expected_size is None else stat_host_file)(host).st_size
        except OSError as error:
            self._add_difference(path, _describe_error(error))
            return
        self._result.sized += 1
        if expected_size not in (None, size):
            self._add_difference(path, f"changed: its size is now {size}, not {expected_size}")

    def _compare_hashes(self, file: _ExpectedFile, outcome: FileHashes | str) -> None:
        if isinstance(outcome, str):
            self._add_difference(file.path, outcome)
            return
        self._result.rehashed += 1
        if outcome != file.expected_hashes:
            self._add_difference(file.path, f"changed: its SHA-256 is now {outcome.sha256}")

    def _add_difference(self, path: str, message: str) -> None:
        self._result.differences.append(EvidenceDifference(path, message, self._exhibit.name))


def _check_image(image: _AcquiredImage) -> tuple[Mapping[str, str] | None, list[str]]:
    """Return the acquisition hashes, if it is an E01 image, and its faults. Runs in a worker."""
    try:
        if not (acquisition := image.acquisition or read_host_acquisition(image.host)):
            return None, []
        return acquisition.hashes, find_image_faults(image.host, acquisition, send_heartbeat)
    except (OSError, ContainerError) as error:
        return None, [_describe_error(error)]


def _hash_batch(batch: list[_ExpectedFile]) -> list[FileHashes | str]:
    """Return each file's hashes, or an error message. Runs in a worker."""
    outcomes: list[FileHashes | str] = []
    for file in batch:
        try:
            with open_locator(file.current_locator, send_heartbeat) as stream:
                outcomes.append(hash_stream(stream, send_heartbeat))
        except (OSError, ContainerError) as error:
            outcomes.append(_describe_error(error))
    return outcomes


def _describe_error(error: Exception) -> str:
    return "missing" if isinstance(error, FileNotFoundError) else describe_failure(error).message

"""Reads examiners' decisions from a case, for use as training labels."""

from collections.abc import Iterator
from pathlib import Path

from sensiscan.case.reader import open_case
from sensiscan.case.records import ALERT_CONCEPTS, Decision, FileKind, FileRecord, Filter, Outcome
from sensiscan.errors import DatasetError
from sensiscan.evidence.containers import ContainerError
from sensiscan.evidence.hashing import hash_stream
from sensiscan.evidence.locator import open_locator
from sensiscan.training.progress import Progress


def iter_decided_videos(
    case_path: Path, concept: str | None, progress: Progress
) -> Iterator[tuple[FileRecord, Decision]]:
    """Yield one intact file for each decided hash. `concept` None means the case's only one."""
    files_by_hash: dict[str | None, list[FileRecord]] = {}
    with open_case(case_path) as case:
        decided_concepts = set(case.summary().outcomes) - ALERT_CONCEPTS.keys()
        concept = _resolve_concept(case_path, decided_concepts, concept)
        for outcome in (Outcome.CONFIRMED, Outcome.REJECTED):
            for file in case.files(Filter(concept, outcome=outcome, videos_only=True)):
                if file.kind is not FileKind.PICTURE:
                    files_by_hash.setdefault(file.sha256, []).append(file)
    intact_count, total = 0, len(files_by_hash)
    for files in progress.track_items("Checking the evidence", files_by_hash.values(), total):
        if intact := next(filter(_is_intact, files), None):
            intact_count += 1
            yield intact, intact.review.decisions[concept]
        else:
            reason = "it is missing or has changed since the scan"
            progress.report_skipped_video(Path(files[0].path), reason)
    if not intact_count:
        raise DatasetError(f"no decided video of {case_path} is readable; mount the evidence")
    progress.say(f"Videos with a decision on {concept} in {case_path}: {intact_count:,}")


def _resolve_concept(case_path: Path, decided: set[str], requested: str | None) -> str:
    if requested in decided or (requested is None and len(decided) == 1):
        return requested or min(decided)
    if not decided:
        raise DatasetError(f"{case_path} has no decisions yet; make some with `sensiscan review`")
    problem = f"none on {requested}" if requested else "no --concept selects one"
    raise DatasetError(f"{case_path} has decisions on {', '.join(sorted(decided))}, but {problem}")


def _is_intact(file: FileRecord) -> bool:
    try:
        with open_locator(file.locator) as stream:
            return hash_stream(stream).sha256 == file.sha256
    except (OSError, ContainerError):
        return False

"""The entry point of a scan. It imports little, so that the workers start early."""

import asyncio
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path

from sensiscan import __version__
from sensiscan.case.records import CaseSummary, FileKind
from sensiscan.errors import SensiscanError, UsageError
from sensiscan.evidence.walk import HostEntryKind, walk_tree
from sensiscan.passwords import PasswordFile, use_password_file
from sensiscan.paths import AnyPath, list_paths
from sensiscan.scan import worker_tasks
from sensiscan.scan.classification import classify_host_file
from sensiscan.scan.hardware import NO_HARDWARE, Hardware
from sensiscan.scan.log_file import open_log_file
from sensiscan.scan.request import (
    ScanRequest,
    select_pass_mode,
)
from sensiscan.scan.roots import ScanRoot, resolve_roots
from sensiscan.scan.scheduler import ScanHit, ScanProgress
from sensiscan.time_zones import normalize_zone_name
from sensiscan.workers.event_loop import call_with_runner
from sensiscan.workers.limits import DEFAULT_LIMITS, Limits
from sensiscan.workers.pool import LocalPool, WorkerPool
from sensiscan.workers.task import format_traceback

logger = logging.getLogger(__name__)

_MAX_SAMPLED_FILES = 100
_PICTURES_PER_WORKER = 4
_BYTES_PER_WORKER = 8 << 20  # A long video is analysed in chunks by several workers.


def run_scan(
    paths: AnyPath | Iterable[AnyPath],
    case: AnyPath,
    *,
    models: AnyPath | Iterable[AnyPath] = (),
    find: Sequence[str] | str = (),
    triage: bool = False,
    one_pass: bool = False,
    exact: bool = False,
    carve: bool = True,
    pictures: bool = True,
    known: AnyPath | Iterable[AnyPath] = (),
    alert: AnyPath | Iterable[AnyPath] = (),
    hash_set: AnyPath | Iterable[AnyPath] = (),
    categories: Sequence[str] | str = (),
    case_number: str | None = None,
    examiner: str | None = None,
    label: str | None = None,
    same_exhibit: bool | None = None,
    timezone: str | None = None,
    limits: Limits = DEFAULT_LIMITS,
    hardware: Hardware = NO_HARDWARE,
    cluster: str | None = None,
    allow_unencrypted_cluster: bool = False,
    log_file: AnyPath | None = None,
    password_file: PasswordFile = None,
    on_progress: Callable[[ScanProgress], None] = lambda progress: None,
    on_hit: Callable[[ScanHit], None] = lambda hit: None,
    on_notice: Callable[[str], None] = lambda notice: None,
) -> CaseSummary:
    """Scan `paths` into `case`, skipping the work that it already holds. Return its counts."""
    request = ScanRequest(
        roots=resolve_roots(list_paths(paths), Path(case)),
        case=Path(case),
        models=[m if isinstance(m, str) else Path(m) for m in list_paths(models)],
        search_texts=[find] if isinstance(find, str) else find,
        mode=select_pass_mode(triage=triage, one_pass=one_pass),
        exact=exact,
        carve=carve,
        pictures=pictures,
        known_lists=list_paths(known),
        alert_lists=list_paths(alert),
        hash_sets=list_paths(hash_set),
        category_maps=[categories] if isinstance(categories, str) else categories,
        case_number=case_number,
        examiner=examiner,
        label=label,
        same_exhibit=same_exhibit,
        time_zone=None if timezone is None else normalize_zone_name(timezone),
        limits=limits,
        hardware=hardware,
        cluster=cluster,
        allow_unencrypted_cluster=allow_unencrypted_cluster,
    )
    if cluster and allow_unencrypted_cluster and password_file is not None:
        raise UsageError(
            "with --allow-unencrypted-cluster, the passwords of --password-file would cross the "
            "network in clear: use tls:// instead"
        )

    def run_session(runner: asyncio.Runner) -> None:
        with use_password_file(password_file), closing(_create_pool(request)) as pool:
            if isinstance(pool, LocalPool) and not os.path.lexists(case):
                # Only for a new case: an existing one may leave the workers nothing to do.
                warm_up = partial(worker_tasks.load_models, list(request.models))
                pool.start_workers(_estimate_worker_count(request.roots), warm_up)
            from sensiscan.scan.session import execute_scan

            execute_scan(request, pool, runner, on_progress, on_hit, on_notice)

    log = nullcontext() if log_file is None else open_log_file(Path(log_file), request)
    with log, _log_start_and_end(request):
        call_with_runner(run_session)
    from sensiscan.case.reader import open_case

    with open_case(case) as reader:
        return reader.summary()


@contextmanager
def _log_start_and_end(request: ScanRequest) -> Iterator[None]:
    paths = ", ".join(root.path for root in request.roots)
    logger.info(
        "scan started: sensiscan %s, case %s, evidence %s", __version__, request.case, paths
    )
    try:
        yield
    except KeyboardInterrupt:
        logger.warning("scan interrupted")
        raise
    except SensiscanError as error:
        logger.error("scan failed: %s", error)
        raise
    except Exception as error:
        logger.error("scan failed", extra={"traceback": format_traceback(error)})
        raise
    logger.info("scan finished")


def _create_pool(request: ScanRequest) -> WorkerPool:
    if not request.cluster:
        return LocalPool(request.limits)
    try:
        from sensiscan.workers.dask.pool import DaskPool
    except ImportError as error:
        raise SensiscanError(
            f"--cluster needs Dask ({error}): in sensiscan's source directory run "
            '`pip install ".[cluster]"`'
        ) from error
    return DaskPool(
        request.cluster,
        request.limits,
        "sensiscan.scan.cluster_requirements",
        allow_unencrypted=request.allow_unencrypted_cluster,
    )


def _estimate_worker_count(roots: list[ScanRoot]) -> int:
    """Estimate how many workers the scan needs at once, from its first files."""
    count, picture_count = 0, 0
    entries = chain.from_iterable(walk_tree(root.path) for root in roots)
    for entry in islice(entries, _MAX_SAMPLED_FILES):
        if entry.kind is HostEntryKind.FILE and entry.stat:
            with suppress(Exception):  # The scan's own walk records the error.
                kind, _ = classify_host_file(entry.path, entry.stat.st_size)
                if kind is FileKind.VIDEO:
                    count += 1 + entry.stat.st_size // _BYTES_PER_WORKER
                picture_count += kind is FileKind.PICTURE
    return count + picture_count // _PICTURES_PER_WORKER

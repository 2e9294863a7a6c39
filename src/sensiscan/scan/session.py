"""Loads the models, opens the case and records the run around the dispatcher."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from itertools import chain
from pathlib import Path

from sensiscan.case import runs
from sensiscan.case.connection import acquire_scan_lock, begin_transaction, open_for_scan
from sensiscan.case.file_metadata import assign_time_zone
from sensiscan.case.similar_groups import update_groups
from sensiscan.case.writer import CaseWriter
from sensiscan.errors import UsageError
from sensiscan.evidence.locator import Locator
from sensiscan.evidence.walk import has_files
from sensiscan.models.base import Model
from sensiscan.models.loader import list_default_models, load_model
from sensiscan.models.text import build_text_locations
from sensiscan.passwords import get_passwords
from sensiscan.scan.discovery import FileDiscovery
from sensiscan.scan.dispatcher import Dispatcher
from sensiscan.scan.exhibit_assignment import assign_exhibits
from sensiscan.scan.file_processor import FileProcessor
from sensiscan.scan.file_searcher import FileSearcher
from sensiscan.scan.hardware import NO_HARDWARE, configure_devices
from sensiscan.scan.hash_list_matcher import HashListMatcher
from sensiscan.scan.perceptual_alerts import record_perceptual_matches
from sensiscan.scan.picture_processor import PictureProcessor
from sensiscan.scan.remainder_carver import RemainderCarver
from sensiscan.scan.repairer import Repairer
from sensiscan.scan.request import PassMode, ScanRequest
from sensiscan.scan.scheduler import ScanHit, ScanProgress, Scheduler
from sensiscan.scan.versions import get_run_versions
from sensiscan.scan.walk_targets import WalkTarget, record_exhibits
from sensiscan.workers.dask.events import NodeEvent
from sensiscan.workers.pool import WorkerDescription, WorkerPool


def execute_scan(
    request: ScanRequest,
    pool: WorkerPool,
    runner: asyncio.Runner,
    on_progress: Callable[[ScanProgress], None],
    on_hit: Callable[[ScanHit], None],
    on_notice: Callable[[str], None],
) -> None:
    """Run the scan. Every error in `request` is raised before the case is modified.

    The blocking steps run outside the event loop, where Ctrl-C interrupts them immediately.
    """
    roots = request.roots
    models = _load_models(request.models or list_default_models(), request.search_texts)
    model_infos = [model.info for model in models]
    settings = {
        "paths": [root.path for root in roots],
        "label": request.label,
        "timezone": request.time_zone,
        "triage": request.mode is PassMode.TRIAGE_ONLY,
        "exact": request.exact,
        "one_pass": request.mode is PassMode.FULL_ONLY,
        "carve": request.carve and request.mode is not PassMode.TRIAGE_ONLY,
        "pictures": request.pictures and request.mode is not PassMode.TRIAGE_ONLY,
        "hardware": runner.run(_initialize_workers(pool, request, models, get_passwords())),
        "cluster": request.cluster,
        "allow_unencrypted_cluster": request.allow_unencrypted_cluster,
        "password_count": len(get_passwords()),
    }
    with acquire_scan_lock(request.case):
        hash_lists = HashListMatcher(request)
        for notice in hash_lists.iter_notices():
            on_notice(notice)
        with open_for_scan(request.case) as db:
            assignments = assign_exhibits(db, roots, request.label, request.same_exhibit)
            empty_paths = [a.root.path for a in assignments if not has_files(a.root.path)]
            settings |= {"same_exhibit": request.same_exhibit, "empty_paths": empty_paths}
            run_id = runs.start_run(
                db,
                models=model_infos,
                settings={**settings, **hash_lists.describe_lists(), **asdict(request.limits)},
                versions=get_run_versions(),
                case_number=request.case_number,
                examiner=request.examiner,
            )

            def record_event(event: NodeEvent) -> None:
                runs.record_event(
                    db, run_id, event.kind, {"worker": event.address, **event.details}
                )
                on_notice(str(event))

            with runs.record_run_outcome(db, run_id):
                pool.set_listener(record_event)
                scheduler = Scheduler(
                    request.mode,
                    carve=request.carve,
                    pictures=request.pictures,
                    has_alerts=hash_lists.has_alert_list,
                )
                with begin_transaction(db):
                    targets = record_exhibits(
                        db, run_id, assignments, request.label, request.examiner, on_notice
                    )
                    writer = CaseWriter(db, run_id, retry_encrypted=bool(get_passwords()))
                    for content_id in (
                        writer.list_content_ids() if hash_lists.has_alert_list else ()
                    ):
                        hash_lists.record_matches(writer, content_id, "alert")
                discovery = FileDiscovery(writer, scheduler)
                searcher = FileSearcher(writer, scheduler, discovery, hash_lists)
                carver = RemainderCarver(writer, scheduler, discovery)
                processor = FileProcessor(
                    writer, scheduler, model_infos, hash_lists, searcher, exact=request.exact
                )
                repairer = Repairer(writer, scheduler, processor)
                dispatcher = Dispatcher(
                    writer,
                    scheduler,
                    discovery,
                    processor,
                    searcher,
                    PictureProcessor(
                        writer, scheduler, model_infos, hash_lists, exact=request.exact
                    ),
                    carver,
                    repairer,
                    pool,
                    roots,
                    on_progress,
                    on_hit,
                )
                try:
                    runner.run(dispatcher.run(chain(*map(discovery.walk_root, targets))))
                finally:
                    if request.time_zone:
                        _assign_time_zone(writer, targets, request.time_zone)
                repairer.schedule_repairs(targets)
                if scheduler.has_ready_item:
                    runner.run(dispatcher.run(iter(())))
                for hash_list in hash_lists.perceptual_lists:
                    for hit in record_perceptual_matches(writer, hash_list):
                        on_hit(hit)
                update_groups(db)


def _assign_time_zone(writer: CaseWriter, targets: Sequence[WalkTarget], zone: str) -> None:
    """Apply `zone` to the rows of this and of earlier scans."""
    with begin_transaction(writer.db):
        for target in targets:
            for location, exhibit_id in target.exhibit_ids.items():
                path = writer.locations.to_stored(exhibit_id, Locator(location)).host
                assign_time_zone(writer.db, exhibit_id, path, zone)


def _load_models(names: Sequence[str | Path], search_texts: Sequence[str]) -> list[Model]:
    if not names:
        raise UsageError("this installation has no bundled model: name one with --model")
    models = [load_model(name) for name in names]
    concepts = [model.info.concept for model in models]
    models += map(load_model, build_text_locations(search_texts, concepts))
    for model in models:
        model.check_dependencies()
    return list({model.info.sha256: model for model in models}.values())


async def _initialize_workers(
    pool: WorkerPool, request: ScanRequest, models: list[Model], passwords: tuple[str, ...]
) -> WorkerDescription:
    """Return the hardware that all workers use."""
    if request.cluster:
        from sensiscan.scan.cluster_requirements import check_worker, collect_requirements

        requirements = collect_requirements(models, request.roots, request.hardware)
        return await pool.initialize(partial(check_worker, requirements, passwords))
    if request.hardware == NO_HARDWARE:
        return {}
    locations = [model.info.location for model in models]
    return await pool.initialize(partial(configure_devices, request.hardware, locations))

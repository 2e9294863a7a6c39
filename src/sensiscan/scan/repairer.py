"""Repairs videos with the help of other files. It runs last, when all of those have been found."""

from collections.abc import Sequence

from sensiscan.case import repairs
from sensiscan.case.connection import begin_transaction
from sensiscan.case.records import FileKind, FileState
from sensiscan.case.writer import CaseWriter, StoredFile
from sensiscan.evidence.mounts import contains_path
from sensiscan.reasons import ReasonCode
from sensiscan.scan import repair_tasks
from sensiscan.scan.file_processor import FileProcessor
from sensiscan.scan.repair_planner import RepairPlan, plan_repairs
from sensiscan.scan.repair_tasks import FileAddress, RepairInputs
from sensiscan.scan.scheduler import Scheduler
from sensiscan.scan.walk_targets import WalkTarget
from sensiscan.types import DecodingHints, Status
from sensiscan.workers.pool import WorkerLease


class Repairer:
    def __init__(self, writer: CaseWriter, scheduler: Scheduler, processor: FileProcessor) -> None:
        self._writer, self._scheduler, self._processor = writer, scheduler, processor
        self._plans: dict[int, RepairPlan] = {}

    def schedule_repairs(self, targets: Sequence[WalkTarget]) -> None:
        writer = self._writer
        if not (self._scheduler.searches_files and repairs.has_new_files(writer.db, writer.run_id)):
            return
        exhibit_ids = {id_ for target in targets for id_ in target.exhibit_ids.values()}
        for plan in (plan for id_ in exhibit_ids for plan in plan_repairs(writer, id_)):
            file = writer.get_file(plan.file.id)
            is_scanned = any(contains_path(t.root.path, file.locator.host) for t in targets)
            if is_scanned and file.kind == FileKind.VIDEO:
                self._plans[file.id] = plan
                self._scheduler.add_repair(file.id)

    async def repair_file(self, lease: WorkerLease, file: StoredFile) -> None:
        plan = self._plans.pop(file.id)
        spans = tuple(span for span, _ in plan.spans)
        addresses = {span.sha256: self._get_address(other.id) for span, other in plan.spans}
        reference = await lease.run_with_retry(
            repair_tasks.find_reference,
            self._get_address(file.id),
            RepairInputs(DecodingHints(spans=spans), addresses),
            [self._get_address(file_id) for file_id in plan.reference_ids],
        )
        if reference is None or not (reference or spans):
            return
        inputs = RepairInputs(DecodingHints(reference=reference.hex(), spans=spans), addresses)
        if await self._processor.analyse_repaired_file(lease, file, inputs):
            reason = ReasonCode.REPAIRED.describe(f"a cache span, analysed as part of {file.path}")
            with begin_transaction(self._writer.db):
                for other in (other for _, other in plan.spans if not other.metadata):
                    state = FileState(Status.PARTIAL, reason)
                    self._writer.set_state(other.id, state, FileKind.VIDEO)

    def _get_address(self, file_id: int) -> FileAddress:
        file = self._writer.get_file(file_id)
        return FileAddress(file.locator, file.stat_signature)

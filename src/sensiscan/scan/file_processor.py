"""Takes one video through hashing, the hash lists and the models, skipping what the case has."""

from collections.abc import Sequence

from sensiscan.case import embeddings, fingerprints, repairs, searches
from sensiscan.case.connection import begin_transaction
from sensiscan.case.pictures import is_analysed_picture, replace_motion_photo_reason
from sensiscan.case.records import FileKind, FileState
from sensiscan.case.writer import CaseWriter, StoredFile
from sensiscan.formats.signatures import has_video_suffix
from sensiscan.models.text import get_text_model_weights
from sensiscan.reasons import Reason, ReasonCode, join_reasons
from sensiscan.scan import search_tasks, worker_tasks
from sensiscan.scan.analysis_strategy import PrecomputedAnalysis, hash_and_analyse, run_analysis
from sensiscan.scan.file_searcher import FileSearcher
from sensiscan.scan.hash_list_matcher import HashListMatcher
from sensiscan.scan.repair_tasks import FileAddress, RepairInputs
from sensiscan.scan.request import PassMode
from sensiscan.scan.scheduler import FLAGGED_PRIORITY, ScanHit, ScanStage, Scheduler, WorkItem
from sensiscan.scan.search_tasks import ClassifiedSearchResult
from sensiscan.scan.worker_tasks import AnalysisRequest, ModelReference
from sensiscan.types import Analysis, Coverage, DecodingMode, ModelInfo, Status
from sensiscan.workers.pool import WorkerLease
from sensiscan.workers.task import WorkerFailedError

_DECODED_STATUSES = (Status.COMPLETE, Status.TRIAGED, Status.PARTIAL)
_ALERT_PRIORITY_BONUS = 3
_TRIAGE_ONLY = ReasonCode.TRIAGE_ONLY.describe("only the triage pass succeeded")
_MODEL_NOT_RUN = ReasonCode.MODEL_NOT_RUN.describe("not every model has analysed it")
_NO_FRAMES = ReasonCode.NO_FRAMES.describe("no frame was decoded")


class FileProcessor:
    def __init__(
        self,
        writer: CaseWriter,
        scheduler: Scheduler,
        models: Sequence[ModelInfo],
        hash_lists: HashListMatcher,
        searcher: FileSearcher,
        *,
        exact: bool,
    ) -> None:
        self._writer = writer
        self._scheduler = scheduler
        self._models = models
        self._hash_lists = hash_lists
        self._is_exact = exact
        self._searcher = searcher
        self._deferred_copies: dict[int, list[WorkItem]] = {}
        """By the id of the content that is being analysed."""
        self._worker_failures: dict[int, WorkerFailedError] = {}
        """By content id, so that the copies of such a file do not kill more workers."""
        self._reported_hits: set[tuple[int, str]] = set()

    async def process_file(self, lease: WorkerLease, file: StoredFile, item: WorkItem) -> bool:
        """Return False if `item` is deferred until an identical file has been analysed."""
        precomputed: PrecomputedAnalysis = None
        if file.content_id is None:
            precomputed = await self._hash_file(lease, file, item)
            file = self._writer.get_file(file.id)
        content_id = file.content_id
        assert content_id
        if self._adopt_picture_state(file, content_id):
            return True
        needs_analysis = self._update_state(file, content_id)
        if not file.is_searched and not isinstance(precomputed, Exception):
            await self._search_hashed_file(lease, file, content_id, needs_analysis)
        if not needs_analysis:
            return True
        if content_id in self._deferred_copies:
            self._deferred_copies[content_id].append(item)
            return False
        self._deferred_copies[content_id] = []
        try:
            await self._analyse_content(lease, file, content_id, item, precomputed)
        finally:
            for deferred in self._deferred_copies.pop(content_id):
                self._scheduler.requeue_item(deferred)
        return True

    async def analyse_repaired_file(
        self, lease: WorkerLease, file: StoredFile, inputs: RepairInputs
    ) -> bool:
        """Run and store a full pass of all models. Return False if no frame was decoded."""
        request = _build_request(file, self._models, triage=False, exact=self._is_exact)
        task = worker_tasks.analyse_file
        _, analysis = await lease.run_with_retry(task, request._replace(repair=inputs))
        assert file.content_id
        if analysis.timelines:
            self._store_analysis(file, file.content_id, self._models, analysis)
        return bool(analysis.timelines)

    def _add_stored_inputs(
        self, request: AnalysisRequest, file: StoredFile, content_id: int
    ) -> AnalysisRequest:
        state, _ = self._writer.get_content_state(content_id)
        repair = self._find_repair_inputs(file, content_id)
        return request._replace(repair=repair, is_motion_photo=_is_motion_photo(state))

    def _find_repair_inputs(self, file: StoredFile, content_id: int) -> RepairInputs | None:
        """Return what an earlier pass needed to repair the content."""
        db, addresses = self._writer.db, {}
        if not (hints := repairs.read_hints(db, content_id)) or not (
            hints.reference or hints.spans
        ):
            return None
        for span in hints.spans:
            if file_id := repairs.find_file_id(db, span.sha256, file.exhibit_id):
                other = self._writer.get_file(file_id)
                addresses[span.sha256] = FileAddress(other.locator, other.stat_signature)
        return RepairInputs(hints, addresses)

    def record_failure(self, file_id: int, reason: Reason) -> None:
        """Record a failure that the next scan retries. The scores of earlier passes are kept."""
        file = self._writer.get_file(file_id)
        content_state = file.content_id and self._writer.get_content_state(file.content_id)[0]
        if not content_state:
            state = FileState(Status.UNREADABLE, reason, retry=True)
        elif content_state.status is Status.TRIAGED:
            state = FileState(Status.PARTIAL, join_reasons(_TRIAGE_ONLY, reason), retry=True)
        else:
            reasons = join_reasons(content_state.reason, _MODEL_NOT_RUN, reason)
            state = FileState(content_state.status, reasons, retry=True)
        self._writer.set_state(file_id, state)

    def _is_triage(self, item: WorkItem) -> bool:
        return item.stage is ScanStage.FIRST_PASS and not item.skips_triage

    async def _hash_file(
        self, lease: WorkerLease, file: StoredFile, item: WorkItem
    ) -> PrecomputedAnalysis:
        """Store the hashes. A video is analysed in the same read, unless its hash may skip it."""
        writer, precomputed = self._writer, None
        if self._hash_lists.has_known_list or writer.has_same_size_video(file.id):
            result = await lease.run_with_retry(
                worker_tasks.hash_file, file.locator, file.stat_signature, file.name
            )
        else:
            request = _build_request(file, self._models, self._is_triage(item), self._is_exact)
            result, precomputed = await hash_and_analyse(lease, self._scheduler, item, request)
        with begin_transaction(writer.db):
            self._searcher.store_hashes(file, result)
            if result.search and not self._hash_lists.is_known(writer, writer.get_file(file.id)):
                self._searcher.store_search(file, result.search)
        return precomputed

    async def _search_hashed_file(
        self, lease: WorkerLease, file: StoredFile, content_id: int, needs_analysis: bool
    ) -> None:
        """Search a video that was known when it was hashed, or that a format-1 case holds."""
        state, _ = self._writer.get_content_state(content_id)
        if not (state or needs_analysis):
            self._scheduler.add_search(file.id, file.size or 0)
            return
        address = file.locator, file.stat_signature
        search = await lease.run_with_retry(search_tasks.search_hashed_video, *address, file.name)
        if _is_motion_photo(state):
            # Format 1 stores the scores of a motion photo's video with the picture itself.
            picture = await lease.run_with_retry(search_tasks.carve_leading_picture, *address)
            # A row for that video would double the finding.
            scored = next((child for child in search.children if child[0].is_video), None)
            children = [each for each in (*picture.children, *search.children) if each != scored]
            search = ClassifiedSearchResult(children, search.unexamined or picture.unexamined)
            if picture.children:
                with begin_transaction(self._writer.db):
                    reason = search_tasks.MOTION_PHOTO_REASON
                    replace_motion_photo_reason(self._writer.db, content_id, reason)
        with begin_transaction(self._writer.db):
            self._searcher.store_search(file, search)

    def _adopt_picture_state(self, file: StoredFile, content_id: int) -> bool:
        """Return whether a copy under another name was analysed as a picture."""
        writer = self._writer
        if not is_analysed_picture(writer.db, content_id):
            return False
        state, _ = writer.get_content_state(content_id)
        assert state
        with begin_transaction(writer.db):
            writer.set_state(file.id, state, FileKind.PICTURE)
            searches.set_searched(writer.db, file.id, False)
        self._scheduler.add_picture(file.id, file.size or 0)
        return True

    def _update_state(self, file: StoredFile, content_id: int) -> bool:
        """Set the state that follows from the hash alone. Return whether the models should run."""
        writer = self._writer
        content_state, _ = writer.get_content_state(content_id)
        if content_state and file.status not in _DECODED_STATUSES:
            writer.set_state(file.id, content_state, FileKind.VIDEO)
        elif file.kind != FileKind.VIDEO:
            return False
        if self._hash_lists.is_known(writer, file):
            if not content_state and file.status != Status.KNOWN:
                writer.set_state(file.id, FileState(Status.KNOWN))
            return False
        return bool(content_state or file.retry or file.status == Status.KNOWN)

    async def _analyse_content(
        self,
        lease: WorkerLease,
        file: StoredFile,
        content_id: int,
        item: WorkItem,
        precomputed: PrecomputedAnalysis,
    ) -> None:
        """Run the models that have no result yet, and schedule the full pass if one is needed."""
        triage = self._is_triage(item)
        if not self._is_exact:
            await self._score_stored_embeddings(lease, file, content_id, triage)
        if models := self._find_missing_models(content_id, triage):
            if content_id in self._worker_failures:
                raise self._worker_failures[content_id]
            request = _build_request(file, models, triage, self._is_exact)
            request = self._add_stored_inputs(request, file, content_id)
            try:
                if isinstance(precomputed, Exception):
                    raise precomputed
                analysis = precomputed or await run_analysis(lease, self._scheduler, item, request)
            except WorkerFailedError as error:
                self._worker_failures[content_id] = error
                raise
            if analysis.timelines:
                self._store_analysis(file, content_id, models, analysis)
            else:
                self._store_frameless_result(file, content_id, analysis.coverage)
                if analysis.coverage.status is not Status.TRIAGED:
                    return
        elif not (triage or fingerprints.has_fingerprint(self._writer.db, content_id)):
            await self._add_fingerprint(lease, file, content_id, item)
        full_pass_follows = triage and self._scheduler.mode is PassMode.TRIAGE_THEN_FULL
        if full_pass_follows and (
            self._find_missing_models(content_id, triage=False)
            or not fingerprints.has_fingerprint(self._writer.db, content_id)
        ):
            _, duration = self._writer.get_content_state(content_id)
            priority = self._compute_priority(content_id)
            self._scheduler.add_full_pass(file.id, item.size_bytes, duration, priority)

    async def _add_fingerprint(
        self, lease: WorkerLease, file: StoredFile, content_id: int, item: WorkItem
    ) -> None:
        """Decode a video that has all its scores but no fingerprint, as in a format-1 case."""
        request = _build_request(file, [], triage=False, exact=self._is_exact)
        request = self._add_stored_inputs(request, file, content_id)
        analysis, writer = await run_analysis(lease, self._scheduler, item, request), self._writer
        if fingerprint := analysis.fingerprint:
            with begin_transaction(writer.db):
                status = analysis.coverage.status
                fingerprints.store_fingerprint(
                    writer.db, content_id, status, fingerprint, writer.run_id
                )

    async def _score_stored_embeddings(
        self, lease: WorkerLease, file: StoredFile, content_id: int, triage: bool
    ) -> None:
        """A new search text needs no decoding if the case has the video's embeddings."""
        db = self._writer.db
        for model in self._find_missing_models(content_id, triage):
            weights = get_text_model_weights(model.location)
            coverage = embeddings.read_coverage(db, content_id, weights) if weights else None
            if weights and coverage and (triage or coverage.status is not Status.TRIAGED):
                analysis = await lease.run_with_retry(
                    worker_tasks.analyse_embeddings,
                    coverage,
                    embeddings.read_content_embeddings(db, content_id, weights),
                    ModelReference(model.location, model.sha256),
                    embeddings.read_max_gap(db, content_id, coverage.status),
                )
                self._store_analysis(file, content_id, [model], analysis)

    def _find_missing_models(self, content_id: int, triage: bool) -> list[ModelInfo]:
        """Return the models without a result that is sufficient for this pass."""
        results = self._writer.get_results(content_id).items()
        done = {sha256 for sha256, (status, _) in results if triage or status != Status.TRIAGED}
        if self._is_exact and not triage:
            done &= self._writer.list_exact_models(content_id)
        return [model for model in self._models if model.sha256 not in done]

    def _compute_priority(self, content_id: int) -> float:
        """Rank alerts first, then flagged videos, then unscored ones, then the rest by score."""
        results = self._writer.get_results(content_id)
        scores = [(results.get(m.sha256, ("", None))[1], m.threshold) for m in self._models]
        priorities = [
            FLAGGED_PRIORITY + score if score >= threshold else score / threshold
            for score, threshold in scores
            if score is not None
        ]
        bonus = _ALERT_PRIORITY_BONUS * self._writer.has_alert_match(content_id)
        return max(priorities, default=FLAGGED_PRIORITY) + bonus

    def _store_frameless_result(
        self, file: StoredFile, content_id: int, coverage: Coverage
    ) -> None:
        """Store it with the file, not its content: a copy under another name may decode."""
        is_triaged = coverage.status is Status.TRIAGED
        if self._adopt_picture_state(file, content_id):
            return
        if self._writer.get_content_state(content_id)[0]:
            if not is_triaged:
                self.record_failure(file.id, coverage.reason or _NO_FRAMES)
            return
        kind = None
        # A deleted video may have been overwritten, so its content does not decide its kind.
        is_overwritten = file.caveat and has_video_suffix(b"\0", file.name)
        if coverage.status is Status.NOT_VIDEO and not is_overwritten:
            is_picture = coverage.reason and ReasonCode.STILL_PICTURE in coverage.reason.codes
            kind = FileKind.PICTURE if is_picture else None if file.caveat else FileKind.OTHER
        state = FileState(coverage.status, coverage.reason, retry=is_triaged)
        with begin_transaction(self._writer.db):
            self._writer.set_state(file.id, state, kind)
            # The first search left the streams in it to the decoder.
            searches.set_searched(self._writer.db, file.id, is_triaged)
        if kind is FileKind.PICTURE:
            self._scheduler.add_picture(file.id, file.size or 0)
        elif not is_triaged:
            self._scheduler.add_search(file.id, file.size or 0)

    def _store_analysis(
        self, file: StoredFile, content_id: int, models: Sequence[ModelInfo], analysis: Analysis
    ) -> None:
        previous_state, _ = self._writer.get_content_state(content_id)
        provisional = analysis.coverage.status is Status.TRIAGED
        is_exact = self._is_exact and not provisional
        mode = DecodingMode.EXACT if is_exact else DecodingMode.APPROXIMATE
        with begin_transaction(self._writer.db):
            self._writer.add_analysis(content_id, models, analysis, mode)
        if not previous_state:
            self._scheduler.progress.videos += 1
            self._scheduler.progress.video_seconds += analysis.coverage.duration or 0
        for model in models:
            score, key = analysis.timelines[model.sha256].score, (content_id, model.concept)
            if score is not None and score >= model.threshold and key not in self._reported_hits:
                self._reported_hits.add(key)
                hit = ScanHit(file.path, model.concept, score, provisional)
                self._scheduler.unreported_hits.append(hit)


def _is_motion_photo(state: FileState | None) -> bool:
    return bool(state and state.reason and ReasonCode.VIDEO_IN_PICTURE in state.reason.codes)


def _build_request(
    file: StoredFile, models: Sequence[ModelInfo], triage: bool, exact: bool
) -> AnalysisRequest:
    references = [ModelReference(model.location, model.sha256) for model in models]
    return AnalysisRequest(file.locator, file.stat_signature, file.name, references, triage, exact)

"""Takes a batch of hashed pictures through the models, skipping what the case has."""

from collections.abc import Sequence
from contextlib import suppress

from sensiscan.case import embeddings, pictures
from sensiscan.case.connection import begin_transaction
from sensiscan.case.records import FileKind, FileState
from sensiscan.case.writer import CaseWriter, StoredFile
from sensiscan.models.text import get_text_model_weights
from sensiscan.scan import picture_tasks
from sensiscan.scan.hash_list_matcher import HashListMatcher
from sensiscan.scan.picture_tasks import PictureRequest
from sensiscan.scan.scheduler import ScanHit, Scheduler, WorkItem
from sensiscan.scan.worker_tasks import ModelReference
from sensiscan.types import Analysis, DecodingMode, ModelInfo, Status
from sensiscan.workers.pool import WorkerLease
from sensiscan.workers.task import WorkerFailedError


class PictureProcessor:
    def __init__(
        self,
        writer: CaseWriter,
        scheduler: Scheduler,
        models: Sequence[ModelInfo],
        hash_lists: HashListMatcher,
        *,
        exact: bool,
    ) -> None:
        self._writer, self._scheduler, self._hash_lists = writer, scheduler, hash_lists
        self._models = [model for model in models if model.scores_pictures]
        self._is_exact = exact

    async def process_batch(self, lease: WorkerLease, item: WorkItem) -> None:
        """Runs on the worker that has just hashed the batch, and still holds its bytes.

        A picture that fails in a batch is queued again alone, and then raises its error.
        """
        writer = self._writer
        copies: dict[int, list[StoredFile]] = {}
        with begin_transaction(writer.db):
            for file in map(writer.get_file, item.file_ids):
                if file.content_id and self._needs_analysis(file, file.content_id):
                    copies.setdefault(file.content_id, []).append(file)
        requests = [self._build_request(files[0], id_) for id_, files in copies.items()]
        analyses: list[Analysis | None] = [None] * len(requests)
        if len(item.file_ids) == 1 and requests:
            analyses = [await lease.run_with_retry(picture_tasks.analyse_one_picture, requests[0])]
        elif requests:
            with suppress(WorkerFailedError):
                analyses = await lease.run_with_retry(picture_tasks.analyse_pictures, requests)
        with begin_transaction(writer.db):
            for (content_id, files), analysis in zip(copies.items(), analyses, strict=True):
                if analysis:
                    self._store_analysis(files, content_id, analysis)
                    continue
                for file in files:
                    self._scheduler.add_isolated_search(file.id, item.stage)

    def _needs_analysis(self, file: StoredFile, content_id: int) -> bool:
        """Also set the state that follows from the hash alone."""
        writer = self._writer
        if file.kind != FileKind.PICTURE or not (file.is_searched or file.status == Status.KNOWN):
            return False
        state, _ = writer.get_content_state(content_id)
        if state and not pictures.is_analysed_picture(writer.db, content_id):
            return False  # A copy under another name was decoded as a video.
        if self._hash_lists.is_known(writer, file):
            if not state and file.status != Status.KNOWN:
                writer.set_state(file.id, FileState(Status.KNOWN))
            return False
        if state:
            if file.retry or file.status not in (Status.COMPLETE, Status.PARTIAL):
                writer.set_state(file.id, state)
            return bool(self._find_missing_models(content_id))
        return file.retry or not pictures.was_rejected_by_decoder(writer.db, file.id)

    def _find_missing_models(self, content_id: int) -> list[ModelInfo]:
        writer = self._writer
        read_models = writer.list_exact_models if self._is_exact else writer.get_results
        done = read_models(content_id)
        return [model for model in self._models if model.sha256 not in done]

    def _build_request(self, file: StoredFile, content_id: int) -> PictureRequest:
        db, models, stored = self._writer.db, self._find_missing_models(content_id), None
        all_weights = {get_text_model_weights(model.location) for model in models}
        weights = all_weights.pop() if len(all_weights) == 1 and not self._is_exact else None
        if weights and (coverage := embeddings.read_coverage(db, content_id, weights)):
            stored = coverage, embeddings.read_content_embeddings(db, content_id, weights)
        references = [ModelReference(model.location, model.sha256) for model in models]
        return PictureRequest(
            file.locator, file.stat_signature, file.name, references, self._is_exact, stored
        )

    def _store_analysis(
        self, files: Sequence[StoredFile], content_id: int, analysis: Analysis
    ) -> None:
        writer, coverage = self._writer, analysis.coverage
        state, _ = writer.get_content_state(content_id)
        if state and not pictures.is_analysed_picture(writer.db, content_id):
            return  # Meanwhile, a copy under another name was decoded as a video.
        if not coverage.metadata:
            for file in files if not state else ():
                writer.set_state(file.id, FileState(coverage.status, coverage.reason))
            return
        # Another worker may have analysed an identical file meanwhile.
        models = self._find_missing_models(content_id)
        models = [model for model in models if model.sha256 in analysis.timelines]
        mode = DecodingMode.EXACT if self._is_exact else DecodingMode.APPROXIMATE
        writer.add_analysis(content_id, models, analysis, mode, FileKind.PICTURE)
        for model in models:
            score = analysis.timelines[model.sha256].score
            if score is not None and score >= model.threshold:
                hit = ScanHit(files[0].path, model.concept, score, provisional=False)
                self._scheduler.unreported_hits.append(hit)

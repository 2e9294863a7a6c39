"""Counts a case's files by status, verdict and exhibit."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from sqlite_utils import Database

from sensiscan.case.queries import (
    FAILED_STATUSES,
    IN_EXHIBIT,
    MAY_BE_VIDEO,
    build_file_ranking,
    build_parameters,
    list_alert_concepts,
    resolve_exhibit_id,
)
from sensiscan.case.records import CaseModel, CaseSummary, FileKind, Filter, Outcome
from sensiscan.reasons import ReasonCode
from sensiscan.types import Status, Verdict

FileClasses = Mapping[int, int]
"""The size of each class of files that have the same verdicts, by the id of one of them."""


def classify_files(db: Database, threshold: float | None = None) -> FileClasses:
    """Group the files by all that a verdict depends on, so that only one of each is ranked."""
    rows = db.conn.execute(
        f"""SELECT min(id), count(*) FROM files INDEXED BY files_by_status
            WHERE {MAY_BE_VIDEO} AND replaced_run_id IS NULL
            GROUP BY status, kind, exhibit_id, CASE
                WHEN kind = 'container' THEN is_volume
                WHEN kind = 'picture' AND status != 'complete' THEN unexamined IS NULL END,
            CASE WHEN content_id IS NULL THEN NULL
                WHEN content_id IN (
                    SELECT content_id FROM matches WHERE role IN ('alert', 'perceptual') UNION ALL
                    SELECT content_id FROM models CROSS JOIN results ON model_id = models.id
                    AND score >= min(coalesce(?, threshold), coalesce(lower_threshold, 1))
                ) THEN content_id
                ELSE (SELECT group_concat(model_id) FROM results WHERE content_id = files.content_id
                      AND results.status = 'complete' AND score IS NOT NULL) END""",
        (threshold,),
    )
    return dict(rows.fetchall())


def count_verdicts(
    db: Database, models: Sequence[CaseModel], classes: FileClasses, which: Filter
) -> dict[str, dict[Verdict, int]]:
    """Count the files by concept and verdict, with the label and the threshold of `which`."""
    counts_by_concept = {}
    for concept in dict.fromkeys([*list_alert_concepts(db), *(m.info.concept for m in models)]):
        counts = counts_by_concept[concept] = dict.fromkeys(Verdict, 0)
        for _, verdict, file_count in _iter_class_verdicts(
            db, models, classes, replace(which, concept=concept)
        ):
            counts[verdict] += file_count
    return counts_by_concept


def count_by_exhibit(
    db: Database, models: Sequence[CaseModel], classes: FileClasses
) -> dict[int, Counter[str]]:
    """By exhibit id, count the current `files`, and those with each verdict on any concept."""
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    for exhibit_id, verdict, file_count in _iter_class_verdicts(db, models, classes, Filter()):
        counts[exhibit_id][verdict.value] += file_count
    query = "SELECT exhibit_id, count(*) FROM files WHERE replaced_run_id IS NULL GROUP BY 1"
    for exhibit_id, file_count in db.conn.execute(query):
        counts[exhibit_id]["files"] = file_count
    return counts


def compute_summary(
    db: Database, models: Sequence[CaseModel], classes: FileClasses, label: str | None
) -> CaseSummary:
    parameters = build_parameters(db, models, Filter(label=label))
    is_counted = f"replaced_run_id IS NULL AND {IN_EXHIBIT}"
    groups = db.conn.execute(
        f"SELECT status, kind, count(*) FROM files WHERE {is_counted} GROUP BY status, kind",
        parameters,
    ).fetchall()

    def count_files(statuses: Sequence[Status], kinds: Sequence[FileKind] = (*FileKind,)) -> int:
        return sum(count for status, kind, count in groups if status in statuses and kind in kinds)

    outcomes: dict[str, dict[Outcome, int]] = {}
    for concept, outcome, file_count in db.conn.execute(
        f"""SELECT concept, value, count(*) FROM current_decisions CROSS JOIN files
            USING (content_id) WHERE subject = 'outcome' AND {is_counted} GROUP BY 1, 2""",
        parameters,
    ):
        counts = outcomes.setdefault(concept, {Outcome.CONFIRMED: 0, Outcome.REJECTED: 0})
        counts[Outcome(outcome)] = file_count
    (pending_count,) = db.conn.execute(
        f"""SELECT count(*) FROM files
            WHERE status = 'skipped' AND reason_codes = :code AND {is_counted}""",
        parameters | {"code": ReasonCode.PENDING},
    ).fetchone()
    (video_seconds,) = db.conn.execute(
        f"""SELECT total(duration) FROM contents WHERE duration IS NOT NULL AND (:exhibit IS NULL
            OR +id IN (SELECT content_id FROM files WHERE {MAY_BE_VIDEO} AND {is_counted}))""",
        parameters,
    ).fetchone()
    (icon_count,) = db.conn.execute(
        f"""SELECT count(*) FROM files INDEXED BY files_icons
            WHERE reason_codes = 'icon' AND {is_counted}""",
        parameters,
    ).fetchone()
    unanalysed = [Status.NOT_VIDEO, Status.SKIPPED]
    decoded_count = count_files([Status.COMPLETE, Status.PARTIAL], [FileKind.PICTURE])
    examined_count = 0
    if decoded_count and any(model.info.scores_pictures for model in models):
        (examined_count,) = db.conn.execute(
            f"""SELECT count(*) FROM files INDEXED BY files_by_status
                WHERE status IN ('complete', 'partial') AND kind = 'picture' AND {is_counted}
                AND EXISTS (SELECT 1 FROM results WHERE content_id = files.content_id)""",
            parameters,
        ).fetchone()
    unscored_count = count_files(unanalysed, [FileKind.PICTURE]) + decoded_count - examined_count
    return CaseSummary(
        statuses={status: count_files([status]) for status in Status},
        verdicts=count_verdicts(db, models, classes, Filter(label=label)),
        outcomes=outcomes,
        pictures=unscored_count - icon_count,
        examined_pictures=examined_count,
        icons=icon_count,
        other_files=count_files(unanalysed, [FileKind.OTHER])
        + count_files([Status.NOT_VIDEO], [FileKind.VIDEO]),
        unsearched_files=count_unsearched_files(db, label),
        waiting=pending_count,
        unopened_containers=count_files(FAILED_STATUSES, [FileKind.CONTAINER]),
        unlisted_folders=count_files(FAILED_STATUSES, [FileKind.FOLDER]),
        video_seconds=video_seconds,
        label=label,
    )


def count_unsearched_files(db: Database, label: str | None = None) -> int:
    """Leave out the files that are reported as pending or unreadable."""
    (file_count,) = db.conn.execute(
        f"""SELECT count(*) FROM files INDEXED BY files_unsearched
            WHERE searched = 0 AND replaced_run_id IS NULL AND absent_run_id IS NULL
            AND kind IN ('video', 'picture', 'other') AND status NOT IN ('known', 'unreadable')
            AND (kind, status) != ('video', 'skipped') AND {IN_EXHIBIT}""",
        {"exhibit": resolve_exhibit_id(db, label)},
    ).fetchone()
    return int(file_count)


def _iter_class_verdicts(
    db: Database, models: Sequence[CaseModel], classes: FileClasses, which: Filter
) -> Iterator[tuple[int, Verdict, int]]:
    """Yield (exhibit id, verdict, file count). A `not_video` alert match is in no class."""
    query = f"""{build_file_ranking("SELECT value FROM json_each(:ids)")}
        SELECT id, exhibit_id, verdict FROM ranked WHERE verdict IS NOT NULL"""
    parameters = build_parameters(db, models, which) | {"ids": json.dumps(list(classes))}
    for file_id, exhibit_id, verdict in db.conn.execute(query, parameters):
        yield exhibit_id, Verdict(verdict), classes.get(file_id, 1)

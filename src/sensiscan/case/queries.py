"""Filters and ranks files in SQL, which is fast on a large case.

`verdicts.py` computes the same verdicts per file, and a property test checks that the two agree.
"""

from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum

from sqlite_utils import Database

from sensiscan.case.exhibits import read_exhibits, require_exhibit
from sensiscan.case.records import (
    ALERT_CONCEPT,
    ALERT_CONCEPTS,
    PERCEPTUAL_ALERT_CONCEPT,
    CaseModel,
    FileKind,
    Filter,
    Outcome,
)
from sensiscan.types import Status, Verdict

FAILED_STATUSES = (Status.UNREADABLE, Status.SKIPPED, Status.PARTIAL)

_ALERT_CONCEPT = f"iif(role = 'alert', '{ALERT_CONCEPT}', '{PERCEPTUAL_ALERT_CONCEPT}')"
_IS_ALERT = f"""role IN ('alert', 'perceptual')
    AND (:concept IS NULL OR :concept = {_ALERT_CONCEPT})"""
_ALERT_IDS = f"SELECT content_id FROM matches WHERE {_IS_ALERT}"
# Lists the statuses, because `status != 'not_video'` cannot use the index.
MAY_BE_VIDEO = "status IN ('complete', 'triaged', 'partial', 'unreadable', 'known', 'skipped')"

IN_EXHIBIT = "(:exhibit IS NULL OR exhibit_id = :exhibit)"
_IS_PLAIN_FILE = """(kind IN ('picture', 'other') AND status IN ('skipped', 'known')
    AND (kind = 'other' OR status = 'known' OR content_id IS NULL))"""
"""A file that waits for its search or needs none, and in which no video has been found."""
_MODEL_COUNT = """CASE
    WHEN kind != 'picture' THEN :model_count
    WHEN status = 'complete' OR (SELECT unexamined IS NULL FROM files WHERE id = candidates.id)
        THEN :picture_model_count
    ELSE :model_count END"""
"""How many models must clear a file. The unexamined bytes of a picture may be a video."""

# `priority` puts models with different thresholds on one scale: from 1 on a score is flagged, from
# 0.5 on it has reached the lower threshold, and below that it is cleared.
_PRIORITY = """iif(score >= coalesce(:threshold, threshold), 1 + score,
    iif(score >= lower_threshold AND NOT superseded, 0.5, 0)
        + 0.49 * score / coalesce(:threshold, threshold))"""
_RANKED_TEMPLATE = f"""
WITH scored AS (
    SELECT content_id, max(score) AS score, max({_PRIORITY}) AS priority,
        total(status = 'complete' AND score IS NOT NULL AND NOT superseded) AS complete_count
    FROM results CROSS JOIN models ON models.id = model_id
    WHERE (:concept IS NULL OR concept = :concept) AND {{scope}}
    GROUP BY content_id
), candidates AS (
    SELECT id, exhibit_id, status, kind, content_id,
        :alerts AND content_id IN ({_ALERT_IDS}) AS alert
    FROM files {{index}}
    WHERE {MAY_BE_VIDEO} AND replaced_run_id IS NULL AND {IN_EXHIBIT} AND {{file_scope}}
    UNION ALL
    SELECT id, exhibit_id, status, kind, content_id, 1 FROM files INDEXED BY files_by_content
    WHERE :alerts AND content_id IN ({_ALERT_IDS}) AND content_id IS NOT NULL
        AND status = 'not_video' AND replaced_run_id IS NULL AND {IN_EXHIBIT}
), ranked AS (
    SELECT id, exhibit_id, status, kind, content_id, iif(alert, 1, score) AS score,
        iif(alert, 3 + 3 * (content_id IN ({_ALERT_IDS} AND role = 'alert'))
            + coalesce(priority, 0), priority) AS priority,
        CASE
            WHEN alert OR priority >= 1 THEN 'flagged'
            WHEN status = 'known' OR kind = 'special' OR NOT {_MODEL_COUNT} THEN NULL
            WHEN kind = 'container' AND id IN (SELECT id FROM files WHERE is_volume = 1) THEN NULL
            WHEN status = 'complete' AND complete_count = {_MODEL_COUNT} AND priority < 0.5
                THEN 'not_flagged'
            ELSE 'inconclusive'
        END AS verdict, complete_count, {_MODEL_COUNT} AS model_count
    FROM candidates LEFT JOIN scored USING (content_id)
)"""
_BY_STATUS, _BY_CONTENT = "INDEXED BY files_by_status", "INDEXED BY files_by_content"
_RANKED = _RANKED_TEMPLATE.format(scope="1", index=_BY_STATUS, file_scope="1")

_SHORTLIST_FACTOR = 20
"""With a limit, each model's best `limit` times this many results are ranked first."""
_CUTOFFS = """SELECT *, (SELECT score FROM results WHERE model_id = models.id
        ORDER BY score DESC LIMIT 1 OFFSET :shortlist_count) AS score
    FROM models WHERE :concept IS NULL OR concept = :concept"""
_SHORTLISTED_IDS = f"""{_ALERT_IDS} UNION ALL SELECT content_id FROM ({_CUTOFFS} LIMIT -1) AS cutoff
    CROSS JOIN results ON model_id = cutoff.id AND results.score >= coalesce(cutoff.score, 0)"""

_OUTCOMES = """SELECT content_id, concept, value FROM current_decisions
               WHERE subject = 'outcome' AND (:concept IS NULL OR concept = :concept)"""
_CONFIRMED_IDS = f"SELECT content_id FROM ({_OUTCOMES}) WHERE value = 'confirmed'"
_REJECTED_IDS = f"""
SELECT content_id FROM ({_OUTCOMES}) AS decided GROUP BY content_id
HAVING NOT max(value = 'confirmed') AND NOT EXISTS (
    SELECT concept FROM results CROSS JOIN models ON models.id = model_id
    WHERE content_id = decided.content_id AND score >= coalesce(:threshold, threshold)
        AND (:concept IS NULL OR concept = :concept)
    UNION SELECT {_ALERT_CONCEPT} FROM matches
    WHERE content_id = decided.content_id AND {_IS_ALERT}
    EXCEPT SELECT concept FROM current_decisions
    WHERE content_id = decided.content_id AND subject = 'outcome'
)"""
_CONFLICTING_IDS = """SELECT content_id FROM conflicting_decisions
                      WHERE :concept IS NULL OR concept IN (:concept, '')"""
_CONDITION_BY_OUTCOME = {
    Outcome.CONFIRMED: f"content_id IN ({_CONFIRMED_IDS})",
    Outcome.REJECTED: f"content_id IN ({_REJECTED_IDS})",
    Outcome.UNDECIDED: f"coalesce(content_id, 0) NOT IN ({_CONFIRMED_IDS} UNION {_REJECTED_IDS})",
}


def iter_ranked_ids(
    db: Database, models: Sequence[CaseModel], which: Filter, limit: int | None = None
) -> Iterator[int]:
    """Yield file ids: flagged files first, then by score, then unscored files; ties by path."""
    parameters = build_parameters(db, models, which) | {"limit": -1 if limit is None else limit}
    condition = _build_condition(which, "ranked")
    if which.verdict:
        condition += " AND verdict = :verdict"
    if which.min_score is not None:
        condition += " AND score >= :min_score"
    if which.videos_only:
        condition += " AND ranked.kind != 'special'"
        if which.outcome in (None, Outcome.UNDECIDED):
            condition += " AND (ranked.kind != 'picture' OR verdict IS NOT NULL)"
        condition += f" AND (verdict = 'flagged' OR NOT {_IS_PLAIN_FILE})"
    if (file_ids := _rank_shortlist(db, which, condition, parameters, limit)) is None:
        query = _build_order_query(_build_filtered_ranking(which), condition)
        file_ids = (row[0] for row in db.conn.execute(query, parameters))
    yield from file_ids
    if which.verdict or which.min_score is not None or which.videos_only:
        return
    index = "files_by_content" if which.hashed_only or which.conflicts_only else "files_by_path"
    query = f"""SELECT id FROM files INDEXED BY {index}
                WHERE status = 'not_video' AND replaced_run_id IS NULL AND {IN_EXHIBIT}
                AND NOT (:alerts AND content_id IS NOT NULL AND content_id IN ({_ALERT_IDS}))
                AND {_build_condition(which, "files")} ORDER BY path, id LIMIT :limit"""
    if not which.statuses or Status.NOT_VIDEO in which.statuses:
        yield from (row[0] for row in db.conn.execute(query, parameters))


def _rank_shortlist(
    db: Database, which: Filter, condition: str, parameters: dict[str, object], limit: int | None
) -> Iterable[int] | None:
    """Rank only the best-scoring contents. Return None if others could be within `limit`."""
    if not limit:
        return None
    parameters = parameters | {"shortlist_count": limit * _SHORTLIST_FACTOR}
    query = f"SELECT coalesce(max({_PRIORITY}), 0) FROM ({_CUTOFFS})"
    (min_priority,) = db.conn.execute(query, parameters).fetchone()
    query = _build_order_query(
        _build_content_ranking(_SHORTLISTED_IDS), f"{condition} AND priority >= :min_priority"
    )
    rows = db.conn.execute(query, parameters | {"min_priority": min_priority}).fetchall()
    has_all_flags = which.verdict == Verdict.FLAGGED and min_priority < 1
    return [row[0] for row in rows] if len(rows) == limit or has_all_flags else None


def _build_order_query(ranking: str, condition: str) -> str:
    # Path lookups are slow, so they are done only for files that can rank within the limit.
    return f"""{ranking}, selected AS (
            SELECT id, coalesce(priority, -1) AS rank, verdict FROM ranked WHERE {condition})
        SELECT id FROM selected CROSS JOIN files USING (id)
        WHERE :limit < 0 OR rank >= coalesce(
            (SELECT rank FROM selected ORDER BY rank DESC LIMIT 1 OFFSET :limit), -1)
        ORDER BY rank DESC, verdict IS NULL, {_IS_PLAIN_FILE}, path, id LIMIT :limit"""


def _build_content_ranking(content_ids: str) -> str:
    """Return `_RANKED` for the contents that the query `content_ids` selects, and for alerts."""
    scope = f"content_id IN ({content_ids}) AND content_id IS NOT NULL"
    return _RANKED_TEMPLATE.format(scope=scope, index=_BY_CONTENT, file_scope=scope)


def build_file_ranking(file_ids: str) -> str:
    """Return `_RANKED` for the files that the query `file_ids` selects, and for alerts."""
    file_scope = f"id IN ({file_ids})"
    scope = f"content_id IN (SELECT content_id FROM files WHERE {file_scope})"
    return _RANKED_TEMPLATE.format(scope=scope, index="NOT INDEXED", file_scope=file_scope)


def _build_filtered_ranking(which: Filter) -> str:
    """Return `_RANKED`, without reading the scores of the files that `which` excludes."""
    if which.conflicts_only:
        return _build_content_ranking(_CONFLICTING_IDS)
    if which.outcome in (Outcome.CONFIRMED, Outcome.REJECTED):
        return _build_content_ranking("SELECT content_id FROM decisions")
    if not (which.label or which.statuses or which.kinds):
        return _RANKED
    file_scope = _build_condition(Filter(statuses=which.statuses, kinds=which.kinds), "files")
    scope = f"""content_id IN ({_ALERT_IDS} UNION ALL SELECT content_id FROM files
        WHERE {MAY_BE_VIDEO} AND {IN_EXHIBIT} AND {file_scope})"""
    return _RANKED_TEMPLATE.format(scope=scope, index=_BY_STATUS, file_scope=file_scope)


def read_ranks(
    db: Database, models: Sequence[CaseModel], concept: str | None
) -> list[tuple[int, float, str, bool]]:
    """Return (file id, priority, verdict or "", whether a model's full result is missing)."""
    query = f"""{_RANKED} SELECT id, coalesce(priority, -1), coalesce(verdict, ''),
                coalesce(complete_count, 0) < model_count FROM ranked"""
    return db.conn.execute(query, build_parameters(db, models, Filter(concept))).fetchall()


def iter_unscored_ids(
    db: Database, models: Sequence[CaseModel], concept: str, label: str | None
) -> Iterator[int]:
    """Yield the complete files that are inconclusive because a model of `concept` has no score."""
    query = f"""{_RANKED} SELECT id FROM ranked CROSS JOIN files USING (id)
        WHERE ranked.status = 'complete' AND verdict = 'inconclusive'
        AND complete_count IS NOT model_count ORDER BY priority DESC, path, id"""
    parameters = build_parameters(db, models, Filter(concept, label=label))
    return (row[0] for row in db.conn.execute(query, parameters))


def has_alert_matches(db: Database) -> bool:
    return bool(list_alert_concepts(db))


def list_alert_concepts(db: Database) -> list[str]:
    """Return the alert concepts under which any content is reported."""
    return [c for c in ALERT_CONCEPTS if db.conn.execute(_ALERT_IDS, {"concept": c}).fetchone()]


def resolve_exhibit_id(db: Database, label: str | None) -> int | None:
    return None if label is None else require_exhibit(read_exhibits(db), label).id


def build_parameters(db: Database, models: Sequence[CaseModel], which: Filter) -> dict[str, object]:
    active = [m for m in models if not m.superseded and which.concept in (None, m.info.concept)]
    return {
        "exhibit": resolve_exhibit_id(db, which.label),
        "concept": which.concept,
        "threshold": which.threshold,
        "verdict": which.verdict,
        "min_score": which.min_score,
        "model_count": len(active),
        "picture_model_count": sum(model.info.scores_pictures for model in active),
        "alerts": which.concept in (None, *ALERT_CONCEPTS),
    }


def _build_condition(which: Filter, table: str) -> str:
    values_by_column: dict[str, Sequence[StrEnum]] = {
        "status": [Status(status) for status in which.statuses],
        "kind": [FileKind(kind) for kind in which.kinds],
    }
    terms = [
        f"{table}.{column} IN ({', '.join(repr(value.value) for value in values)})"
        for column, values in values_by_column.items()
        if values
    ]
    if which.hashed_only or which.conflicts_only:
        terms.append(f"{table}.content_id IS NOT NULL")
    if which.conflicts_only:
        terms.append(f"content_id IN ({_CONFLICTING_IDS})")
    if which.outcome:
        terms.append(_CONDITION_BY_OUTCOME[which.outcome])
    return " AND ".join(terms) or "1"

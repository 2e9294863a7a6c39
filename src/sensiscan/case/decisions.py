"""Reads examiners' decisions, which are kept apart from the scores."""

import json
from collections import defaultdict
from collections.abc import Sequence

from sqlite_utils import Database

from sensiscan.case import audit
from sensiscan.case.decision_recorder import load_spans
from sensiscan.case.records import Decision, Outcome, Review, ReviewChange, SignedValue

_CHANGE_COLUMNS = "subject, concept, value, spans, examiner, time, account, source"
_OF_CONTENTS = "WHERE content_id IN (SELECT value FROM json_each(?))"


def read_reviews(
    db: Database, content_ids: Sequence[int], only_concept: str | None
) -> dict[int, Review]:
    """Return the current reviews by content id. A missing key gives an empty review."""
    reviews: dict[int, Review] = defaultdict(Review)
    execute = db.conn.execute
    query = f"SELECT content_id, max(audit_id) FROM decisions {_OF_CONTENTS} GROUP BY content_id"
    for content_id, version in execute(query, (json.dumps(content_ids),)):
        reviews[content_id].version = version
    if not reviews:
        return reviews
    decided_ids = (json.dumps(list(reviews)),)
    for content_id, *row in execute(
        f"""SELECT content_id, {_CHANGE_COLUMNS}, 'conflicting' FROM conflicting_decisions
            {_OF_CONTENTS}""",
        decided_ids,
    ):
        change = ReviewChange(*row)._replace(spans=list(load_spans(row[3])))
        if only_concept is None or change.concept in (only_concept, ""):
            reviews[content_id].conflicts = (*reviews[content_id].conflicts, change)
    for content_id, subject, concept, value, spans, examiner, time, *_ in execute(
        f"SELECT content_id, {_CHANGE_COLUMNS} FROM current_decisions {_OF_CONTENTS}", decided_ids
    ):
        review = reviews[content_id]
        if subject == "category":
            review.category = SignedValue(value, examiner, time)
        elif subject == "note":
            review.note = SignedValue(value, examiner, time)
        elif only_concept in (None, concept):
            review.decisions[concept] = Decision(
                Outcome(value), list(load_spans(spans)), examiner, time
            )
    return reviews


def read_review_history(db: Database, content_id: int | None) -> list[ReviewChange]:
    states = " ".join(
        f"WHEN audit_id IN (SELECT audit_id FROM {state}_decisions WHERE content_id = ?1) "
        f"THEN '{state}'"
        for state in ("current", "conflicting", "standing")
    )
    rows = db.conn.execute(
        f"""SELECT {_CHANGE_COLUMNS}, CASE {states} ELSE 'replaced' END FROM decisions
            WHERE content_id = ?1 ORDER BY audit_id""",
        [content_id],
    )
    return [ReviewChange(*row)._replace(spans=list(load_spans(row[3]))) for row in rows]


def find_stale_rejections(db: Database, exhibit_id: int | None) -> list[tuple[str, str]]:
    """Return (concept, path) of rejections that predate the scan that set the current flag."""
    return db.conn.execute(
        """WITH starts AS (
               SELECT min(id) AS id, json_extract(details, '$.run') AS run FROM audit
               WHERE action = ? GROUP BY run)
           SELECT decision.concept, min(path) FROM current_decisions AS decision
           CROSS JOIN results USING (content_id) CROSS JOIN models ON models.id = model_id
           CROSS JOIN starts ON run = results.run_id CROSS JOIN files USING (content_id)
           WHERE subject = 'outcome' AND value = 'rejected' AND models.concept = decision.concept
               AND score >= threshold AND starts.id > audit_id AND replaced_run_id IS NULL
               AND (?2 IS NULL OR exhibit_id = ?2)
           GROUP BY audit_id""",
        (audit.SCAN_STARTED, exhibit_id),
    ).fetchall()

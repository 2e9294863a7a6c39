import math

import pytest

from sensiscan import Status, open_case
from sensiscan.case.decision_recorder import DecisionRecorder
from sensiscan.case.records import Outcome
from sensiscan.review.safe_playback import plan_safe_playback
from tests.review.sample_case import NUDITY, VIOLENCE
from tests.support.cases import write_case
from tests.support.review import add_scored_video
from tests.support.scanning import compute_sha256

ZERO_SCORES = [0.0] * 20


def make_scores(second, score):
    return [*ZERO_SCORES[:second], score, *ZERO_SCORES[second + 1 :]]


def plan_for_scores(directory, scores, status=Status.COMPLETE, alert=False, decision=None):
    def populate_case(writer):
        content_id = add_scored_video(writer, "a", b"a", scores, status)
        if alert:
            writer.add_match(content_id, "alert", "list", None)

    path = write_case(directory / "c.db", [VIOLENCE, NUDITY], populate_case)
    if decision:
        DecisionRecorder(path, "Name").record_outcome(compute_sha256(b"a"), "violence", *decision)
    with open_case(path) as case:
        return plan_safe_playback(case, next(case.files()))


@pytest.mark.parametrize(
    ("violence", "nudity", "decision", "expected_spans"),
    [
        (ZERO_SCORES, ZERO_SCORES, None, [(0, 20)]),
        (make_scores(5, 1), make_scores(12, 1), None, [(0, 3), (8, 10), (15, 20)]),
        (make_scores(1, 1), make_scores(6, 1), None, [(9, 20)]),
        (ZERO_SCORES, make_scores(10, math.nan), None, [(0, 8), (13, 20)]),
        (ZERO_SCORES, ZERO_SCORES[:10], None, [(0, 8)]),
        (make_scores(5, 1), ZERO_SCORES, [Outcome.REJECTED], [(0, 3), (8, 20)]),
        (ZERO_SCORES, ZERO_SCORES, [Outcome.CONFIRMED, [(4.5, 6)]], [(0, 2.5), (8, 20)]),
    ],
)
def test_segments_marked_spans_and_unscored_seconds_are_blurred(
    tmp_path, violence, nudity, decision, expected_spans
):
    assert (
        plan_for_scores(
            tmp_path, {VIOLENCE: violence, NUDITY: nudity}, decision=decision
        ).clear_spans
        == expected_spans
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"status": Status.TRIAGED}, "not fully examined"),
        ({"status": Status.PARTIAL}, "not fully examined"),
        ({"scores": {}, "status": Status.KNOWN}, "not fully examined"),
        ({"scores": {VIOLENCE: make_scores(5, 1)}}, "nudity has not fully examined"),
        ({"alert": True}, "alert list"),
        ({"decision": [Outcome.CONFIRMED]}, "whole video"),
    ],
)
def test_safe_playback_is_disabled_for_uncertain_files(tmp_path, overrides, message):
    plan = plan_for_scores(
        tmp_path, **{"scores": {VIOLENCE: ZERO_SCORES, NUDITY: ZERO_SCORES}} | overrides
    )
    assert plan.clear_spans == []
    assert message in plan.disabled_reason

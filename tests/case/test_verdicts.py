from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from sensiscan import Filter, Status, Verdict, open_case
from sensiscan.case.queries import iter_unscored_ids
from tests.support.cases import add_file, add_video, make_model_info, write_case

STRICT = make_model_info("strict", "violence", 0.75)
SENSITIVE = make_model_info("sensitive", "violence", 0.25)
NUDITY = make_model_info("nudity")
TWO_THRESHOLDS = replace(STRICT, lower_threshold=0.1)
MODELS = [TWO_THRESHOLDS, SENSITIVE, NUDITY]


def read_violence_findings(path, **which):
    with open_case(path) as case:
        return {file.path: file.concepts["violence"] for file in case.files(Filter(**which))}


def test_any_flag_gives_flagged_and_a_missing_score_gives_inconclusive(tmp_path):
    def populate(writer):
        add_video(writer, "both", {STRICT: [1, 1, 0, 0, 0], SENSITIVE: [0, 0.5, 0.5, 0, 0.5]})
        add_video(writer, "one", {STRICT: [0.5], SENSITIVE: [0.5]})
        add_video(writer, "neither", {STRICT: [0.5], SENSITIVE: [0]})
        add_video(writer, "unanalysed", {STRICT: [0]})
        add_video(writer, "unscored", {STRICT: [0], SENSITIVE: []})
        add_video(writer, "partial", {STRICT: [0], SENSITIVE: [0]}, Status.PARTIAL)

    findings = read_violence_findings(
        write_case(tmp_path / "c.db", [STRICT, SENSITIVE, NUDITY], populate)
    )
    assert {path: finding.verdict for path, finding in findings.items()} == {
        **dict.fromkeys(["both", "one"], "flagged"),
        "neither": "not_flagged",
        **dict.fromkeys(["unanalysed", "unscored", "partial"], "inconclusive"),
    }
    assert [(s.start, s.end, s.score) for s in findings["both"].segments] == [
        (0, 3, 1),
        (4, 5, 0.5),
    ]


def test_threshold_override_needs_no_rescan(tmp_path):
    path = write_case(tmp_path / "c.db", [STRICT], lambda w: add_video(w, "a", {STRICT: [0, 0.5]}))
    assert read_violence_findings(path)["a"].verdict == "not_flagged"
    assert (
        read_violence_findings(path, threshold=0.5, verdict=Verdict.FLAGGED)["a"].segments[0].start
        == 1
    )


def test_retrained_model_supersedes_the_old_one_but_keeps_its_flags(tmp_path):
    def populate(writer):
        add_video(writer, "flagged", {STRICT: [1]})
        add_video(writer, "unflagged", {STRICT: [0]})

    retrained = make_model_info("strict", "violence", version=1)
    path = write_case(tmp_path / "c.db", [STRICT], populate)
    write_case(path, [retrained], lambda writer: add_video(writer, "new", {retrained: [0]}))
    assert {path: finding.verdict for path, finding in read_violence_findings(path).items()} == {
        "flagged": "flagged",
        "unflagged": "inconclusive",
        "new": "not_flagged",
    }


def test_borderline_score_is_inconclusive_and_ranks_below_the_flags(tmp_path):
    def populate(writer):
        add_video(writer, "almost nudity", {STRICT: [0.05], NUDITY: [0.49]})
        add_video(writer, "borderline", {STRICT: [0.125], NUDITY: [0]})
        add_video(writer, "flagged", {STRICT: [0.75], NUDITY: [0]})
        add_video(writer, "unscored", {NUDITY: [0]})

    with open_case(write_case(tmp_path / "c.db", [TWO_THRESHOLDS, NUDITY], populate)) as case:
        assert [(f.path, f.verdict, tuple(f.reason_codes)) for f in case.files()] == [
            ("flagged", "flagged", ()),
            ("borderline", "inconclusive", ("borderline_score",)),
            ("almost nudity", "not_flagged", ()),
            ("unscored", "inconclusive", ()),
        ]
        unscored = case.read_records(iter_unscored_ids(case.db, case.models, "violence", None))
        assert [file.path for file in unscored] == ["unscored"]


scores = st.lists(st.sampled_from([0, 0.1, 0.25, 0.5, 0.75, 1]), max_size=2)
videos = st.tuples(
    st.dictionaries(st.sampled_from(MODELS), scores),
    st.sampled_from([Status.COMPLETE, Status.COMPLETE, Status.TRIAGED, Status.PARTIAL]),
    st.sampled_from([False, False, False, True]),
)


@given(
    st.lists(videos, min_size=4, max_size=12),
    st.sampled_from([None, "violence", "nudity", "hash_alert"]),
    st.sampled_from([None, 0, 0.5, 1]),
)
def test_sql_ranking_agrees_with_each_file_verdict(generated_videos, concept, threshold):
    def populate(writer):
        add_file(writer, "text")
        writer.set_hashes(add_file(writer, "hashed text"), ("a", "b", "c"), None)
        for number, (seconds, status, alert) in enumerate(generated_videos):
            content_id = add_video(writer, str(number), seconds, status)
            if alert:
                writer.add_match(content_id, "alert", "list", None)

    with (
        TemporaryDirectory() as directory,
        open_case(write_case(Path(directory, "c.db"), MODELS, populate)) as case,
    ):
        files = list(case.files(Filter(concept, threshold=threshold)))
        for limit, verdict, statuses in product((1, 3, None), (None, *Verdict), ((), ["partial"])):
            with patch("sensiscan.case.queries._SHORTLIST_FACTOR", 1):
                selected = case.files(
                    Filter(concept, verdict, statuses, threshold=threshold), limit
                )
                assert [f.id for f in selected] == [
                    f.id
                    for f in files
                    if verdict in (None, f.verdict) and (not statuses or f.status in statuses)
                ][:limit]
        hashed = case.files(Filter(concept, threshold=threshold, hashed_only=True))
        assert [f.id for f in hashed] == [f.id for f in files if f.sha256]
        by_exhibit = Counter(f.verdict for f in case.files() if f.verdict) + Counter(
            files=len(files)
        )
        assert list(case.count_by_exhibit().values()) == [by_exhibit]
        for name, counts in case.summary().verdicts.items():
            assert Counter(counts) == Counter(
                f.concepts[name].verdict for f in case.files() if name in f.concepts
            )
    assert len({file.id for file in files}) == len(files) == len(generated_videos) + 2
    flags = [file.verdict == "flagged" for file in files]
    assert flags == sorted(flags, reverse=True)

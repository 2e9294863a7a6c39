"""Says which files of a case were not matched against its alert lists."""

from collections.abc import Iterator

from sensiscan.case.reader import Case
from sensiscan.case.records import format_exhibit_name
from sensiscan.evidence.container_types import RemainderOrigin
from sensiscan.formatting import pluralize

_MAX_EXAMPLE_COUNT = 5
_IS_REMAINDER = " OR ".join(f"path LIKE '%/{origin}'" for origin in RemainderOrigin)
# Lists name neither free space nor disk images (opened containers over 4 GiB), but their files.
_FROM_UNHASHED_FILES = f"""FROM files INDEXED BY files_by_status
    WHERE content_id IS NULL AND replaced_run_id IS NULL AND kind NOT IN ('special', 'folder')
    AND size IS NOT 0
    AND NOT (kind = 'container' AND container_id IS NOT NULL AND ({_IS_REMAINDER}))
    AND NOT (kind = 'container' AND status = 'not_video' AND size > {4 << 30})"""
_COUNT_UNFINGERPRINTED = """SELECT count(*) FROM files
    WHERE kind IN ('video', 'picture') AND status != 'known' AND replaced_run_id IS NULL
    AND NOT EXISTS (SELECT 1 FROM fingerprints WHERE content_id = files.content_id)"""


def iter_alert_coverage_warnings(case: Case) -> Iterator[str]:
    # A scan matches its lists against every stored hash, so the last scan covers all hashed files.
    names_by_run = [{item["name"] for item in run.settings["alert"]} for run in case.runs()]
    if not (names := {name for names in names_by_run for name in names}):
        return
    for name in sorted(names - names_by_run[-1]):
        yield f"The last scan was not given the alert list {name}; new files were not checked."
    execute = case.db.conn.execute
    has_perceptual_list = any("perceptual" in item for item in case.runs()[-1].settings["alert"])
    if has_perceptual_list and (file_count := execute(_COUNT_UNFINGERPRINTED).fetchone()[0]):
        yield (
            "Not matched against the PDQ and vPDQ lists, for lack of a fingerprint: "
            f"{pluralize(file_count, 'video or picture file')} that no scan has decoded for one."
        )
    query = f"SELECT exhibit_id, label, count(*) {_FROM_UNHASHED_FILES} GROUP BY exhibit_id"
    for exhibit_id, label, file_count in execute(query).fetchall():
        query = f"SELECT path {_FROM_UNHASHED_FILES} AND exhibit_id IS ? LIMIT {_MAX_EXAMPLE_COUNT}"
        paths = ", ".join(path for (path,) in execute(query, (exhibit_id,)))
        if file_count > _MAX_EXAMPLE_COUNT:
            paths += ", ...; a CSV export shows all, as the rows without a hash"
        exhibit = format_exhibit_name(exhibit_id, label)
        yield (
            f"Not matched against {', '.join(sorted(names))}, for lack of a hash: "
            f"{pluralize(file_count, 'file')} of exhibit {exhibit} ({paths}). "
            "Scan that evidence again with the list."
        )

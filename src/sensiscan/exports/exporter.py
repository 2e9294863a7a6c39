"""Writes an export and records it in the audit log."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from sensiscan.case import audit
from sensiscan.case.connection import log_if_writable
from sensiscan.case.reader import ALL_FILES, open_case
from sensiscan.case.records import Filter
from sensiscan.case.warnings import iter_warnings
from sensiscan.errors import CaseError, UsageError
from sensiscan.exports.copies import MANIFEST_NAME
from sensiscan.exports.options import DEFAULT_ENTRY_LIMIT, ExportOptions, ExportResult, ImageMode
from sensiscan.exports.originals import OriginalResolver, compute_sha256
from sensiscan.exports.output_path import check_output_path, check_replaceable, write_output
from sensiscan.exports.registry import EXPORT_FORMATS, resolve_format_name
from sensiscan.exports.selection import FileSelection
from sensiscan.formatting import escape_invalid_utf8
from sensiscan.passwords import PasswordFile, use_password_file
from sensiscan.paths import AnyPath, list_paths
from sensiscan.user_text import decode_text
from sensiscan.workers.limits import DEFAULT_LIMITS, Limits

_MAX_CONCLUSIONS_BYTES = 1 << 20


def export(
    case: str | os.PathLike[str],
    output: str | os.PathLike[str],
    format: str | None = None,
    which: Filter = ALL_FILES,
    *,
    files: AnyPath | Iterable[AnyPath] = (),
    images: str = ImageMode.BLURRED,
    limit: int = DEFAULT_ENTRY_LIMIT,
    separator: str = ",",
    moved: Mapping[str, str] | str | None = None,
    examiner: str | None = None,
    lab: str | None = None,
    conclusions: AnyPath | None = None,
    overwrite: bool = False,
    password_file: PasswordFile = None,
    limits: Limits = DEFAULT_LIMITS,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> ExportResult:
    """Export the case. `format` defaults to that of the suffix; `moved` is as for `verify`.

    An HTML report is headed by the name `lab`, and quotes the text file `conclusions`.
    """
    case_path, output = Path(case), Path(output)
    name = resolve_format_name(output, format)
    if images not in list(ImageMode):
        raise UsageError(f"images must be one of {', '.join(ImageMode)}, not {images}")
    if separator not in (",", ";"):
        raise UsageError(f"the separator must be a comma or a semicolon, not {separator}")
    if (lab or conclusions) and name != "html":
        raise UsageError(f"--lab and --conclusions apply to the html format, not to {name}")
    author = escape_invalid_utf8((examiner or "").strip() or audit.get_account_name())
    options = ExportOptions(
        ImageMode(images),
        limit,
        separator,
        moved,
        author,
        limits,
        on_progress,
        escape_invalid_utf8(lab or "").strip(),
        _read_conclusions(Path(conclusions)) if conclusions else "",
    )
    with use_password_file(password_file), ExitStack() as case_context:
        snapshot = case_context.enter_context(open_case(case_path))
        evidence_roots = {root.location for root in snapshot.evidence()}
        evidence_roots.update(OriginalResolver(snapshot, moved, which.label).root_paths)
        check_output_path(
            case_path, evidence_roots, output, is_directory=EXPORT_FORMATS[name].is_directory
        )
        if not overwrite:
            check_replaceable(snapshot, output)
        selection = FileSelection(snapshot, which, [os.fspath(name) for name in list_paths(files)])
        details = {
            "format": name,
            "output": os.path.realpath(output),
            "filters": selection.describe_conditions(),
            "as_of": audit.get_last_hash(snapshot.db),
            **({"images": images} if name == "html" else {}),
        }
        case_warnings = list(iter_warnings(snapshot, snapshot.summary(which.label)))
        write_export = EXPORT_FORMATS[name].prepare(selection, options)
        if EXPORT_FORMATS[name].reads_evidence:
            case_context.close()
        with write_output(output) as path:
            result = write_export(path)
            with (path / MANIFEST_NAME if path.is_dir() else path).open("rb") as stream:
                result.sha256 = compute_sha256(stream)
                size = stream.tell()
    result.warnings[:0] = case_warnings
    outcome = {"count": result.count, "size": size, "sha256": result.sha256}
    entry = log_if_writable(case_path, author, audit.EXPORTED, details | outcome)
    if isinstance(entry, CaseError):
        result.warnings.append(f"This export is not in the audit log: {entry}.")
    return result


def _read_conclusions(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            content = stream.read(_MAX_CONCLUSIONS_BYTES + 1)
    except OSError as error:
        raise UsageError(f"the conclusions {path} cannot be read: {error.strerror}") from error
    if len(content) > _MAX_CONCLUSIONS_BYTES:
        raise UsageError(f"the conclusions {path} are larger than the limit of 1 MiB")
    text = decode_text(content).text.strip()
    if not text or "\0" in text or text.startswith(("%PDF-", "{\\rtf")):
        raise UsageError(f"the conclusions {path} are empty or not plain text; save them as .txt")
    return text

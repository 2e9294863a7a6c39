"""Rewrites paths and stored messages for a reader who has no access to the workstation."""

import re
from collections import Counter

from sensiscan.case.reader import Case
from sensiscan.case.records import EvidenceRoot, FileRecord
from sensiscan.formatting import escape_invalid_utf8

_IMPERATIVES = "activate|convert|decrypt|give|mount|review|run|scan|unpack"
_ADVICE_START = (
    rf"(?:{_IMPERATIVES}) (?:it|its|that|the)\b|a scan without |a CSV export |`sensiscan "
    r"|if it is a mount point|in sensiscan's source directory|on Debian"
)
_ADVICE = re.compile(
    rf"""[.:;]\ (?:{_ADVICE_START.replace(" ", "[ ]")})
         (?:"[^"]*"|\([^()]*\)|[^;.()])*""",
    re.IGNORECASE | re.VERBOSE,
)
"""A clause that tells the operator what to do, with the punctuation before it."""
_OPTION_PHRASES = {"in --password-file": "that was supplied", "in TMPDIR": "on the workstation"}


class EvidenceText:
    """Makes paths relative to their exhibit, and removes advice to the operator."""

    def __init__(self, case: Case) -> None:
        self._prefixes: dict[int, dict[str, str]] = {}
        """By exhibit id, the replacement of each root's path."""
        self._replacements: dict[str, tuple[str, str]] = {}
        """By path or location, its replacement and the exhibit's name."""
        for exhibit in case.list_exhibits():
            prefixes = self._prefixes[exhibit.id] = {}
            name_counts: Counter[str] = Counter()
            for root in exhibit.roots:
                path = _normalize_root(root.path)
                name = path.rpartition("/")[2]
                name_counts[name] += 1
                if len(exhibit.roots) == 1 and not case.has_path(exhibit.id, path):
                    name = ""
                elif name_counts[name] > 1:
                    name += f" ({name_counts[name]})"
                prefixes[path] = name
                for host_path in filter(None, (path, _normalize_root(root.location))):
                    self._replacements[host_path] = name, exhibit.name
        paths = "|".join(map(re.escape, sorted(self._replacements, key=len, reverse=True)))
        self._root_pattern = re.compile(rf"(?<![^\s(])({paths or '(?!)'})(/|(?=[\s,;:).]|$))")

    def format_path(self, file: FileRecord) -> str:
        for prefix, name in self._prefixes.get(file.exhibit_id, {}).items():
            if file.path == prefix or file.path.startswith(f"{prefix}/"):
                return (name + file.path.removeprefix(prefix)).lstrip("/")
        return file.path

    def format_root(self, root: EvidenceRoot) -> str:
        """Return "" for a directory that is the whole exhibit."""
        return self._prefixes[root.exhibit_id][_normalize_root(root.path)]

    def format_message(self, message: str | None) -> str:
        message = self._root_pattern.sub(self._replace_root, _ADVICE.sub("", message or ""))
        for phrase, replacement in _OPTION_PHRASES.items():
            message = message.replace(phrase, replacement)
        return message

    def _replace_root(self, match: re.Match[str]) -> str:
        name, exhibit_name = self._replacements[match[1]]
        if name:
            return name + match[2]
        return "" if match[2] else f"exhibit {exhibit_name}"


def _normalize_root(path: str) -> str:
    return escape_invalid_utf8(path).rstrip("/")

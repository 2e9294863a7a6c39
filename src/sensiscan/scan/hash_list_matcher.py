"""Matches contents against the hash lists of one scan."""

import hashlib
import os
from collections.abc import Iterator

from sensiscan.case.writer import CaseWriter, StoredFile
from sensiscan.hashlists import HashList, ListRole, load_hash_list, parse_category_maps
from sensiscan.scan.request import ScanRequest

# Lists often hold the hash of the empty file, which identifies nothing.
_EMPTY_FILE_SHA256 = hashlib.sha256().hexdigest()


class HashListMatcher:
    def __init__(self, request: ScanRequest) -> None:
        sources = [
            *((os.fspath(path), ListRole.KNOWN) for path in request.known_lists),
            *((os.fspath(path), ListRole.ALERT) for path in request.alert_lists),
            *((os.fspath(path), None) for path in request.hash_sets),
        ]
        maps = parse_category_maps(request.category_maps, [path for path, _ in sources])
        self._lists = [load_hash_list(path, role, maps[path]) for path, role in sources]
        self._category_maps = maps
        self._lists_by_role = {
            role: [each for each in self._lists if role in each.roles.values()] for role in ListRole
        }
        self.perceptual_lists = [each for each in self._lists if each.perceptual_entries]
        self.has_known_list = bool(self._lists_by_role[ListRole.KNOWN])
        self.has_alert_list = bool(self._lists_by_role[ListRole.ALERT])

    def describe_lists(self) -> dict[str, object]:
        """Return what the run's settings record of the lists. A mixed set has several roles."""
        return {
            role.value: list(map(self._describe_list, lists))
            for role, lists in self._lists_by_role.items()
        }

    def iter_notices(self) -> Iterator[str]:
        for each in self._lists_by_role[ListRole.IGNORE]:
            ignored = (label for label, role in each.roles.items() if role is ListRole.IGNORE)
            names = sorted({status or category or "none" for category, status in ignored})
            yield (
                f"in {each.name}, these categories neither flag nor skip a file: "
                f"{', '.join(names)}. --categories sets what each means."
            )

    def is_known(self, writer: CaseWriter, file: StoredFile) -> bool:
        """Record the matches with the known lists, and return whether `file` needs no analysis."""
        assert file.content_id
        is_listed = self.record_matches(writer, file.content_id, "known")
        return is_listed and not file.caveat and not writer.has_alert_match(file.content_id)

    def record_matches(self, writer: CaseWriter, content_id: int, role: str) -> bool:
        """Record the content's matches of `role`, and return whether it has any."""
        roles = [ListRole(role), ListRole.IGNORE] if role == ListRole.ALERT else [ListRole(role)]
        lists = {id(each): each for key in roles for each in self._lists_by_role[key]}.values()
        if not lists or (hashes := writer.get_hashes(content_id))[2] == _EMPTY_FILE_SHA256:
            return False
        hits = [(e.name, hit) for e in lists if (hit := e.match(*hashes)) and hit.role in roles]
        for name, hit in hits:
            writer.add_match(content_id, hit.role, name, hit.category)
        return any(hit.role == role for _, hit in hits)

    def _describe_list(self, each: HashList) -> dict[str, object]:
        return {
            "name": each.name,
            "path": each.path,
            "entries": each.entry_count,
            "sha256": each.sha256,
            "categories": self._category_maps[each.path],
            **({"perceptual": len(each.perceptual_entries)} if each.perceptual_entries else {}),
        }

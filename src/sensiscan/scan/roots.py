"""The evidence paths of a scan."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sensiscan.errors import SensiscanError, UsageError
from sensiscan.evidence.host_files import is_inside_directory, open_descriptor
from sensiscan.evidence.mounts import contains_path
from sensiscan.evidence.walk import resolve_host_path


class ScanRoot(NamedTuple):
    path: str
    device: int

    def require_present(self) -> None:
        """An unplugged drive must stop the scan, not mark every remaining file as unreadable."""
        try:
            if os.lstat(self.path).st_dev == self.device:
                os.close(open_descriptor(self.path))
                return
        except PermissionError:
            return
        except OSError:
            pass
        raise SensiscanError(
            f"{self.path} can no longer be read; was its drive unplugged? "
            "Connect it and run the same command to resume"
        )


def resolve_roots(paths: Iterable[str | os.PathLike[str]], case: Path) -> list[ScanRoot]:
    """Resolve the symbolic links in `paths`, and drop each path that is inside another."""
    roots = []
    for path in paths:
        real_path = resolve_host_path(path)
        roots.append(ScanRoot(real_path, os.lstat(real_path).st_dev))
        if is_inside_directory(str(case), roots[-1].path):
            raise UsageError(
                f"the case {case} would be inside the evidence {os.fspath(path)}, "
                "which is never written to: choose another path with --case"
            )
    if not roots:
        raise UsageError("name at least one directory, file, disk image or archive to scan")
    # Sorted by components, a directory comes just before everything in it.
    outermost: list[ScanRoot] = []
    for root in sorted(roots, key=lambda root: root.path.rstrip("/").split("/")):
        if not (outermost and contains_path(outermost[-1].path, root.path)):
            outermost.append(root)
    return outermost

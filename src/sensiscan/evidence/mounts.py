"""Maps scanned paths to the paths where the evidence is mounted now."""

from collections.abc import Mapping


def contains_path(root: str, path: str) -> bool:
    """Return whether `path` is `root` or below it, comparing only the strings."""
    return f"{path}/".startswith(root.rstrip("/") + "/")


def relocate_path(path: str, moves: Mapping[str, str]) -> str:
    """Replace the longest key of `moves` that contains `path` with its value."""
    old_root = max((root for root in moves if contains_path(root, path)), key=len, default=None)
    if old_root is None:
        return path
    new_root, relative_path = moves[old_root], path[len(old_root) :].lstrip("/")
    return f"{new_root.rstrip('/')}/{relative_path}" if relative_path else new_root

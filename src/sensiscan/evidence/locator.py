"""The address of a file in the evidence, and the one function that opens it."""

from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from sensiscan.evidence.host_files import open_host_file


class Locator(NamedTuple):
    """A host file's path, and one key for each nested container that leads to a member."""

    host: str
    members: tuple[str, ...] = ()


def open_locator(locator: Locator, heartbeat: Callable[[], None] = lambda: None) -> BinaryIO:
    """Open a host file, or a member as a `MemberStream`. Raise OSError or `ContainerError`."""
    if not locator.members:
        return open_host_file(locator.host)
    # Imported late: commands that only read a case need `Locator` but no container reader.
    from sensiscan.evidence.containers import open_member

    return open_member(locator.host, locator.members, heartbeat)

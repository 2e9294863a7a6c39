"""Reads inside containers (archives, disk images, file systems) without mounting or unpacking.

This package is independent of any format; `sensiscan.evidence.registry` lists the formats.
"""

from sensiscan.evidence.container_types import ContainerError, ContainerMember, ContainerProblem
from sensiscan.evidence.containers.detection import (
    explain_suspected_container,
    find_first_segment,
    find_later_segments,
    is_container,
)
from sensiscan.evidence.containers.listing import list_members
from sensiscan.evidence.containers.opening import open_member, open_source
from sensiscan.evidence.containers.sources import EMPTY_SOURCE
from sensiscan.evidence.containers.streams import MemberStream

__all__ = [
    "EMPTY_SOURCE",
    "ContainerError",
    "ContainerMember",
    "ContainerProblem",
    "MemberStream",
    "explain_suspected_container",
    "find_first_segment",
    "find_later_segments",
    "is_container",
    "list_members",
    "open_member",
    "open_source",
]

"""Changes in the membership of a cluster."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple


class NodeEventKind(StrEnum):
    """The values are stored as actions in the audit log."""

    JOINED = "worker joined"
    REFUSED = "worker refused"
    LEFT = "worker left"


class NodeEvent(NamedTuple):
    kind: NodeEventKind
    address: str
    details: Mapping[str, object]

    def __str__(self) -> str:
        if self.kind is NodeEventKind.JOINED:
            return f"worker {self.address} joined: {self.details.get('host')}"
        if self.kind is NodeEventKind.REFUSED:
            return f"worker {self.address} is refused: {self.details['cause']}"
        return f"worker {self.address} left; its tasks go to the other workers"

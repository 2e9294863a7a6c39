"""The validated options of a scan."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from sensiscan.errors import UsageError
from sensiscan.paths import AnyPath
from sensiscan.scan.hardware import Hardware
from sensiscan.scan.roots import ScanRoot
from sensiscan.workers.limits import Limits
from sensiscan.workers.transport import is_exposed_address

_SCHEDULER_ADDRESS = re.compile(r"((tcp|tls)://)?([\w.-]+|\[[0-9a-fA-F:]+\]):\d{1,5}")


class PassMode(Enum):
    """Which passes a scan runs over each video."""

    TRIAGE_THEN_FULL = auto()
    TRIAGE_ONLY = auto()
    FULL_ONLY = auto()


def select_pass_mode(*, triage: bool, one_pass: bool) -> PassMode:
    if triage and one_pass:
        raise UsageError("--triage runs only the triage pass and --one-pass skips it: pick one")
    if triage:
        return PassMode.TRIAGE_ONLY
    return PassMode.FULL_ONLY if one_pass else PassMode.TRIAGE_THEN_FULL


@dataclass(frozen=True, slots=True, kw_only=True)
class ScanRequest:
    roots: list[ScanRoot]
    case: Path
    models: Sequence[str | Path]
    search_texts: Sequence[str]
    mode: PassMode
    exact: bool
    carve: bool
    pictures: bool
    known_lists: Sequence[AnyPath]
    alert_lists: Sequence[AnyPath]
    hash_sets: Sequence[AnyPath]
    category_maps: Sequence[str]
    case_number: str | None
    examiner: str | None
    label: str | None
    time_zone: str | None
    """The zone of the evidence's local times."""
    same_exhibit: bool | None
    """Overrides the comparison of the paths with the case's exhibits."""
    limits: Limits
    hardware: Hardware
    cluster: str | None
    allow_unencrypted_cluster: bool

    def __post_init__(self) -> None:
        if self.exact and self.mode is PassMode.TRIAGE_ONLY:
            raise UsageError("--triage skips most frames and --exact skips none: pick one")
        if self.cluster is not None and not _SCHEDULER_ADDRESS.fullmatch(self.cluster):
            raise UsageError(
                f"--cluster takes an address such as tls://HOST:8786, not {self.cluster!r}"
            )
        if self.cluster and is_exposed_address(self.cluster) and not self.allow_unencrypted_cluster:
            raise UsageError(
                f"--cluster {self.cluster} has no TLS, so others on the network could read the "
                "evidence and run code here; use tls://, or give --allow-unencrypted-cluster"
            )

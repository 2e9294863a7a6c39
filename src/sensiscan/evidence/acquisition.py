"""Checks a forensic image against the hashes that were stored in it at acquisition."""

import hashlib
from collections.abc import Callable
from typing import Any, cast

from sensiscan.evidence.containers.detection import detect_format
from sensiscan.evidence.containers.sources import HostFileSet
from sensiscan.evidence.file_metadata import Acquisition
from sensiscan.evidence.locator import Locator, open_locator
from sensiscan.evidence.registry import EWF_FORMAT

_READ_BYTES = 1 << 20


def read_host_acquisition(host: str) -> Acquisition | None:
    """Return None if `host` is not an E01 image."""
    image = HostFileSet().open_input(host)
    if detect_format(image) is not EWF_FORMAT:
        return None
    acquisition: Acquisition = cast("Any", EWF_FORMAT.open(image)).read_acquisition()
    return acquisition._replace(members=("",))


def find_image_faults(
    host: str, acquisition: Acquisition, heartbeat: Callable[[], None]
) -> list[str]:
    """Read the whole disk, checking each chunk's checksum, and compare every stored hash."""
    digests = {name: hashlib.new(name, usedforsecurity=False) for name in acquisition.hashes}
    with open_locator(Locator(host, acquisition.members), heartbeat) as disk:
        while block := disk.read(_READ_BYTES):
            heartbeat()
            for digest in digests.values():
                digest.update(block)
    faults = [str(damage)] if (damage := getattr(disk, "damage", None)) else []
    for name, expected in acquisition.hashes.items():
        if (actual := digests[name].hexdigest()) != expected:
            faults.append(f"the disk's {name.upper()} is {actual}, but {expected} was acquired")
    return faults

"""Reads dynamic and differencing VHD disks, and VHDX disks, with libvhdi."""

from functools import partial
from typing import Any

import pyvhdi

from sensiscan.evidence.container_types import ContainerInput
from sensiscan.evidence.containers.disk_references import open_parent_disk
from sensiscan.evidence.disk_images.block_maps import list_vhd_ranges
from sensiscan.evidence.disk_images.libyal import LibyalSession, LibyalSource, VirtualDisk
from sensiscan.reasons import ReasonCode


def open_vhd(file: ContainerInput) -> VirtualDisk:
    session = LibyalSession("a VHD or VHDX disk", file.monitor)
    handle = _open_chain(session, file, 0)
    disk = LibyalSource(session, handle, handle.get_media_size())
    return VirtualDisk(disk, partial(list_vhd_ranges, file))


def _open_chain(session: LibyalSession, file: ContainerInput, depth: int) -> Any:
    handle = session.open_handle(pyvhdi.file(), file.source)
    with session.relay.translate_errors(session.open_reason):
        is_differencing = handle.get_disk_type() == pyvhdi.disk_types.DIFFERENTIAL
        parent_name = handle.get_parent_filename() or ""
    if is_differencing:
        parent = _open_chain(session, open_parent_disk(file, parent_name, depth), depth + 1)
        message = f"{parent_name} is not its parent disk: the identifier differs"
        with session.relay.translate_errors(ReasonCode.SEGMENT_MISSING.describe(message)):
            handle.set_parent(parent)
    return handle

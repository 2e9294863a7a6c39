"""Reads VMDK disks with libvmdk: single files, and descriptors with their extents."""

from functools import partial
from typing import Any

import pyvmdk

from sensiscan.evidence.container_types import ContainerInput
from sensiscan.evidence.containers.disk_references import open_parent_disk, open_referenced_file
from sensiscan.evidence.disk_images.block_maps import VMDK_SPARSE_MAGIC, list_vmdk_ranges
from sensiscan.evidence.disk_images.libyal import LibyalSession, LibyalSource, VirtualDisk
from sensiscan.reasons import ReasonCode


def open_vmdk(file: ContainerInput) -> VirtualDisk:
    session = LibyalSession("a VMDK disk or extent", file.monitor)
    handle = _open_chain(session, file, 0)
    disk = LibyalSource(session, handle, handle.get_media_size())
    return VirtualDisk(disk, partial(list_vmdk_ranges, file))


def _open_chain(session: LibyalSession, file: ContainerInput, depth: int) -> Any:
    handle = session.open_handle(pyvmdk.handle(), file.source)
    with session.relay.translate_errors(session.open_reason):
        extent_names = [extent.filename or "" for extent in handle.extent_descriptors]
        parent_name = handle.get_parent_filename()
    # An embedded descriptor names its own file, which may have been renamed since.
    is_sparse = file.source.read_at(0, len(VMDK_SPARSE_MAGIC)) == VMDK_SPARSE_MAGIC
    if len(extent_names) == 1 and is_sparse:
        extents = [file]
    else:
        extents = [open_referenced_file(file, name, "extent") for name in extent_names]
    with session.relay.translate_errors(session.open_reason):
        extent_files = [session.wrap_source(extent.source) for extent in extents]
        handle.open_extent_data_files_as_file_objects(extent_files)
    if parent_name:
        parent = _open_chain(session, open_parent_disk(file, parent_name, depth), depth + 1)
        message = f"{parent_name} is not its parent disk, or has changed: the identifier differs"
        with session.relay.translate_errors(ReasonCode.SEGMENT_MISSING.describe(message)):
            handle.set_parent(parent)
    return handle

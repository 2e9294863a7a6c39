"""Lists the members in the volumes of a RAR archive, with rarfile's header parsers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import rarfile

from sensiscan.evidence.container_types import (
    TRUNCATED_REASON,
    ByteRange,
    ContainerError,
    describe_corruption,
)
from sensiscan.evidence.containers.streams import SourceFile
from sensiscan.evidence.registry import describe_encryption
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.reasons import Reason, ReasonCode

MISSING_VOLUME_REASON = ReasonCode.SEGMENT_MISSING.describe("a volume of the RAR set is missing")
# Comments, quick-open indexes and recovery records. Other service blocks may hold NTFS streams.
_METADATA_BLOCK_NAMES = ("CMT", "QO", "RR", "ACL")


@dataclass(slots=True)
class RarMember:
    """Its offsets are in the concatenation of all volumes."""

    info: Any
    """rarfile's `RarInfo` of its last part, which has the checksum of the whole."""
    volume_header: ByteRange
    header_offset: int
    has_start: bool
    data_extents: list[ByteRange] = field(default_factory=list)

    @property
    def has_end(self) -> bool:
        return not self.info.flags & rarfile.RAR_FILE_SPLIT_AFTER


class _HeaderCollector:
    """Replaces the parsers' handling of comments, which runs unrar on a temporary file."""

    def process_entry(self, *_: object) -> None:
        pass

    def _parse_subblocks(self, _header: object, _data: bytes, position: int) -> int:
        return position


class _Rar3Parser(_HeaderCollector, rarfile.RAR3Parser):  # type: ignore[misc]
    pass


class _Rar5Parser(_HeaderCollector, rarfile.RAR5Parser):  # type: ignore[misc]
    pass


class RarIndex:
    def __init__(self, volumes: list[RandomAccessSource]) -> None:
        self.members: list[RarMember] = []
        self.consumed: list[ByteRange] = []
        self.service_extents: list[ByteRange] = []
        self._volume_header: ByteRange = (0, 0)
        self.failure: Reason | None = None
        self.is_rar5 = volumes[0].read_at(0, len(rarfile.RAR5_ID)) == rarfile.RAR5_ID
        self.is_solid = False
        base, needs_next_volume = 0, False
        for volume in volumes:
            try:
                for block in self._parse_volume(volume):
                    self._add_block(block, base)
                    if block.type == rarfile.RAR_BLOCK_ENDARC:
                        needs_next_volume = bool(block.flags & rarfile.RAR_ENDARC_NEXT_VOLUME)
            except ContainerError as error:
                self.failure = self.failure or error.reason
            base += volume.size
        if needs_next_volume or not all(member.has_end for member in self.members):
            self.failure = self.failure or MISSING_VOLUME_REASON

    def _parse_volume(self, volume: RandomAccessSource) -> Iterator[Any]:
        blocks: list[Any] = []
        parser = (_Rar5Parser if self.is_rar5 else _Rar3Parser)(
            *(SourceFile(volume), None, False, rarfile.DEFAULT_CHARSET, False, blocks.append),
            sfx_offset=0,
            part_only=True,
        )
        failure = None
        try:
            parser.parse()
        except ContainerError as error:
            failure = error.reason
        except Exception as error:  # rarfile passes on whatever corrupt data causes.
            if isinstance(error, OSError) and error.errno:
                raise
            failure = describe_corruption("a corrupt RAR header")
        if parser.has_header_encryption():
            raise ContainerError(describe_encryption("RAR, with its file names"))
        self.is_solid = self.is_solid or parser.is_solid()
        yield from blocks
        if failure or parser.strerror():
            raise ContainerError(failure or describe_corruption("a corrupt RAR header"))
        is_truncated = not blocks or blocks[-1].data_offset + blocks[-1].add_size > volume.size
        # The end block is optional before RAR 5.
        if is_truncated or (self.is_rar5 and blocks[-1].type != rarfile.RAR_BLOCK_ENDARC):
            raise ContainerError(TRUNCATED_REASON)

    def _add_block(self, block: Any, base: int) -> None:
        start, data_start = base + block.header_offset, base + block.data_offset
        end = data_start + block.add_size
        if block.type == rarfile.RAR_BLOCK_MAIN:
            self._volume_header = base, end
        if block.type == rarfile.RAR_BLOCK_SUB:
            self.service_extents.append((start, end))
        is_stream = block.type == rarfile.RAR_BLOCK_SUB and (
            block.filename not in _METADATA_BLOCK_NAMES
        )
        self.consumed.append((start, data_start if is_stream else end))
        if block.type != rarfile.RAR_BLOCK_FILE:
            return
        is_continuation = block.flags & rarfile.RAR_FILE_SPLIT_BEFORE
        previous = self.members[-1] if self.members else None
        if is_continuation and previous and previous.info.filename == block.filename:
            previous.info = block
        else:
            self.members.append(RarMember(block, self._volume_header, start, not is_continuation))
        self.members[-1].data_extents.append((data_start, end))

"""Signatures that identify archives, disk images and file systems by their content."""

import re
import struct
from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, Protocol, TypeVar

CONTAINER_HEADER_BYTES = 4096
SECTOR_BYTES = 512
EWF_MAGICS = (b"EVF\t\r\n\xff\0", b"EVF2\r\n\x81\0")
ZIP_END_MAGIC = b"PK\5\6"
# The end-of-central-directory record, plus the longest archive comment.
MAX_ZIP_TRAILER_BYTES = 22 + 0xFFFF

_BLANK_BOOT_AREA = bytes(2 * SECTOR_BYTES)
_MBR_PARTITIONS, _MBR_MAGIC = slice(446, 510), slice(510, 512)
_MBR_PARTITION = struct.Struct("<B3xB3xII")  # boot flag, type, first sector, sector count
_MBR_BOOT_FLAGS = (0, 0x80)
_TAR_CHECKSUM_DIGITS, _TAR_CHECKSUM_TERMINATOR = slice(148, 154), slice(154, 156)
_VOLUME_DESCRIPTORS_OFFSET, _VOLUME_DESCRIPTOR_BYTES = 0x8000, 2048
_MAX_VOLUME_DESCRIPTOR_COUNT = 16
_BTRFS_MAGIC_OFFSET = 0x10040
_DMG_TRAILER_BYTES = 512
_FILE_SYSTEM_HEADER = re.compile(
    rb"...EXFAT   "
    # FAT: jump, sector size, sectors per cluster, table count, media descriptor
    rb"|[\xeb\xe9].{10}\0[\x02\x04\x08\x10][\x01\x02\x04\x08\x10\x20\x40\x80]"
    rb"..[\x01\x02]....[\xf0\xf8-\xff]"
    rb"|.{1048}[\0-\x06]\0\0\0.{28}\x53\xef.{18}[\0\x01]\0\0\0"  # ext: block size, magic, revision
    rb"|.{1024}(?:H\+\0\x04|HX\0\x05)",  # HFS+ and HFSX
    re.DOTALL,
)

T = TypeVar("T")


class RandomAccessSource(Protocol):
    @property
    def size(self) -> int:
        """The size in bytes. For a compressed stream, this may decompress all of it."""

    def read_at(self, offset: int, length: int) -> bytes:
        """Return `length` bytes at `offset`; fewer only at the end of the source."""


class ContainerSignature(NamedTuple):
    """How to recognise a format. Any one test suffices; they are tried in the order listed."""

    magic: bytes | None = None
    """A regular expression, without capture groups, that matches the start of the header."""
    check_header: Callable[[bytes], object] | None = None
    """A weaker test of the header, for a format without a magic number."""
    check_body: Callable[[RandomAccessSource], bool] | None = None
    """Reads past the header. Called only if the boot area is blank or `is_hybrid` applies."""
    check_trailer: Callable[[RandomAccessSource], bool] | None = None
    """Reads the end of the file. Called only if the file name ends in `suffix`."""
    suffix: str = ""
    is_hybrid: bool = False
    """Whether another format's `check_body` overrides this match."""


class SignatureMatcher(Generic[T]):
    """Maps content to the value paired with its signature. Within a test, the first match wins."""

    def __init__(self, pairs: Iterable[tuple[ContainerSignature, T]]) -> None:
        self._pairs = list(pairs)
        self._magic_pairs = [pair for pair in self._pairs if pair[0].magic]
        groups = (b"(%s)" % signature.magic for signature, _ in self._magic_pairs)
        self._magic = re.compile(b"|".join(groups), re.DOTALL)
        self._header_checks = [(p[0].check_header, p) for p in self._pairs if p[0].check_header]
        self._body_checks = [(s.check_body, value) for s, value in self._pairs if s.check_body]
        self._trailer_pairs = [pair for pair in self._pairs if pair[0].check_trailer]
        self._suffixes = tuple(signature.suffix for signature, _ in self._trailer_pairs)

    def may_match(self, header: bytes, name: str) -> bool:
        """Return False if `match` cannot succeed, so that ordinary files need no second read."""
        return bool(
            self._match_header(header)
            or header.startswith(_BLANK_BOOT_AREA)
            or name.lower().endswith(self._suffixes)
        )

    def matches_header(self, header: bytes) -> bool:
        return self._match_header(header) is not None

    def has_header_match(self, header: bytes) -> bool:
        return self._match_header(header) is not None

    def match(self, header: bytes, name: str, source: RandomAccessSource) -> T | None:
        pair = self._match_header(header)
        if pair[0].is_hybrid if pair else header.startswith(_BLANK_BOOT_AREA):
            for check_body, value in self._body_checks:
                if check_body(source):
                    return value
        if pair:
            return pair[1]
        for signature, value in self._trailer_pairs:
            check_trailer = signature.check_trailer
            if check_trailer and name.lower().endswith(signature.suffix) and check_trailer(source):
                return value
        return None

    def _match_header(self, header: bytes) -> tuple[ContainerSignature, T] | None:
        if match := self._magic.match(header):
            return self._magic_pairs[(match.lastindex or 0) - 1]
        for check_header, pair in self._header_checks:
            if check_header(header):
                return pair
        return None


def has_udf_descriptor(source: RandomAccessSource) -> bool:
    length = _MAX_VOLUME_DESCRIPTOR_COUNT * _VOLUME_DESCRIPTOR_BYTES
    descriptors = source.read_at(_VOLUME_DESCRIPTORS_OFFSET, length)
    offsets = range(0, len(descriptors), _VOLUME_DESCRIPTOR_BYTES)
    # The identifier follows a one-byte descriptor type.
    return any(descriptors.startswith(b"NSR0", offset + 1) for offset in offsets)


def _has_iso_descriptor(source: RandomAccessSource) -> bool:
    return source.read_at(_VOLUME_DESCRIPTORS_OFFSET + 1, 5) == b"CD001"


def _has_mbr(header: bytes) -> bool:
    if header[_MBR_MAGIC] != b"\x55\xaa":
        return False
    partitions = list(_MBR_PARTITION.iter_unpack(header[_MBR_PARTITIONS]))
    has_valid_flags = all(boot_flag in _MBR_BOOT_FLAGS for boot_flag, *_ in partitions)
    return has_valid_flags and any(all(fields) for _, *fields in partitions)


def _has_tar_checksum(header: bytes) -> bool:
    """Recognise a V7 tar, which has no magic number. The checksum field counts as spaces."""
    digits, terminator = header[_TAR_CHECKSUM_DIGITS], header[_TAR_CHECKSUM_TERMINATOR]
    if terminator not in (b"\0 ", b" \0") or not re.fullmatch(rb" *[0-7]+", digits):
        return False
    field = digits + terminator
    return int(digits, 8) == sum(header[:SECTOR_BYTES]) - sum(field) + len(field) * ord(" ")


def _read_trailer(source: RandomAccessSource, length: int) -> bytes:
    return source.read_at(max(0, source.size - length), length)


TAR_SIGNATURE = ContainerSignature(rb".{257}ustar(?:\x0000|  \0)", _has_tar_checksum)
ZIP_SIGNATURE = ContainerSignature(
    rb"PK\x03\x04|PK\x05\x06\0{4}|PK(?:\x07\x08|00)PK\x03\x04",
    check_trailer=lambda source: ZIP_END_MAGIC in _read_trailer(source, MAX_ZIP_TRAILER_BYTES),
    suffix=".zip",
)
GZIP_SIGNATURE = ContainerSignature(rb"\x1f\x8b\x08[\0-\x1f]")
BZIP2_SIGNATURE = ContainerSignature(rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)")
XZ_SIGNATURE = ContainerSignature(rb"\xfd7zXZ\0")
EWF_SIGNATURE = ContainerSignature(b"|".join(map(re.escape, EWF_MAGICS)))
# GPT, Apple Partition Map or MBR. A bootable optical disc has a partition table too; the reader
# of the disc lists both.
PARTITION_TABLE_SIGNATURE = ContainerSignature(
    rb".{512}EFI PART|ER.{510}PM\0\0", _has_mbr, is_hybrid=True
)
NTFS_SIGNATURE = ContainerSignature(check_header=re.compile(rb"...NTFS    ", re.DOTALL).match)
FILE_SYSTEM_SIGNATURE = ContainerSignature(check_header=_FILE_SYSTEM_HEADER.match)
ISO_9660_SIGNATURE = ContainerSignature(
    check_body=_has_iso_descriptor, check_trailer=_has_iso_descriptor, suffix=".iso"
)
UDF_SIGNATURE = ContainerSignature(check_body=has_udf_descriptor)
BTRFS_SIGNATURE = ContainerSignature(
    check_body=lambda source: source.read_at(_BTRFS_MAGIC_OFFSET, 8) == b"_BHRfS_M"
)
DMG_SIGNATURE = ContainerSignature(
    check_trailer=lambda source: _read_trailer(source, _DMG_TRAILER_BYTES).startswith(b"koly"),
    suffix=".dmg",
)

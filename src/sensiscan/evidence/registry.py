"""The registry of container formats.

To support a format, write a module with a callable that takes a `ContainerInput` and returns a
`Container`, and add a `ContainerFormat` to `CONTAINER_FORMATS` (replacing its `UnsupportedFormat`).
"""

import pkgutil
import re
from typing import NamedTuple

from sensiscan.evidence.container_types import Container, ContainerError, ContainerInput
from sensiscan.formats import container_signatures as signatures
from sensiscan.formats.archive_signatures import CPIO_SIGNATURE, LZMA_SIGNATURE
from sensiscan.formats.container_signatures import ContainerSignature, SignatureMatcher
from sensiscan.passwords import get_passwords
from sensiscan.reasons import Reason, ReasonCode


class ContainerFormat(NamedTuple):
    signature: ContainerSignature
    opener: str
    """`module:callable`, relative to this package. The module is imported on first use."""
    extra: str | None = None
    """The optional dependency group that the module needs."""

    def open(self, container_input: ContainerInput) -> Container:
        try:
            opener = pkgutil.resolve_name(f"{__package__}.{self.opener}")
        except ImportError as error:
            if not self.extra:
                raise
            message = (
                f"reading it needs the {self.extra} extra; in sensiscan's source directory, run:"
                f' pip install ".[{self.extra}]"'
            )
            raise ContainerError(ReasonCode.MISSING_EXTRA.describe(message)) from error
        container: Container = opener(container_input)
        return container


class UnsupportedFormat(NamedTuple):
    """A format that is recognised only so that it can be reported."""

    signature: ContainerSignature
    reason: Reason

    def open(self, container_input: ContainerInput) -> Container:
        raise ContainerError(self.reason)


DetectedFormat = ContainerFormat | UnsupportedFormat

_UNPACK = "unpack it and scan the result"
_CONVERT = "convert it to a raw image, or mount it read-only"
_MOUNT = "mount it read-only and scan the mount point"
_BITLOCKER_GUID = re.escape(bytes.fromhex("3bd66749292ed84a8399f6a339e3d001"))
_SHADOW_COPY_GUID = re.escape(bytes.fromhex("6b87083876c1484eb7ae04046e6cc752"))
AFF4_REASON = ReasonCode.UNSUPPORTED_CONTAINER.describe(
    "an AFF4 image, which sensiscan cannot open: convert it to a raw image"
)


def describe_encryption(scheme: str) -> Reason:
    return ReasonCode.ENCRYPTED.describe(f"encrypted ({scheme}): decrypt it and scan the result")


def describe_missing_password(scheme: str) -> Reason:
    """The reason for a format that sensiscan can decrypt, if no password opened it."""
    advice = "give its password with --password-file"
    if get_passwords():
        advice = "no password in --password-file opens it"
    return ReasonCode.ENCRYPTED.describe(f"encrypted ({scheme}): {advice}")


def _define_encrypted(magic: bytes, scheme: str) -> UnsupportedFormat:
    return UnsupportedFormat(ContainerSignature(magic), describe_encryption(scheme))


def _define_unsupported(
    signature: ContainerSignature | bytes, name: str, advice: str = _UNPACK
) -> UnsupportedFormat:
    message = f"{name}, which sensiscan cannot open: {advice}"
    return UnsupportedFormat(
        ContainerSignature(signature) if isinstance(signature, bytes) else signature,
        ReasonCode.UNSUPPORTED_CONTAINER.describe(message),
    )


def _define_image(magic: bytes, opener: str) -> ContainerFormat:
    return ContainerFormat(ContainerSignature(magic), opener, "images")


VMDK_FORMAT = _define_image(rb"KDMV|COWD|# Disk DescriptorFile", "disk_images.vmdk:open_vmdk")
ZIP_FORMAT = ContainerFormat(signatures.ZIP_SIGNATURE, "archives.zip:ZipArchive")
RAR_FORMAT = ContainerFormat(ContainerSignature(rb"Rar!\x1a\x07"), "archives.rar:RarArchive")
VOLUMES_FORMAT = ContainerFormat(ContainerSignature(), "containers.volumes:SplitArchive")
"""A zip or RAR in volumes, recognised by their names."""
EWF_FORMAT = ContainerFormat(signatures.EWF_SIGNATURE, "disk_images.ewf:EwfImage", "images")
SPLIT_FORMAT = ContainerFormat(ContainerSignature(), "disk_images.split:SplitFile")
"""Recognised by its segments' names, not by a signature."""

# If several signatures match, the first wins.
CONTAINER_FORMATS: list[DetectedFormat] = [
    ContainerFormat(signatures.TAR_SIGNATURE, "archives.tar:TarArchive"),
    ZIP_FORMAT,
    ContainerFormat(signatures.GZIP_SIGNATURE, "archives.compressed:open_gzip"),
    ContainerFormat(signatures.BZIP2_SIGNATURE, "archives.compressed:open_bzip2"),
    ContainerFormat(signatures.XZ_SIGNATURE, "archives.compressed:open_xz"),
    ContainerFormat(
        ContainerSignature(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
        "archives.zstandard:open_zstandard",
    ),
    ContainerFormat(
        ContainerSignature(rb"7z\xbc\xaf\x27\x1c"), "archives.seven_zip:SevenZipArchive"
    ),
    RAR_FORMAT,
    ContainerFormat(CPIO_SIGNATURE, "archives.cpio:CpioArchive"),
    ContainerFormat(LZMA_SIGNATURE, "archives.compressed:open_lzma"),
    EWF_FORMAT,
    SPLIT_FORMAT,
    VMDK_FORMAT,
    _define_image(rb"conectix|vhdxfile", "disk_images.vhd:open_vhd"),
    _define_image(rb"QFI\xfb", "disk_images.qcow:open_qcow"),
    _define_image(
        rb"...-FVE-FS-|\xeb.{423}" + _BITLOCKER_GUID, "disk_images.encrypted_volumes:open_bitlocker"
    ),
    _define_image(
        rb"LUKS\xba\xbe\0(?:\x02|\x01aes\0.{28}xts-plain64\0)", "disk_images.luks:open_luks"
    ),
    _define_image(rb"LUKS\xba\xbe", "disk_images.encrypted_volumes:open_luks_1"),
    _define_image(rb"(?:.{512}){0,3}LABELONE", "disk_images.lvm:PhysicalVolume"),
    _define_image(rb".{32}NXSB", "filesystems.apfs:ApfsContainer"),
    _define_image(rb"XFSB", "filesystems.xfs:XfsFileSystem"),
    _define_encrypted(rb"encrcdsa", "an Apple disk image"),
    _define_encrypted(
        rb"Salted__|age-encryption\.org/|-----BEGIN PGP MESSAGE|AES[\0-\3]\0", "a file"
    ),
    _define_unsupported(rb"\x04\x22\x4d\x18|\x02\x21\x4c\x18", "an LZ4 file"),
    _define_unsupported(rb"LZIP\x01", "an lzip file"),
    _define_unsupported(rb"RE~\^", "a RAR 1.4 archive"),
    _define_unsupported(rb"\x1f\x9d[\x89-\x90]|\x89LZO\0", "a compress or lzop file"),
    _define_unsupported(rb"MSCF\0{4}", "a cabinet archive"),
    _define_unsupported(rb"MSWIM\0", "a Windows image (WIM)"),
    _define_unsupported(rb"xar!\0\x1c", "a xar archive"),
    _define_unsupported(rb"!<arch>\ndebian-binary|\xed\xab\xee\xdb", "a Debian or RPM package"),
    _define_unsupported(
        rb"..-lh[0-7d]-|.{7}\*\*ACE\*\*|StuffIt |SIT!", "an LHA, ACE or StuffIt archive"
    ),
    _define_unsupported(
        rb"BZ3v1|LRZI\0|7kSt\xa0\x31|zPQ[\x01\x02]\x01|\xff\x06\0\0sNaPpY|bvx[12n-]",
        "a bzip3, lrzip, ZPAQ, Snappy or LZFSE file",
    ),
    _define_unsupported(
        rb"\x60\xea.[\0-\x0a][\x1e-\x40].....\x02|.{20}\xdc\xa7\xc4\xfd|ALZ\x01|EGGA\0\x01",
        "an ARJ, Zoo, ALZ or EGG archive",
    ),
    _define_unsupported(rb"(?:AA01|YAA1)..TYP1|pbz[e4xz]\0\0|AEA1[\0-\5]\0", "an Apple archive"),
    _define_unsupported(
        rb"\0ntfsclone-image|partclone-image|PaRtImAgE-VoLuMe|FsA0ArCh",
        "an ntfsclone, Partclone, Partimage or FSArchiver image",
        "restore it to a raw image",
    ),
    _define_unsupported(
        rb"\xce\x24\xb9\xa2|TAPE.\0{3}|btrfs-stream\0|.{24}\x6c\xea\0\0|xFSdump0"
        rb"|.{8}\xac\xcb\xba\xf5\x02\0\0\0",
        "an Acronis, NTBackup, dump, Btrfs or ZFS backup",
        "restore it and scan the result",
    ),
    _define_unsupported(rb"CISO|IsZ!|DAA\0{13}|MComprHD|ECM\0", "a compressed disc", _CONVERT),
    UnsupportedFormat(ContainerSignature(rb"@prefix .{1,1024}?<http://aff4\.org/"), AFF4_REASON),
    _define_unsupported(rb"ANDROID BACKUP\n", "an Android backup"),
    _define_unsupported(rb"!BDN....S[MO]", "an Outlook mailbox"),
    _define_unsupported(rb"LVF\t\r\n\xff\0|LEF2\r\n\x81\0", "a logical evidence file (L01)"),
    _define_unsupported(rb"ADSEGMENTEDFILE|ADCRYPT\0", "an AccessData evidence file"),
    _define_unsupported(rb"AFF10\r\n", "an AFF image", _CONVERT),
    _define_unsupported(rb".{64}\x7f\x10\xda\xbe", "a VirtualBox disk", _CONVERT),
    _define_unsupported(rb"WithoutFreeSpace|WithouFreSpacExt", "a Parallels disk", _CONVERT),
    _define_unsupported(rb"\x3a\xff\x26\xed", "an Android sparse image", _CONVERT),
    _define_unsupported(rb"sprs\0\0\0\x03", "an Apple sparse image", _CONVERT),
    _define_unsupported(
        rb"\0\xff{10}\0\0\x02\0[\x01\x02]", "a CD image with raw sectors", _CONVERT
    ),
    _define_unsupported(signatures.DMG_SIGNATURE, "an Apple disk image", _CONVERT),
    _define_unsupported(_SHADOW_COPY_GUID, "a store of Windows shadow copies", _MOUNT),
    _define_unsupported(rb"...ReFS\0", "a ReFS file system", _MOUNT),
    _define_unsupported(rb"hsqs", "a SquashFS file system", _MOUNT),
    _define_unsupported(rb".{1024}\x10\x20\xf5\xf2", "an F2FS file system", _MOUNT),
    _define_unsupported(rb".{1024}\xe2\xe1\xf5\xe0", "an EROFS file system", _MOUNT),
    UnsupportedFormat(
        ContainerSignature(rb".{4086}SWAPSPACE2"),
        ReasonCode.UNSUPPORTED_CONTAINER.describe("Linux swap space, which is not searched"),
    ),
    ContainerFormat(
        signatures.PARTITION_TABLE_SIGNATURE, "disk_images.partitions:PartitionedDisk", "images"
    ),
    ContainerFormat(signatures.NTFS_SIGNATURE, "filesystems.shadow_copies:open_ntfs", "images"),
    ContainerFormat(signatures.FILE_SYSTEM_SIGNATURE, "filesystems.sleuthkit:FileSystem", "images"),
    ContainerFormat(signatures.ISO_9660_SIGNATURE, "disk_images.optical:OpticalDisc", "images"),
    _define_unsupported(signatures.UDF_SIGNATURE, "a UDF disc", _MOUNT),
    _define_unsupported(signatures.BTRFS_SIGNATURE, "a Btrfs file system", _MOUNT),
]
FORMAT_MATCHER = SignatureMatcher((entry.signature, entry) for entry in CONTAINER_FORMATS)

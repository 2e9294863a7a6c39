"""Archives in volumes: zip (.z01, .z02, .zip) and RAR (.part1.rar, or .rar, .r00).

One volume stands for the set, and the others are read through it: the last of a zip, which has the
archive's name and its central directory, and the first of a RAR.
"""

import re
import struct
from collections.abc import Iterator
from itertools import count

from sensiscan.evidence.container_types import (
    ContainerEntry,
    ContainerError,
    ContainerInput,
    SiblingResolver,
)
from sensiscan.evidence.containers.sources import ConcatenatedSource
from sensiscan.formats.container_signatures import (
    MAX_ZIP_TRAILER_BYTES,
    ZIP_END_MAGIC,
    RandomAccessSource,
)
from sensiscan.reasons import ReasonCode

VOLUME_NAME = re.compile(r".*\.(?:zipx?|ufdr|rar|zx?\d{2,5}|[rs]\d\d)", re.IGNORECASE | re.DOTALL)
_ZIP_SUFFIXES = {"zip": "z", "ufdr": "z", "zipx": "zx"}
_RAR_PART = re.compile(r"(.*\.part)(\d{1,5})(\.rar)", re.IGNORECASE | re.DOTALL)
# Up to the main header's flags, whose lowest bit marks a volume: in RAR 1.5 to 4, and in RAR 5.
_RAR_FLAGS = re.compile(
    rb"Rar!\x1a\x07(?:\0..\x73|\x01\0.{4}[\x80-\xff]*.\x01(?:[\0\x04]|[\x01\x05][\x80-\xff]*.))(.)",
    re.DOTALL,
)
_RAR_HEADER_BYTES = 32
_ZIP_DISK_NUMBER = struct.Struct("<4xH")
_ZIP64_LOCATOR = struct.Struct("<4s12xI")  # magic, volume count
_ZIP64_LOCATOR_MAGIC = b"PK\6\7"
_MAX_ZIP_VOLUMES = 0xFFFF

_NamedVolumes = Iterator[tuple[str, RandomAccessSource | None]]


class VolumeSet(ConcatenatedSource):
    def __init__(self, volumes: list[RandomAccessSource], is_zip: bool) -> None:
        super().__init__(volumes)
        self.volumes, self.is_zip = volumes, is_zip


class _MissingVolume:
    def __init__(self, size: int) -> None:
        self.size = size

    def read_at(self, offset: int, length: int) -> bytes:
        return bytes(max(0, min(length, self.size - offset)))


class SplitArchive:
    """A transparent layer whose one entry is the `VolumeSet`."""

    def __init__(self, file: ContainerInput) -> None:
        others = dict(_open_volumes(file.name, file.open_sibling))
        self._missing_names = [name for name, volume in others.items() if volume is None]
        # Zeros stand in for a missing volume, so that the members in the others can be read.
        size = max((volume.size for volume in others.values() if volume), default=0)
        volumes = [volume or _MissingVolume(size) for volume in others.values()]
        is_zip = not file.name.lower().endswith(".rar")
        volumes.insert(len(volumes) if is_zip else 0, file.source)
        self._content = VolumeSet(volumes, is_zip)

    def list_entries(self) -> Iterator[ContainerEntry]:
        yield ContainerEntry("", "")
        if names := self._missing_names:
            message = f"{len(names):,} of its volumes are missing, the first being {names[0]}"
            raise ContainerError(ReasonCode.SEGMENT_MISSING.describe(message))

    def open(self, key: str) -> RandomAccessSource:
        return self._content


def list_other_volumes(name: str, open_sibling: SiblingResolver) -> Iterator[str]:
    """Yield the names of the files that are read through the file `name`."""
    return (other for other, volume in _open_volumes(name, open_sibling) if volume)


def may_have_volumes(file: ContainerInput) -> bool:
    """Test the content alone, because finding a sibling in a container lists all of it."""
    suffix = file.name.rpartition(".")[2].lower()
    if suffix in _ZIP_SUFFIXES:
        return _count_zip_volumes(file.source) > 1
    return suffix == "rar" and _is_rar_volume(file.source)


def list_main_names(name: str) -> list[str]:
    """Return the names that the volume which stands for the set of `name` can have."""
    if not VOLUME_NAME.fullmatch(name):
        return []
    if part := _RAR_PART.fullmatch(name):
        return [f"{part[1]}{'1'.zfill(len(part[2]))}{part[3]}"]
    stem, _, suffix = name.rpartition(".")
    if suffix.isalpha():
        return []
    suffixes = list(_ZIP_SUFFIXES) if suffix[0] in "zZ" else ["rar"]
    return [f"{stem}.{variant}" for each in suffixes for variant in (each, each.upper())]


def _open_volumes(name: str, open_sibling: SiblingResolver) -> _NamedVolumes:
    stem, _, suffix = name.rpartition(".")
    if prefix := _ZIP_SUFFIXES.get(suffix.lower()):
        prefix = f"{stem}.{prefix.upper() if suffix.isupper() else prefix}"
        # Most zips have no volumes, which two lookups establish without a read.
        if (open_sibling(f"{prefix}01") or open_sibling(f"{prefix}02")) and (
            last := open_sibling(name)
        ):
            for number in range(1, _count_zip_volumes(last)):
                yield f"{prefix}{number:02}", open_sibling(f"{prefix}{number:02}")
    elif suffix.lower() == "rar":
        for next_names in _list_rar_name_sequences(name):
            for next_name in next_names:
                volume = open_sibling(next_name)
                first = volume and _is_rar_volume(volume) and open_sibling(name)
                if not (first and _is_rar_volume(first)):
                    break
                yield next_name, volume


def _list_rar_name_sequences(first_name: str) -> Iterator[Iterator[str]]:
    """Yield the names of the later volumes in the old scheme, then in the new one."""
    stem, _, suffix = first_name.rpartition(".")
    letters = "RS" if suffix.isupper() else "rs"
    yield (f"{stem}.{letter}{number:02}" for letter in letters for number in range(100))
    if (part := _RAR_PART.fullmatch(first_name)) and int(part[2]) == 1:
        yield (f"{part[1]}{number:0{len(part[2])}}{part[3]}" for number in count(2))


def _is_rar_volume(source: RandomAccessSource) -> bool:
    match = _RAR_FLAGS.match(source.read_at(0, _RAR_HEADER_BYTES))
    return bool(match and match[1][0] & 1)


def _count_zip_volumes(last: RandomAccessSource) -> int:
    trailer = last.read_at(max(0, last.size - MAX_ZIP_TRAILER_BYTES), MAX_ZIP_TRAILER_BYTES)
    position = trailer.rfind(ZIP_END_MAGIC, 0, max(0, len(trailer) - _ZIP_DISK_NUMBER.size))
    if position >= _ZIP64_LOCATOR.size:
        magic, volume_count = _ZIP64_LOCATOR.unpack_from(trailer, position - _ZIP64_LOCATOR.size)
        if magic == _ZIP64_LOCATOR_MAGIC:
            return int(min(volume_count, _MAX_ZIP_VOLUMES))
    return int(_ZIP_DISK_NUMBER.unpack_from(trailer, position)[0]) + 1 if position >= 0 else 1

"""The naming schemes of split containers, whose files are called segments."""

import re
from collections.abc import Iterable, Iterator
from itertools import count, islice, product
from string import ascii_lowercase, ascii_uppercase

from sensiscan.evidence.container_types import (
    Container,
    ContainerEntry,
    ContainerInput,
    SiblingResolver,
)
from sensiscan.evidence.containers.disk_references import VIRTUAL_DISK_SUFFIX
from sensiscan.evidence.containers.volumes import VOLUME_NAME
from sensiscan.formats.container_signatures import EWF_MAGICS, SECTOR_BYTES, RandomAccessSource

_EWF_SUFFIX = re.compile(r"[Ees]x?\d\d|[E-Z][A-Z]{2}")
_NUMBERED_SUFFIX = re.compile(r"\d{3,4}")
_LETTERED_SUFFIX = re.compile(r"[a-z]{2}")
_MIN_EWF_SEGMENT_BYTES = 1 << 20

_NamedSources = Iterator[tuple[str, RandomAccessSource]]


def may_be_segment(entry: ContainerEntry) -> bool:
    if VOLUME_NAME.fullmatch(entry.name):
        return True
    suffix = entry.name.rpartition(".")[2]
    if VIRTUAL_DISK_SUFFIX.fullmatch(suffix):
        return True
    # Ordinary file extensions consist of letters too, so these also need a plausible size.
    if _LETTERED_SUFFIX.fullmatch(suffix):
        return entry.size % SECTOR_BYTES == 0
    if suffix.isupper() and suffix.isalpha():
        return suffix.startswith("E") and entry.size >= _MIN_EWF_SEGMENT_BYTES
    return bool(_NUMBERED_SUFFIX.fullmatch(suffix) or _EWF_SUFFIX.fullmatch(suffix))


def build_sibling_resolver(
    entries: Iterable[ContainerEntry], container: Container
) -> SiblingResolver:
    """Return a function that opens, by name, those of `entries` that are intact."""
    keys_by_name: dict[str, str] = {}
    for entry in entries:
        if not entry.problem and not entry.caveat:
            keys_by_name.setdefault(entry.name, entry.key)
    return lambda name: container.open(keys_by_name[name]) if name in keys_by_name else None


def list_first_suffixes(suffix: str) -> tuple[str, ...]:
    """Return the suffixes that the first segment can have if some segment has `suffix`."""
    if _NUMBERED_SUFFIX.fullmatch(suffix):
        return "0" * len(suffix), "1".zfill(len(suffix))
    if _LETTERED_SUFFIX.fullmatch(suffix):
        return ("aa",)
    if _EWF_SUFFIX.fullmatch(suffix):
        return ("E01",) if suffix.isalpha() else (suffix[:-2] + "01",)
    return ()


def open_later_raw_segments(first: ContainerInput) -> _NamedSources:
    suffix = first.name.rpartition(".")[2]
    if suffix == "aa":
        suffixes: Iterator[str] = islice(map("".join, product(ascii_lowercase, repeat=2)), 1, None)
    elif suffix in ("000", "001", "0000", "0001"):
        suffixes = (f"{number:0{len(suffix)}}" for number in count(int(suffix) + 1))
    else:
        return
    for name, source in _open_consecutive_segments(first, suffixes):
        yield name, source
        # Only the last segment may differ in size. After a truncated one, offsets would be wrong.
        if source.size != first.source.size:
            return


def open_later_ewf_segments(first: ContainerInput) -> _NamedSources:
    for name, source in _open_consecutive_segments(first, generate_ewf_suffixes(first.name)):
        if source.read_at(0, len(EWF_MAGICS[0])) not in EWF_MAGICS:
            return
        yield name, source


def generate_ewf_suffixes(first_name: str) -> Iterator[str]:
    """Yield the suffixes that follow E01: E02 to E99, EAA to EZZ, FAA and so on."""
    suffix = first_name.rpartition(".")[2]
    if not (_EWF_SUFFIX.fullmatch(suffix) and suffix.endswith("01")):
        return
    yield from (f"{suffix[:-2]}{number:02}" for number in range(2, 100))
    letters = ascii_uppercase if suffix[0].isupper() else ascii_lowercase
    for initial, *pair in product(letters[letters.index(suffix[0]) :], letters, letters):
        yield initial + suffix[1:-2] + "".join(pair)


def _open_consecutive_segments(first: ContainerInput, suffixes: Iterator[str]) -> _NamedSources:
    stem = first.name.rpartition(".")[0]
    for name in (f"{stem}.{suffix}" for suffix in suffixes):
        if (source := first.open_sibling(name)) is None:
            return
        yield name, source

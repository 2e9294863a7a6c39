"""Opens a member by its chain, keeping recently used containers open."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache

from cachetools import LRUCache

from sensiscan.evidence.container_types import (
    CHANGED_REASON,
    Container,
    ContainerError,
    ContainerInput,
    SiblingResolver,
    decode_name,
)
from sensiscan.evidence.containers.block_source import DecompressedSource
from sensiscan.evidence.containers.carved_steps import is_carved_step, open_carved_step
from sensiscan.evidence.containers.detection import detect_format
from sensiscan.evidence.containers.segments import build_sibling_resolver, may_be_segment
from sensiscan.evidence.containers.sources import HostFileSet, SourceSlice
from sensiscan.evidence.containers.streams import MemberStream
from sensiscan.evidence.host_files import format_stat
from sensiscan.formats.container_signatures import RandomAccessSource

_MAX_OPEN_HOSTS = 2
_MAX_OPEN_CHILDREN = 4


def open_member(path: str, chain: tuple[str, ...], heartbeat: Callable[[], None]) -> MemberStream:
    node = _find_node(path, chain[:-1], heartbeat)
    source = node.open_step(chain[-1])
    return MemberStream(source, seeks_cheaply=not (node.is_compressed or _is_compressed(source)))


def open_source(
    path: str, chain: tuple[str, ...], heartbeat: Callable[[], None]
) -> RandomAccessSource:
    """Return the bytes of a host file or member, which stay open for the next call."""
    return _find_node(path, chain, heartbeat).input.source


def _find_node(
    path: str, chain: tuple[str, ...], heartbeat: Callable[[], None]
) -> "_ContainerNode":
    node = _get_root_node(path, format_stat(os.lstat(path), include_inode=True))
    node.input.monitor.heartbeat = heartbeat
    for step in chain:
        node = node.get_child(step)
    return node


def encode_step(key: str, name: str) -> str:
    """Encode a nested container's element of a chain. `name` is needed to find its segments."""
    return f"{key}/{name.encode('utf-8', 'surrogateescape').hex()}" if name else key


def _decode_step(step: str) -> tuple[str, str]:
    key, _, hex_name = step.partition("/")
    return key, decode_name(bytes.fromhex(hex_name))


def _is_compressed(source: RandomAccessSource) -> bool:
    unwrapped = source.source if isinstance(source, SourceSlice) else source
    return isinstance(unwrapped, DecompressedSource) or hasattr(unwrapped, "is_sequential")


class _ContainerNode:
    """A lazily opened container, with a cache of the containers nested in it."""

    def __init__(self, container_input: ContainerInput, is_parent_compressed: bool = False) -> None:
        self.input = container_input
        self.is_compressed = is_parent_compressed or _is_compressed(container_input.source)
        """Whether it lies, at any depth, in a stream that is decompressed sequentially."""
        self._children: LRUCache[str, _ContainerNode] = LRUCache(_MAX_OPEN_CHILDREN)

    @cached_property
    def container(self) -> Container:
        if (detected := detect_format(self.input)) is None:
            raise ContainerError(CHANGED_REASON)
        return detected.open(self.input)

    def open_step(self, step: str) -> RandomAccessSource:
        """A carved step needs no container, so it also opens on a video or any other file."""
        if is_carved_step(step):
            return open_carved_step(self.input.source, step)
        return self.container.open(_decode_step(step)[0])

    def get_child(self, step: str) -> "_ContainerNode":
        if step not in self._children:
            source, name = self.open_step(step), _decode_step(step)[1]
            child_input = ContainerInput(source, name, self._open_sibling, self.input.monitor)
            self._children[step] = _ContainerNode(child_input, self.is_compressed)
        return self._children[step]

    def _open_sibling(self, name: str) -> RandomAccessSource | None:
        return self._sibling_resolver(name)

    @cached_property
    def _sibling_resolver(self) -> SiblingResolver:
        segments = []
        with suppress(ContainerError):  # Already reported when the container was listed.
            for entry in self.container.list_entries():
                if may_be_segment(entry):
                    segments.append(entry)
        return build_sibling_resolver(segments, self.container)


@lru_cache(maxsize=_MAX_OPEN_HOSTS)
def _get_root_node(path: str, stat_signature: str) -> _ContainerNode:
    """`stat_signature` is only part of the cache key, so that a changed file is reopened."""
    return _ContainerNode(HostFileSet().open_input(path))

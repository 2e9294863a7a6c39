"""Finds the end of a RIFF file that has no nested media lists: WebP and WAV."""

from collections.abc import Collection

from sensiscan.formats.carving.framing import follow_framing
from sensiscan.formats.carving.items import CarvedItem, CarvedKind, create_item
from sensiscan.formats.carving.source import CarvingSource
from sensiscan.formats.video_containers import RIFF_CHUNK_HEADER


def parse_riff_file(
    source: CarvingSource,
    start: int,
    format_name: str,
    kind: CarvedKind,
    media_tags: Collection[bytes],
) -> CarvedItem | None:
    """Chunks whose tag is not in `media_tags` are opaque."""
    media_offset = None

    def accept_element(offset: int, header: bytes, length: int) -> bool:
        nonlocal media_offset
        if header[:4] in media_tags:
            media_offset = offset + RIFF_CHUNK_HEADER.size
        return True

    # The AVI parser follows the chunks of any RIFF file.
    framing = follow_framing(
        source,
        start,
        "avi",
        accept_element=accept_element,
        is_opaque=lambda header: header[:4] not in media_tags,
    )
    if media_offset is None or media_offset >= framing.end:
        return None
    declared_end = framing.declared_end
    is_certain = declared_end is not None and 0 <= framing.end - declared_end <= 1
    end = declared_end if declared_end and is_certain else framing.end
    return create_item(
        start,
        end,
        format_name,
        kind,
        is_certain=is_certain,
        verified_end=media_offset,
        opaque_ranges=framing.opaque_ranges,
    )

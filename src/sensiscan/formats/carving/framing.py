"""Runs an integrity parser at an offset of the source, to find where its framing ends."""

from collections.abc import Callable
from dataclasses import dataclass, field

from sensiscan.formats.carving.items import ByteRange
from sensiscan.formats.carving.source import CarvingSource, SourceWindow
from sensiscan.formats.integrity import IntegrityReport
from sensiscan.formats.video_containers import CONTAINER_PARSERS
from sensiscan.formats.video_streams import STREAM_PARSERS

ElementFilter = Callable[[int, bytes, int], bool]
"""Takes an element's offset in the source, header and length. False ends the file before it."""


@dataclass(slots=True)
class Framing:
    """All offsets are in the source, except those of `report`."""

    end: int
    """The end of the last valid element, at most the size of the source."""
    last_header: int
    element_count: int = 0
    declared_end: int | None = None
    opaque_ranges: list[ByteRange] = field(default_factory=list)
    report: IntegrityReport = field(default_factory=IntegrityReport)


def follow_framing(
    source: CarvingSource,
    start: int,
    parser_name: str,
    *,
    prefix: bytes = b"",
    accept_element: ElementFilter | None = None,
    is_opaque: Callable[[bytes], object] | None = None,
) -> Framing:
    """`prefix` replaces a lost file header. `is_opaque` tests the header of an element."""
    window, framing = SourceWindow(source, start, prefix), Framing(start, start)

    def visit_element(offset: int, header: bytes, length: int) -> bool:
        offset += window.base
        if accept_element and not accept_element(offset, header, length):
            return False
        if length > 1:  # Otherwise it is a padding byte.
            framing.last_header, framing.end = offset, offset + length
            framing.element_count += 1
        if is_opaque and is_opaque(header):
            source.add_opaque_range(framing.opaque_ranges, offset, offset + length)
        return True

    report = framing.report
    report.visit_element = visit_element
    (CONTAINER_PARSERS.get(parser_name) or STREAM_PARSERS[parser_name])(window, report)
    framing.end = min(framing.end, source.size)
    if report.has_valid_end and report.end_offset is not None:
        framing.declared_end = window.base + report.end_offset
    return framing

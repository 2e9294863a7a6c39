"""The locator steps that address bytes of a parent directly, whatever the parent's format is.

A carved step is "@START-END", with more extents after commas and an encoding after a colon, as in
"@512-4608,8192-8300:base64:0-3150". A remainder's step is "@" and its origin: "@free_space".
A file in an e-mail, a PDF or a database has "@#" and the key that the document gave it.
"""

from sensiscan.evidence.containers.sources import ExtentSource
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.formats.integrity import ReadAt

DOCUMENT_STEP_PREFIX = "@#"


def is_carved_step(step: str) -> bool:
    return step.startswith(DOCUMENT_STEP_PREFIX) or (step.startswith("@") and step[1:2].isdigit())


def is_remainder_chain(chain: tuple[str, ...]) -> bool:
    """Such a chain only identifies a row. The files carved from it are opened on its parent."""
    return any(step.startswith("@") and not is_carved_step(step) for step in chain[-1:])


def open_carved_step(parent: RandomAccessSource, step: str) -> RandomAccessSource:
    if step.startswith(DOCUMENT_STEP_PREFIX):
        from sensiscan.evidence.documents.extraction import open_embedded_file

        return open_embedded_file(parent, step.removeprefix(DOCUMENT_STEP_PREFIX))
    extents_text, _, encoding = step.removeprefix("@").partition(":")
    pairs = (extent.split("-") for extent in extents_text.split(","))
    source = ExtentSource(parent, [(int(start), int(end)) for start, end in pairs])
    if not encoding:
        return source
    from sensiscan.formats import carving

    return _DecodedSource(*carving.open_item(source.read_at, f"0-{source.size}:{encoding}"))


class _DecodedSource:
    def __init__(self, read_at: ReadAt, size: int) -> None:
        self._read_at, self.size = read_at, size

    def read_at(self, offset: int, length: int) -> bytes:
        return self._read_at(offset, length)

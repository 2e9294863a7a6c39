"""Recognises the metadata that Firefox appends to each file in its cache."""

from sensiscan.formats.integrity import ReadAt

_WORD_BYTES, _CHUNK_BYTES, _CHUNK_HASH_BYTES = 4, 256 << 10, 2
_VERSIONS = range(1, 8)
_MAX_METADATA_BYTES, _URL_SEARCH_BYTES = 1 << 20, 512


def measure_content(read_at: ReadAt, size: int) -> int:
    """Return `size` without the trailer, whose last four bytes hold the size of the content."""
    content_size = int.from_bytes(read_at(max(0, size - _WORD_BYTES), _WORD_BYTES))
    if not content_size or not _WORD_BYTES < size - content_size <= _MAX_METADATA_BYTES:
        return size
    # The metadata's hash and one hash for each chunk precede the version, and then the URL.
    hash_bytes = _WORD_BYTES + -(-content_size // _CHUNK_BYTES) * _CHUNK_HASH_BYTES
    metadata = read_at(content_size, hash_bytes + _URL_SEARCH_BYTES)
    has_version = int.from_bytes(metadata[hash_bytes : hash_bytes + _WORD_BYTES]) in _VERSIONS
    is_trailer = b"://" in metadata and (has_version or content_size > size / 2)
    return content_size if is_trailer else size

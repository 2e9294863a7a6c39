"""Decrypts and decompresses one folder (a solid block) of a 7z archive with py7zr's coders."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from py7zr.compressor import SevenZipDecompressor
from py7zr.exceptions import UnsupportedCompressionMethodError
from py7zr.helpers import calculate_key

from sensiscan.evidence.archives.chunk_decoder import read_chunks
from sensiscan.evidence.archives.members import build_method_problem
from sensiscan.evidence.container_types import TRUNCATED_REASON, ContainerError
from sensiscan.evidence.containers.block_source import BLOCK_BYTES, describe_decoder_error
from sensiscan.evidence.containers.sources import read_exactly
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.passwords import MAX_PASSWORD_COUNT

Coder = dict[str, Any]

AES_METHOD, COPY_METHOD = b"\x06\xf1\x07\x01", b"\0"
_AES_BLOCK_BYTES = 16
_CYCLES_MASK, _MAX_CYCLES_EXPONENT = 0x3F, 24


class DecryptedFolder:
    """AES-256-CBC, in which any block can be decrypted from its predecessor."""

    def __init__(self, data: RandomAccessSource, properties: bytes, password: str) -> None:
        flags, lengths = properties[:2].ljust(2, b"\0")
        if flags & _CYCLES_MASK > _MAX_CYCLES_EXPONENT:
            raise ContainerError(describe_decoder_error("too many key derivation rounds"))
        salt_end = 2 + (flags >> 7) + (lengths >> 4)
        self._key = _derive_key(password, flags & _CYCLES_MASK, properties[2:salt_end])
        self._iv = properties[salt_end:].ljust(_AES_BLOCK_BYTES, b"\0")[:_AES_BLOCK_BYTES]
        self._data = data
        self.size = data.size - data.size % _AES_BLOCK_BYTES

    def read_at(self, offset: int, length: int) -> bytes:
        if (end := min(offset + length, self.size)) <= offset:
            return b""
        start, aligned_end = offset - offset % _AES_BLOCK_BYTES, end + -end % _AES_BLOCK_BYTES
        iv = self._iv
        if start:
            iv = read_exactly(self._data, start - _AES_BLOCK_BYTES, _AES_BLOCK_BYTES)
        decryptor = Cipher(algorithms.AES(self._key), modes.CBC(iv)).decryptor()
        plaintext = decryptor.update(read_exactly(self._data, start, aligned_end - start))
        return plaintext[offset - start : end - start]


@lru_cache(MAX_PASSWORD_COUNT)
def _derive_key(password: str, cycles_exponent: int, salt: bytes) -> bytes:
    """Cached, because it is slow by design and all folders of an archive share the salt."""
    return calculate_key(password.encode("utf-16-le"), cycles_exponent, salt, "sha256")


def create_stages(coders: list[Coder], size: int) -> list[Any]:
    """Return the decompressor and the filters that follow it, for an output of `size` bytes."""
    try:
        return SevenZipDecompressor(coders, 0, [size] * len(coders), None).chain
    except UnsupportedCompressionMethodError as error:
        methods = "+".join(coder["method"].hex() for coder in coders)
        raise ContainerError(build_method_problem(f"7z method {methods}").reason) from error
    except Exception as error:  # Each codec has its own exception type for invalid properties.
        raise ContainerError(describe_decoder_error(error)) from error


def decode_folder(coders: list[Coder], size: int, data: RandomAccessSource) -> Iterator[bytes]:
    """`SevenZipDecompressor.decompress` is unsuitable: it buffers input without bound."""
    chunks = read_chunks(data)
    for stage in create_stages(coders, size):
        chunks = _run_stage(stage, chunks, size)
    return chunks


def _run_stage(stage: Any, chunks: Iterator[bytes], remaining_bytes: int) -> Iterator[bytes]:
    # An empty chunk flushes the stage.
    for chunk in chain(filter(None, chunks), [b""]):
        while remaining_bytes > 0:
            max_length = min(remaining_bytes, BLOCK_BYTES)
            try:
                output = stage.decompress(chunk, max_length)
            except Exception as error:  # Each codec has its own exception type.
                raise ContainerError(describe_decoder_error(error)) from error
            yield output[:remaining_bytes]
            remaining_bytes, chunk = remaining_bytes - len(output), b""
            if len(output) != max_length:
                break
        else:
            return
    if remaining_bytes > 0:
        raise ContainerError(TRUNCATED_REASON)

"""The CRC-32 of Ogg pages and MPEG tables."""

import zlib

_CRC_BYTES, _CRC_MASK = 4, 0xFFFFFFFF
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def compute_mpeg_crc(data: bytes | bytearray, initial_value: int) -> bytes:
    """Return the CRC, low byte first. It is zlib's with every bit order reversed, not inverted."""
    crc = zlib.crc32(data.translate(_REVERSED_BITS), initial_value ^ _CRC_MASK) ^ _CRC_MASK
    return crc.to_bytes(_CRC_BYTES).translate(_REVERSED_BITS)

"""PKWARE's traditional zip cipher. `zipfile` implements it in Python, at about 1 MB/s."""

import zlib

from sensiscan.kernels.native import ffi, lib

ZipCryptoKeys = tuple[int, ...]

_INITIAL_KEYS = (0x12345678, 0x23456789, 0x34567890)
# The cipher uses CRC-32 without the inversions that `zlib.crc32` applies before and after.
_ALL_BITS = 0xFFFFFFFF
_CRC_TABLE = ffi.new(
    "uint32_t[]", [zlib.crc32(bytes([value]), _ALL_BITS) ^ _ALL_BITS for value in range(256)]
)


def derive_keys(password: bytes) -> ZipCryptoKeys:
    return _run_cipher(_INITIAL_KEYS, password, is_ciphertext=False)[1]


def decrypt_bytes(keys: ZipCryptoKeys, ciphertext: bytes) -> tuple[bytes, ZipCryptoKeys]:
    """Return the plaintext, and the keys for the bytes that follow."""
    return _run_cipher(keys, ciphertext, is_ciphertext=True)


def _run_cipher(
    keys: ZipCryptoKeys, data: bytes, is_ciphertext: bool
) -> tuple[bytes, ZipCryptoKeys]:
    state, buffer = ffi.new("uint32_t[3]", keys), bytearray(data)
    pointer = ffi.from_buffer("uint8_t[]", buffer)
    lib.run_zipcrypto(_CRC_TABLE, state, pointer, len(buffer), is_ciphertext)
    return bytes(buffer), tuple(state)

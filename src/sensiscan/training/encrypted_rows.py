"""Encrypts the rows of a feature matrix so that any of them can be read alone."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

_AES_BLOCK_BYTES = 16


def derive_key(secret: bytes, name: str) -> bytes:
    """Each matrix needs its own key, or two would share a keystream."""
    return hashlib.sha256(secret + name.encode()).digest()


def apply_keystream(key: bytes, rows: NDArray[Any], row_indices: NDArray[Any]) -> NDArray[Any]:
    """Encrypt or decrypt with AES in counter mode; a counter is (row index, block index)."""
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    data = np.ascontiguousarray(rows).view(np.uint8)
    row_count, row_bytes = data.shape
    block_count = -(-row_bytes // _AES_BLOCK_BYTES)
    counters = np.empty((row_count, block_count, 2), np.uint64)
    counters[..., 0], counters[..., 1] = row_indices[:, None], np.arange(block_count)
    blocks = Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(counters.tobytes())
    keystream = np.frombuffer(blocks, np.uint8).reshape(row_count, block_count * _AES_BLOCK_BYTES)
    return (data ^ keystream[:, :row_bytes]).view(rows.dtype)


class EncryptedRows:
    """Stands in for a memory-mapped matrix, and decrypts only the rows that are indexed."""

    def __init__(self, key: bytes, ciphertext: NDArray[Any]) -> None:
        self._key, self._ciphertext = key, ciphertext
        self._row_indices = np.arange(len(ciphertext))

    def __len__(self) -> int:
        return len(self._ciphertext)

    def __getitem__(self, rows: slice | NDArray[Any]) -> NDArray[Any]:
        return apply_keystream(self._key, self._ciphertext[rows], self._row_indices[rows])

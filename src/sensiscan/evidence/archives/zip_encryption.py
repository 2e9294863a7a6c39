"""Decrypts zip members: WinZip AES (AE-1 and AE-2) and PKWARE's traditional cipher, ZipCrypto."""

import hashlib
import hmac
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress

from Cryptodome.Cipher import AES
from Cryptodome.Util import Counter

from sensiscan.evidence.archives.chunk_decoder import read_chunks
from sensiscan.evidence.archives.members import is_decrypted
from sensiscan.evidence.archives.zip_methods import STORED
from sensiscan.evidence.archives.zip_records import (
    FLAG_HAS_DESCRIPTOR,
    ZipRecord,
    find_extra_field,
)
from sensiscan.evidence.container_types import ContainerError, describe_corruption
from sensiscan.evidence.containers.sources import SourceSlice, read_exactly
from sensiscan.evidence.containers.streams import ChecksummedSource
from sensiscan.evidence.registry import describe_encryption, describe_missing_password
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.kernels.zipcrypto import ZipCryptoKeys, decrypt_bytes, derive_keys
from sensiscan.passwords import get_passwords

_AES_METHOD, _EXTRA_AES, _FLAG_STRONG_ENCRYPTION = 99, 0x9901, 0x40
_AES_FIELD = struct.Struct("<4xBH")  # strength, compression method
_AES_KEY_BYTES = {1: 16, 2: 24, 3: 32}
_VERIFIER_BYTES, _MAC_BYTES, _PBKDF2_ITERATIONS = 2, 10, 1000
_ZIPCRYPTO_HEADER_BYTES = 12
_CHECKPOINT_BYTES = 1 << 14
# A zip does not record the encoding of its password. Windows programs use the system's code page.
_PASSWORD_ENCODINGS = ("utf-8", "cp437", "cp850", "cp1252", "cp866", "cp1251", "gbk", "cp932")

Decompress = Callable[[RandomAccessSource, int], RandomAccessSource]
"""Takes a member's data and its compression method, and returns its content."""


class _AesSource:
    """AES-CTR with a little-endian counter that starts at 1."""

    def __init__(self, ciphertext: RandomAccessSource, key: bytes) -> None:
        self._ciphertext, self._key, self.size = ciphertext, key, ciphertext.size

    def read_at(self, offset: int, length: int) -> bytes:
        block_index, skipped = divmod(offset, AES.block_size)
        counter = Counter.new(AES.block_size * 8, initial_value=block_index + 1, little_endian=True)
        cipher = AES.new(self._key, AES.MODE_CTR, counter=counter)
        return cipher.decrypt(bytes(skipped) + self._ciphertext.read_at(offset, length))[skipped:]


class _AuthenticatedSource(ChecksummedSource):
    """AE-2 omits the CRC. Both versions end in an HMAC of the ciphertext."""

    def __init__(self, content: RandomAccessSource, size: int, data: SourceSlice, key: bytes):
        super().__init__(content, size, 0)
        self._data, self._mac_key = data, key

    def verify_checksum(self, crc: int) -> bool:
        mac = hmac.new(self._mac_key, digestmod="sha1")
        ciphertext = SourceSlice(self._data, 0, self._data.size - _MAC_BYTES)
        with suppress(ContainerError):
            for chunk in read_chunks(ciphertext):
                mac.update(chunk)
            return mac.digest()[:_MAC_BYTES] == self._data.read_at(ciphertext.size, _MAC_BYTES)
        return False


class _ZipCryptoSource:
    """The keys depend on all earlier plaintext, so they are saved at regular offsets."""

    is_sequential = True

    def __init__(self, ciphertext: RandomAccessSource, keys: ZipCryptoKeys) -> None:
        self._ciphertext, self.size = ciphertext, ciphertext.size
        self._checkpoints = [keys]

    def read_at(self, offset: int, length: int) -> bytes:
        end, fragments = min(offset + length, self.size), []
        index = min(offset // _CHECKPOINT_BYTES, len(self._checkpoints) - 1)
        while max(offset, start := index * _CHECKPOINT_BYTES) < end:
            ciphertext = self._ciphertext.read_at(start, min(_CHECKPOINT_BYTES, end - start))
            plaintext, keys = decrypt_bytes(self._checkpoints[index], ciphertext)
            index += 1
            if index == len(self._checkpoints) and len(plaintext) == _CHECKPOINT_BYTES:
                self._checkpoints.append(keys)
            if fragment := plaintext[max(0, offset - start) :]:
                fragments.append(fragment)
        return b"".join(fragments)


class ZipDecryptor:
    """Opens the encrypted members of one archive, which may each have another password."""

    def __init__(self, decompress: Decompress, heartbeat: Callable[[], None]) -> None:
        self._decompress, self._heartbeat = decompress, heartbeat
        self._passwords = list(dict.fromkeys(_encode_passwords()))
        self._confirmed: set[bytes] = set()

    def open_member(self, record: ZipRecord, data: RandomAccessSource) -> RandomAccessSource:
        if record.flags & _FLAG_STRONG_ENCRYPTION:
            raise ContainerError(describe_encryption("PKWARE's strong encryption"))
        open_data = self._open_aes if record.method == _AES_METHOD else self._open_zipcrypto
        if (content := open_data(record, data)) is None:
            raise ContainerError(describe_missing_password("zip"))
        return content

    def _open_aes(self, record: ZipRecord, data: RandomAccessSource) -> RandomAccessSource | None:
        field = find_extra_field(record.extra, _EXTRA_AES).ljust(_AES_FIELD.size, b"\0")
        strength, method = _AES_FIELD.unpack_from(field)
        if not (key_bytes := _AES_KEY_BYTES.get(strength)):
            raise ContainerError(describe_corruption(f"an invalid AES strength, {strength}"))
        header = read_exactly(data, 0, key_bytes // 2 + _VERIFIER_BYTES)
        salt, verifier = header[:-_VERIFIER_BYTES], header[-_VERIFIER_BYTES:]
        body = SourceSlice(data, len(header), data.size - len(header))
        damaged_member = None
        for password in sorted(self._passwords, key=lambda other: other not in self._confirmed):
            self._heartbeat()
            length = 2 * key_bytes + _VERIFIER_BYTES
            keys = hashlib.pbkdf2_hmac("sha1", password, salt, _PBKDF2_ITERATIONS, length)
            if keys.endswith(verifier):
                plaintext = _AesSource(
                    SourceSlice(body, 0, body.size - _MAC_BYTES), keys[:key_bytes]
                )
                content, mac_key = (
                    self._decompress(plaintext, method),
                    keys[key_bytes : 2 * key_bytes],
                )
                member = _AuthenticatedSource(content, record.size, body, mac_key)
                # One wrong password in 65,536 passes the verifier.
                if password in self._confirmed or member.verify_checksum(0):
                    self._confirmed.add(password)
                    return member
                damaged_member = member
        return damaged_member

    def _open_zipcrypto(
        self, record: ZipRecord, data: RandomAccessSource
    ) -> RandomAccessSource | None:
        header = read_exactly(data, 0, _ZIPCRYPTO_HEADER_BYTES)
        is_streamed = record.flags & FLAG_HAS_DESCRIPTOR
        check_byte = record.dos_time >> 8 if is_streamed else record.crc >> 24
        trials = ((each, *decrypt_bytes(derive_keys(each), header)) for each in self._passwords)
        matches = {each: keys for each, plaintext, keys in trials if plaintext[-1] == check_byte}
        body = SourceSlice(data, len(header), data.size - len(header))
        # One wrong password in 256 passes the check byte.
        for password, keys in matches.items():
            with suppress(ContainerError):
                content = self._decompress(_ZipCryptoSource(body, keys), record.method)
                is_certain = len(matches) == 1 and password in self._confirmed
                is_stored = record.method == STORED
                if is_certain or is_decrypted(content, record.size, record.crc, is_stored):
                    self._confirmed.add(password)
                    return ChecksummedSource(content, record.size, record.crc)
        return None


def _encode_passwords() -> Iterator[bytes]:
    for password in get_passwords():
        for encoding in _PASSWORD_ENCODINGS:
            with suppress(UnicodeEncodeError):
                yield password.encode(encoding)

"""Unlocks LUKS with AES-XTS, the default cipher of cryptsetup.

libluksde reads the other ciphers, but neither LUKS2 nor a password that is not ASCII. Names follow
the LUKS2 On-Disk Format Specification, whose header is JSON.
"""

import hashlib
import json
import struct
from base64 import b64decode, b64encode
from typing import Any

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.argon2 import Argon2i, Argon2id

from sensiscan.evidence.container_types import ContainerError, ContainerInput
from sensiscan.evidence.containers.sources import SourceSlice, read_exactly
from sensiscan.evidence.disk_images.libyal import SingleVolume
from sensiscan.evidence.registry import describe_encryption, describe_missing_password
from sensiscan.formats.container_signatures import SECTOR_BYTES, RandomAccessSource
from sensiscan.passwords import get_passwords

_VERSION_2_PREFIX = struct.Struct(">6xHQ")  # version, header size
# Hash name, payload sector, key size, and the digest of the key with its salt and iteration count.
_VERSION_1_HEADER = struct.Struct(">72x32s2I20s32sI40x")
_VERSION_1_KEYSLOT = struct.Struct(">2I32sI4x")  # state, iteration count, salt, first sector
_VERSION_1_KEYSLOT_COUNT, _VERSION_1_ACTIVE_STATE = 8, 0x00AC71F3
_BINARY_HEADER_BYTES, _MAX_HEADER_BYTES = 4096, 4 << 20
_CIPHER = "aes-xts-plain64"
_TWEAK_BYTES = 16
_SECTOR_SIZES = (512, 1024, 2048, 4096)
_STRIPE_COUNT, _KEY_SIZES = 4000, (32, 64)
_MAX_ARGON2_KIB = 4 << 20
_ARGON2_VARIANTS: dict[str, type[Argon2i | Argon2id]] = {"argon2i": Argon2i, "argon2id": Argon2id}
_UNSUPPORTED_REASON = describe_encryption(
    f"LUKS that is corrupt, partly encrypted or not {_CIPHER}"
)


class _XtsSource:
    def __init__(
        self, ciphertext: RandomAccessSource, key: bytes, sector_bytes: int, first_tweak: int = 0
    ) -> None:
        self._ciphertext, self._algorithm = ciphertext, algorithms.AES(key)
        self._sector_bytes, self._first_tweak = sector_bytes, first_tweak
        self.size = ciphertext.size - ciphertext.size % sector_bytes

    def read_at(self, offset: int, length: int) -> bytes:
        end, step = min(offset + length, self.size), self._sector_bytes
        if offset >= end:
            return b""
        start = offset - offset % step
        data = read_exactly(self._ciphertext, start, end + -end % step - start)
        sectors = (self._decrypt(start + i, data[i : i + step]) for i in range(0, len(data), step))
        return b"".join(sectors)[offset - start : end - start]

    def _decrypt(self, offset: int, sector: bytes) -> bytes:
        # The tweak counts 512-byte units, whatever the sector size.
        tweak = (self._first_tweak + offset // SECTOR_BYTES).to_bytes(_TWEAK_BYTES, "little")
        return Cipher(self._algorithm, modes.XTS(tweak)).decryptor().update(sector)


def open_luks(volume: ContainerInput) -> SingleVolume:
    try:
        return SingleVolume(_unlock_segment(volume))
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise ContainerError(_UNSUPPORTED_REASON) from error


def _read_header(source: RandomAccessSource) -> Any:
    binary_header = read_exactly(source, 0, _BINARY_HEADER_BYTES)
    version, header_bytes = _VERSION_2_PREFIX.unpack_from(binary_header)
    if version == 1:
        return _convert_version_1_header(binary_header)
    text = source.read_at(0, min(header_bytes, _MAX_HEADER_BYTES))[_BINARY_HEADER_BYTES:]
    return json.loads(text.partition(b"\0")[0])


def _convert_version_1_header(header: bytes) -> Any:
    hash_field, payload_sector, key_bytes, digest, *digest_kdf = _VERSION_1_HEADER.unpack_from(
        header
    )
    hash_name = hash_field.rstrip(b"\0").decode()

    def describe_kdf(salt: bytes, iterations: int) -> dict[str, object]:
        return {
            "type": "pbkdf2",
            "hash": hash_name,
            "salt": b64encode(salt),
            "iterations": iterations,
        }

    keyslots = {}
    for index in range(_VERSION_1_KEYSLOT_COUNT):
        offset = _VERSION_1_HEADER.size + index * _VERSION_1_KEYSLOT.size
        state, iterations, salt, sector = _VERSION_1_KEYSLOT.unpack_from(header, offset)
        if state == _VERSION_1_ACTIVE_STATE:
            area = {"offset": sector * SECTOR_BYTES, "size": key_bytes * _STRIPE_COUNT}
            keyslots[index] = {
                "key_size": key_bytes,
                "af": {"hash": hash_name},
                "area": area | {"encryption": _CIPHER, "key_size": key_bytes},
                "kdf": describe_kdf(salt, iterations),
            }
    segment = {"offset": payload_sector * SECTOR_BYTES, "size": "dynamic", "iv_tweak": 0}
    digest_fields = {"digest": b64encode(digest), "keyslots": list(keyslots), "segments": [0]}
    return {
        "keyslots": keyslots,
        "segments": {0: segment | {"encryption": _CIPHER, "sector_size": SECTOR_BYTES}},
        "digests": {0: describe_kdf(*digest_kdf) | digest_fields},
    }


def _unlock_segment(volume: ContainerInput) -> RandomAccessSource:
    source = volume.source
    header = _read_header(source)
    ((segment_id, segment),) = header["segments"].items()
    (digest,) = (d for d in header["digests"].values() if segment_id in d["segments"])
    start, first_tweak = int(segment["offset"]), int(segment["iv_tweak"])
    size = source.size - start if segment["size"] == "dynamic" else int(segment["size"])
    is_supported = segment["encryption"] == _CIPHER and segment["sector_size"] in _SECTOR_SIZES
    if not is_supported or "integrity" in segment or min(start, size, first_tweak) < 0:
        raise ContainerError(_UNSUPPORTED_REASON)
    expected_digest = b64decode(digest["digest"])
    for password in get_passwords():
        for keyslot_id in digest["keyslots"]:
            volume.monitor.heartbeat()
            key = _decrypt_keyslot(source, header["keyslots"][keyslot_id], password.encode())
            if _derive_key(digest, key, len(expected_digest)) == expected_digest:
                ciphertext = SourceSlice(source, start, size)
                return _XtsSource(ciphertext, key, segment["sector_size"], first_tweak)
    raise ContainerError(describe_missing_password("LUKS"))


def _decrypt_keyslot(source: RandomAccessSource, keyslot: Any, password: bytes) -> bytes:
    area, key_bytes = keyslot["area"], keyslot["key_size"]
    has_valid_sizes = key_bytes in _KEY_SIZES and area["key_size"] in _KEY_SIZES
    if area["encryption"] != _CIPHER or not has_valid_sizes or int(area["offset"]) < 0:
        raise ContainerError(_UNSUPPORTED_REASON)
    area_key = _derive_key(keyslot["kdf"], password, area["key_size"])
    ciphertext = SourceSlice(source, int(area["offset"]), int(area["size"]))
    stripes = _XtsSource(ciphertext, area_key, SECTOR_BYTES).read_at(0, key_bytes * _STRIPE_COUNT)
    # Merge the stripes of the anti-forensic splitter.
    key = bytes(key_bytes)
    for offset in range(0, len(stripes), key_bytes):
        mask = int.from_bytes(_diffuse_key(key, keyslot["af"]["hash"]) if offset else key)
        key = (mask ^ int.from_bytes(stripes[offset : offset + key_bytes])).to_bytes(key_bytes)
    return key


def _diffuse_key(key: bytes, hash_name: str) -> bytes:
    step = hashlib.new(hash_name).digest_size
    blocks = (key[offset : offset + step] for offset in range(0, len(key), step))
    return b"".join(
        hashlib.new(hash_name, index.to_bytes(4) + block).digest()[: len(block)]
        for index, block in enumerate(blocks)
    )


def _derive_key(kdf: Any, secret: bytes, length: int) -> bytes:
    salt = b64decode(kdf["salt"])
    if kdf["type"] == "pbkdf2":
        return hashlib.pbkdf2_hmac(kdf["hash"], secret, salt, kdf["iterations"], length)
    if kdf["memory"] > _MAX_ARGON2_KIB:
        raise ContainerError(_UNSUPPORTED_REASON)
    argon2 = _ARGON2_VARIANTS[kdf["type"]](
        salt=salt,
        length=length,
        iterations=kdf["time"],
        lanes=kdf["cpus"],
        memory_cost=kdf["memory"],
    )
    return argon2.derive(secret)

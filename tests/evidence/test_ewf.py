import random
import zlib

import pytest

from sensiscan.evidence.container_types import CorruptRangeError
from sensiscan.evidence.containers.sources import HostFileSet
from tests.evidence.builders import run_tool, write_file

pytestmark = pytest.mark.usefixtures("images_extra")
CHUNK_BYTES = 32768


def build_disk():
    """Return chunks that cover every storage encoding, with a short one at the end."""
    rng = random.Random(0)
    zlib_stream = zlib.compress(b"decoy!!!" * (CHUNK_BYTES // 8))
    chunk_builders = (
        lambda: bytes(CHUNK_BYTES),
        lambda: rng.randbytes(CHUNK_BYTES),
        lambda: rng.randbytes(CHUNK_BYTES // 2).hex().encode(),
        lambda: zlib_stream + rng.randbytes(CHUNK_BYTES - len(zlib_stream)),
    )
    return b"".join(build_chunk() for build_chunk in chunk_builders * 25) + b"the end!" * 64


def acquire_image(directory, data, *options):
    run_tool(
        "ewfacquire", "-uq", "-t", directory / "disk", *options, write_file(directory, "raw", data)
    )
    return min(directory.glob("disk.*"))


def open_image(path):
    from sensiscan.evidence.disk_images.ewf import EwfImage

    return EwfImage(HostFileSet().open_input(str(path)))


@pytest.mark.parametrize("ewf_variant", ["encase6", "encase2", "ftk", "smart"])
@pytest.mark.parametrize("compression", ["none", "empty-block", "best"])
def test_every_chunk_reads_as_it_was_acquired(tmp_path, ewf_variant, compression):
    data = build_disk()
    image = open_image(
        acquire_image(tmp_path, data, "-f", ewf_variant, "-c", compression, "-S", "1MiB")
    )
    offsets = [*range(0, len(data), CHUNK_BYTES)] * 3
    random.Random(0).shuffle(offsets)
    for offset in offsets:
        assert image.read_at(offset + 1, CHUNK_BYTES) == data[offset + 1 : offset + 1 + CHUNK_BYTES]


def test_corrupt_compressed_chunk_raises_on_every_read(tmp_path):
    data = random.Random(0).randbytes(50 * CHUNK_BYTES).hex().encode()
    path = acquire_image(tmp_path, data, "-c", "fast")
    stored = bytearray(path.read_bytes())
    stored[len(stored) // 2] ^= 1
    path.write_bytes(stored)
    image, corrupt_offsets = open_image(path), []
    for offset in [*range(0, len(data), CHUNK_BYTES)] * 2:
        try:
            assert image.read_at(offset, CHUNK_BYTES) == data[offset : offset + CHUNK_BYTES]
        except CorruptRangeError:
            corrupt_offsets.append(offset)
    assert corrupt_offsets == [corrupt_offsets[0]] * 2

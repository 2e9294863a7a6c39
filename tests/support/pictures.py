"""Generated pictures in every supported format."""

import io
import struct

import numpy as np
from PIL import Image


def make_picture(red=0.9, size=(320, 240), seed=0):
    """Return a textured picture whose mean red value is about `red`."""
    blocks = np.random.default_rng(seed).integers(0, 256, (24, 32, 3), np.uint8)
    blocks[..., 0] = round(255 * red)
    return Image.fromarray(blocks).resize(size, Image.Resampling.BICUBIC)


def encode_picture(image, format_name="JPEG", **options):
    stream = io.BytesIO()
    if format_name == "HEIF":
        import pillow_heif

        heif = pillow_heif.from_pillow(image)
        for other in options.pop("append_images", ()):
            heif.add_from_pillow(other)
        heif.save(stream, enc_params={"preset": "ultrafast"}, **options)
    else:
        image.save(stream, format_name, **options)
    return stream.getvalue()


def encode_raw(preview, orientation=1, magic=b"II*\0"):
    """Return a DNG-like file: one directory, a thumbnail, `preview`, and lossless sensor data."""
    thumbnail = encode_picture(make_picture(0.0, (160, 120)))
    sensor = b"\xff\xd8\xff\xc4\0\2\xff\xc3\0\x0b\x0e\x10\0\x10\0\1\1\x11\0\xff\xda\0\2"
    data = thumbnail + encode_picture(preview) + sensor
    tags = {256: 4096, 257: 4096, 262: 32803, 273: 8, 274: orientation, 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    return magic + struct.pack("<I", 8 + len(data)) + data + directory

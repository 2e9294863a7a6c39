import io
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from sensiscan.media import picture
from sensiscan.media.picture import PictureReader, decode_picture
from sensiscan.reasons import ReasonCode
from sensiscan.types import Status
from tests.support.pictures import encode_picture, encode_raw, make_picture

FORMATS = ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "GIF", "BMP", "TIFF"]
EXIF_FORMATS = ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF"]


def read_pages(content, **options):
    reader = PictureReader(io.BytesIO(content), "", **options)
    return [page.to_full_rgb() for page in reader.iter_pages()], reader.compute_coverage()


def measure_difference(pixels, image):
    assert pixels.shape[1::-1] == image.size
    return np.abs(pixels.astype(int) - np.asarray(image.convert("RGB"))).mean()


@pytest.mark.parametrize("format_name", [*FORMATS, "JPEG2000", "PPM"])
def test_every_format_decodes(format_name):
    image = make_picture()
    (pixels,), coverage = read_pages(encode_picture(image, format_name))
    assert (coverage.status, coverage.reason) == (Status.COMPLETE, None)
    assert measure_difference(pixels, image) < 10


@pytest.mark.parametrize(
    ("format_name", "orientation"),
    [*(("JPEG", n) for n in range(1, 9)), *((name, 6) for name in EXIF_FORMATS), ("TIFF", 3)],
)
def test_pixels_and_size_are_upright(format_name, orientation):
    image = make_picture()
    exif = image.getexif()
    exif[ExifTags.Base.Orientation] = orientation
    content = encode_picture(make_picture(), format_name, exif=exif.tobytes())
    (pixels,), coverage = read_pages(content)
    upright = ImageOps.exif_transpose(image)
    assert measure_difference(pixels, upright) < 10
    assert (coverage.metadata.width, coverage.metadata.height) == upright.size


@pytest.mark.parametrize("format_name", EXIF_FORMATS)
def test_time_device_and_position(format_name):
    exif, tag = Image.Exif(), ExifTags.Base
    exif[tag.Make], exif[tag.Model] = "Acme", "X1"
    exif[ExifTags.IFD.Exif] = {
        tag.DateTimeOriginal: "2024:05:06 07:08:09",
        tag.OffsetTimeOriginal: "+02:00",
    }
    exif[ExifTags.IFD.GPSInfo] = {1: "S", 2: (8.0, 30.0, 0.0), 3: "W", 4: (9.0, 7.0, 30.0)}
    _, coverage = read_pages(encode_picture(make_picture(), format_name, exif=exif.tobytes()))
    assert coverage.metadata.tags == {
        "creation_time": "2024-05-06T07:08:09+02:00",
        "make": "Acme",
        "model": "X1",
        "location": "-08.500000-009.125000/",
    }


@pytest.mark.parametrize(
    ("format_name", "options"),
    [
        *((name, {}) for name in ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "HEIF", "AVIF")),
        ("JPEG", {"progressive": True}),
        ("WEBP", {"lossless": True}),
    ],
)
def test_truncated_picture_is_partial(format_name, options):
    content = encode_picture(make_picture(), format_name, **options)
    pages, coverage = read_pages(content[: len(content) * 2 // 3])
    assert ReasonCode.TRUNCATED in coverage.reason.codes
    if format_name == "AVIF" and not pages:  # An AV1 decoder refuses an incomplete tile.
        assert coverage.status is Status.UNREADABLE
    else:
        assert (coverage.status, len(pages)) == (Status.PARTIAL, 1)


@pytest.mark.parametrize("ending", [b"\xff\xd9", bytes(50_000)], ids=["end marker", "zeros"])
def test_jpeg_with_lost_blocks_is_partial(ending):
    content = encode_picture(make_picture())
    assert read_pages(content[: len(content) // 2] + ending)[1].status is Status.PARTIAL


def test_padding_before_the_end_marker_is_not_damage():
    content = encode_picture(make_picture())
    assert read_pages(content[:-2] + bytes(20) + content[-2:])[1].status is Status.COMPLETE


@pytest.mark.parametrize("mode", ["L", "CMYK", "P", "LA", "I;16", "1"])
def test_colour_modes(mode):
    grey = make_picture().convert("L").point(lambda value: 255 * (value > 150))
    image = grey.convert(mode)
    if mode == "I;16":
        image = Image.fromarray(np.asarray(grey).astype(np.uint16) * 16)
    (pixels,), _ = read_pages(encode_picture(image, "JPEG" if mode == "CMYK" else "PNG"))
    assert measure_difference(pixels, grey) < 10


def test_transparency_hides_neither_a_drawing_nor_a_picture():
    drawing = Image.new("RGBA", (100, 100))
    drawing.paste((0, 0, 0, 255), (0, 0, 50, 100))
    (pixels,), _ = read_pages(encode_picture(drawing, "PNG"))
    assert (pixels[0, 0, 0], pixels[0, -1, 0]) == (0, 192)
    hidden = make_picture()
    hidden.putalpha(drawing.getchannel("A").resize(hidden.size))
    assert measure_difference(read_pages(encode_picture(hidden, "PNG"))[0][0], hidden) == 0


@pytest.mark.parametrize("format_name", ["JPEG", "BMP"])
@pytest.mark.parametrize("exact", [False, True])
def test_large_picture_is_reduced(format_name, exact):
    image = make_picture(size=(2000, 1200))
    (pixels,), coverage = read_pages(encode_picture(image, format_name), exact=exact)
    assert measure_difference(pixels, image.reduce(4)) < 5
    assert coverage.metadata.width == 2000


@pytest.mark.parametrize("format_name", ["JPEG", "PNG"])
@pytest.mark.parametrize("side", [16_000, 60_000])
def test_pixel_limit(format_name, side):
    content = bytearray(encode_picture(make_picture(), format_name))
    if format_name == "PNG":
        struct.pack_into(">II", content, 16, side, side)
        struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    else:
        struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, side, side)
    _, coverage = read_pages(bytes(content))
    assert (coverage.status, coverage.reason.codes) == ("skipped", (ReasonCode.LIMIT_EXCEEDED,))


def test_page_limit_and_truncated_page_list(monkeypatch):
    first, *others = (make_picture(seed=seed) for seed in range(3))
    content = encode_picture(first, "TIFF", save_all=True, append_images=others)
    assert measure_difference(decode_picture(io.BytesIO(content), 2).to_full_rgb(), others[1]) == 0
    assert decode_picture(io.BytesIO(content), 3) is None
    assert read_pages(content[: len(content) // 3 + 1])[1].status is Status.PARTIAL
    monkeypatch.setattr(picture, "MAX_PAGE_COUNT", 2)
    pages, coverage = read_pages(content)
    assert (len(pages), coverage.status) == (2, Status.PARTIAL)


@pytest.mark.parametrize("magic", [b"II*\0", b"IIRO", b"IIU\0"])
def test_raw_file_gives_its_largest_preview(magic):
    preview = make_picture()
    (pixels,), coverage = read_pages(encode_raw(preview, orientation=8, magic=magic))
    assert (coverage.status, coverage.metadata.container) == (Status.COMPLETE, "raw")
    assert measure_difference(pixels, preview.rotate(90, expand=True)) < 10


def test_raw_file_with_only_a_thumbnail_is_partial():
    assert read_pages(encode_raw(make_picture(size=(80, 60))))[1].status is Status.PARTIAL


@pytest.mark.parametrize("format_name", FORMATS)
def test_corrupt_content_never_raises(format_name):
    rng = np.random.default_rng(0)
    content = encode_picture(make_picture(size=(96, 64)), format_name)
    for _ in range(25):
        mutated = np.frombuffer(content, np.uint8)[: rng.integers(8, 2 * len(content))].copy()
        mutated[rng.integers(0, min(400, len(mutated)), 2)] ^= np.uint8(1 << rng.integers(8))
        pages, coverage = read_pages(mutated.tobytes())
        assert bool(pages) == (coverage.status in (Status.COMPLETE, Status.PARTIAL))
        assert coverage.reason or coverage.status is Status.COMPLETE

"""Decodes the pages of a picture, upright and at a reduced size, and reports the coverage."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from typing import BinaryIO

import numpy as np
from av import VideoFrame
from PIL import Image, ImageFile, JpegImagePlugin, TiffImagePlugin

from sensiscan.formats.signatures import JPEG_START, get_first_box_type
from sensiscan.media import camera_raw
from sensiscan.media.colour import Pixels
from sensiscan.media.frame import DecodedFrame, FrameGeometry
from sensiscan.media.picture_pixels import decode_jpeg, decode_page
from sensiscan.media.picture_tags import ExifDirectories
from sensiscan.reasons import Reason, ReasonCode, join_reasons
from sensiscan.types import MIN_PICTURE_SIDE, Coverage, Status, VideoMetadata

MAX_PICTURE_PIXELS = 250_000_000
MAX_PICTURE_BYTES = 512 << 20
MAX_PAGE_COUNT, MAX_TOTAL_PIXELS = 1000, 10 * MAX_PICTURE_PIXELS
MIN_DECODED_SIDE = 500
"""An eighth of a 12-megapixel photograph, and about the 512 pixels that PDQ's reference uses."""

# Pillow's other plugins are not used: some have no signature, and one runs Ghostscript.
_FORMATS = ("PNG", "GIF", "BMP", "WEBP", "TIFF", "AVIF", "ICO", "JPEG2000", "PSD", "PPM", "DDS")
_PAGED_FORMATS = ("TIFF", "HEIF", "GIF")
_MIN_PREVIEW_SIDE = 256
_MAX_PADDING_RATIO = 20

_ICON = ReasonCode.ICON.describe(f"an icon: both sides are under {MIN_PICTURE_SIDE} pixels")
_TRUNCATED = ReasonCode.TRUNCATED.describe("the picture is truncated")
_CORRUPT = ReasonCode.CORRUPT_FRAMES.describe("the picture is corrupt or incomplete")
_UNDECODABLE = ReasonCode.UNDECODABLE_PICTURE.describe(
    "no pixel could be decoded: the picture is damaged, or its format is not supported"
)
_THUMBNAIL_ONLY = ReasonCode.UNEXAMINED_DATA.describe(
    f"a camera's raw file whose largest preview is under {_MIN_PREVIEW_SIDE} pixels"
)
_TOO_MANY_PIXELS = ReasonCode.LIMIT_EXCEEDED.describe(
    f"over the limit of {MAX_PICTURE_PIXELS:,} pixels in a picture"
)
_TOO_MANY_PAGES = ReasonCode.LIMIT_EXCEEDED.describe(
    f"over the limit of {MAX_PAGE_COUNT:,} pages or {MAX_TOTAL_PIXELS:,} pixels in all pages"
)
_TOO_MANY_BYTES = ReasonCode.LIMIT_EXCEEDED.describe(
    f"only the first {MAX_PICTURE_BYTES >> 20} MiB of a picture are decoded"
)


def decode_picture(
    file: BinaryIO, page: int = 0, min_side: int = MIN_DECODED_SIDE, name: str = ""
) -> DecodedFrame | None:
    """Return the page of index `page` for display, even of an icon; None if it does not decode."""
    reader = PictureReader(file, name, min_side, skips_icons=False)
    return next(reader.iter_pages(first=page), None)


def wrap_pixels(rgb: Pixels, page: int = 0) -> DecodedFrame:
    frame = VideoFrame.from_ndarray(np.ascontiguousarray(rgb), "rgb24")
    return DecodedFrame(frame, FrameGeometry(), track=0, time=float(page), is_sampled=True)


class PictureReader:
    """Invalid content never raises; an error in reading `file` does.

    A page's longer side is not reduced below `min_side`, nor its shorter side below half of that.
    """

    def __init__(
        self,
        file: BinaryIO,
        name: str,
        min_side: int = MIN_DECODED_SIDE,
        *,
        exact: bool = False,
        skips_icons: bool = True,
        heartbeat: Callable[[], None] = lambda: None,
    ) -> None:
        self._size_bytes = file.seek(0, io.SEEK_END)
        file.seek(0)
        self._content = file.read(min(self._size_bytes, MAX_PICTURE_BYTES))
        self._name, self._min_side, self._heartbeat = name, min_side, heartbeat
        self._is_exact, self._skips_icons = exact, skips_icons
        self._is_raw, self._directories = False, ExifDirectories({}, {})
        self._problems: list[Reason] = []
        self._format, self._page_count = "", 0
        self._size: tuple[int, int] | None = None
        """That of the first decoded page."""

    def iter_pages(self, first: int = 0) -> Iterator[DecodedFrame]:
        """Yield the pages that decode. A frame's `time` is its page's index."""
        with _configure_pillow():
            self._select_content()
            image = self._open_first_page()
        total_pixels = 0
        for index in count(first) if image else ():
            assert image
            self._heartbeat()
            with _configure_pillow():
                if not self._seek_page(image, index):
                    return
                if index == MAX_PAGE_COUNT or total_pixels > MAX_TOTAL_PIXELS:
                    self._problems.append(_TOO_MANY_PAGES)
                    return
                self._page_count, (width, height) = index + 1, image.size
                frame = None
                if width * height > MAX_PICTURE_PIXELS:
                    self._problems.append(_TOO_MANY_PIXELS)
                elif max(width, height) >= MIN_PICTURE_SIDE or not self._skips_icons:
                    total_pixels += width * height
                    frame = self._decode_frame(image, index)
            if frame:
                yield frame

    def compute_coverage(self) -> Coverage:
        """Requires that `iter_pages` was exhausted."""
        problems = list(dict.fromkeys(self._problems))
        if problems and self._size_bytes > MAX_PICTURE_BYTES:
            problems = [_TOO_MANY_BYTES]
        if self._size is None:
            if _TOO_MANY_PIXELS in problems:
                return Coverage(Status.SKIPPED, _TOO_MANY_PIXELS)
            if self._page_count and not (problems or self._is_raw):
                return Coverage(Status.NOT_VIDEO, _ICON)
            causes = (problem for problem in problems if problem is not _CORRUPT)
            return Coverage(Status.UNREADABLE, join_reasons(*causes, _UNDECODABLE))
        if self._is_raw and max(self._size) < _MIN_PREVIEW_SIDE:
            problems.append(_THUMBNAIL_ONLY)
        tags = {}
        with suppress(TypeError, ValueError):  # A tag has another type than EXIF defines.
            tags = self._directories.build_tags()
        container = "raw" if self._is_raw else self._format
        metadata = VideoMetadata(container, self._format, *self._size, self._page_count, tags)
        status = Status.PARTIAL if problems else Status.COMPLETE
        return Coverage(status, join_reasons(*problems), metadata=metadata)

    def _select_content(self) -> None:
        """Replace a raw file by its preview, and pad a file that its decoder would refuse."""
        content = self._content
        self._is_raw = camera_raw.is_camera_raw(content, self._name)
        if self._is_raw:
            with suppress(Exception):
                self._directories = camera_raw.read_raw_directories(content)
            self._content = content[camera_raw.find_preview(content) or 0 :]
        elif (size := _read_declared_size(content)) > len(content):
            self._problems.append(_TRUNCATED)
            if size <= min(MAX_PICTURE_BYTES, _MAX_PADDING_RATIO * len(content)):
                self._content = content.ljust(size, b"\0")

    def _open_first_page(self) -> Image.Image | None:
        try:
            image = self._open_image()
        except Image.DecompressionBombError:
            self._problems.append(_TOO_MANY_PIXELS)
        except (ImportError, MemoryError):
            raise
        except Exception:  # Pillow's plugins raise many types on invalid content.
            self._problems.append(_CORRUPT)
        else:
            self._format = str(image.format).lower()
            return image
        return None

    def _open_image(self) -> Image.Image:
        stream = io.BytesIO(self._content)
        if self._content.startswith(JPEG_START):
            # The further pictures of an MPO file follow the first, and so are carved.
            return JpegImagePlugin.JpegImageFile(stream)
        is_heif = get_first_box_type(self._content) == b"ftyp"
        if is_heif and b"avif" not in self._content[: int.from_bytes(self._content[:4])]:
            return _import_heif_plugin()(stream)
        return Image.open(stream, formats=(*_FORMATS, "QOI"))

    def _seek_page(self, image: Image.Image, index: int) -> bool:
        if image.format not in _PAGED_FORMATS or self._is_raw:
            return index == 0
        try:
            image.seek(index)
        except EOFError:
            return False
        except Exception:
            self._problems.append(_CORRUPT)
            return False
        return True

    def _decode_frame(self, image: Image.Image, index: int) -> DecodedFrame | None:
        size, directories = image.size, self._read_directories(image)
        reduction = max(1, min(max(size), 2 * min(size)) // self._min_side)
        if (pixels := self._decode_pixels(image, index, reduction)) is None:
            return None
        # Pillow orients a TIFF itself, and libheif applies the rotation of the container.
        is_upright = image.format in ("TIFF", "HEIF")
        geometry = FrameGeometry() if is_upright else directories.geometry
        if self._size is None:
            self._size, self._directories = geometry.orient_size(*size), directories
        return wrap_pixels(geometry.orient_pixels(pixels), index)

    def _read_directories(self, image: Image.Image) -> ExifDirectories:
        if self._is_raw and self._directories.main:
            return self._directories
        with suppress(Exception):  # Corrupt tags do not affect the pixels.
            # For a PNG, this decodes the pixels, because the tags may follow them.
            source = self._open_image() if _has_trailing_exif(image, self._content) else None
            exif = source.getexif() if source else Image.Image.getexif(image)
            return ExifDirectories.from_exif(exif)
        return ExifDirectories({}, {})

    def _decode_pixels(self, image: Image.Image, index: int, reduction: int) -> Pixels | None:
        try:
            if image.format == "JPEG":
                pixels = decode_jpeg(self._content, image.size, reduction, exact=self._is_exact)
                if pixels is not None:
                    return pixels
            return decode_page(image, reduction)
        except MemoryError:
            raise
        except Exception as error:
            if _TRUNCATED not in self._problems:
                self._problems.append(_TRUNCATED if "truncated" in str(error) else _CORRUPT)
        with suppress(Exception), _configure_pillow(tolerates_damage=True):
            image = self._open_image()
            self._seek_page(image, index)
            pixels = decode_page(image, reduction)
            # A decoder that tolerates damage returns a blank picture if it read nothing.
            return pixels if (pixels != pixels[-1, -1]).any() else None
        return None


def _has_trailing_exif(image: Image.Image, content: bytes) -> bool:
    return image.format == "PNG" and "exif" not in image.info and b"eXIf" in content[-(1 << 17) :]


def _read_declared_size(content: bytes) -> int:
    """Return where the data of a WebP, HEIF, AVIF or TIFF file should end, or else 0."""
    if content.startswith(b"RIFF"):
        return 8 + int.from_bytes(content[4:8], "little")
    if content.startswith(tuple(TiffImagePlugin.PREFIXES)):
        with suppress(Exception):
            tags = TiffImagePlugin.TiffImageFile(io.BytesIO(content)).tag_v2
            offsets, sizes = (
                tags[TiffImagePlugin.STRIPOFFSETS],
                tags[TiffImagePlugin.STRIPBYTECOUNTS],
            )
            return int(max(map(sum, zip(offsets, sizes, strict=True))))
    offset = 0
    while get_first_box_type(content) == b"ftyp" and (header := content[offset : offset + 16]):
        size = int.from_bytes(header[:4])
        size = int.from_bytes(header[8:]) if size == 1 else size
        if get_first_box_type(header) == b"mdat":
            return offset + size
        offset += size if size >= 8 else len(content)
    return 0


@cache
def _import_heif_plugin() -> Callable[[BinaryIO], Image.Image]:
    from pi_heif import HeifImageFile, options

    options.DECODE_THREADS = 1
    options.THUMBNAILS = options.DEPTH_IMAGES = options.AUX_IMAGES = False
    return HeifImageFile  # type: ignore[no-any-return]


@contextmanager
def _configure_pillow(*, tolerates_damage: bool = False) -> Iterator[None]:
    """Pillow has these settings only as globals, and prints warnings that quote the evidence."""
    previous = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
    # It raises from twice its limit on.
    Image.MAX_IMAGE_PIXELS = MAX_PICTURE_PIXELS // 2
    ImageFile.LOAD_TRUNCATED_IMAGES = tolerates_damage
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = previous

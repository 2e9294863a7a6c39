"""Creates a report's thumbnails in a worker, so that no clear frame reaches a blurred report."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from sensiscan.exports.html.report_data import Thumbnail
from sensiscan.exports.html.thumbnail_spans import ThumbnailSpans
from sensiscan.exports.originals import OriginalFile, OriginalUnavailableError, open_original_video
from sensiscan.workers.heartbeat import send_heartbeat

if TYPE_CHECKING:
    from sensiscan.media.frame import DecodedFrame

_BLURRED_SAMPLE_COUNT = 12
"""Along the long side. All other detail is discarded."""
_BLURRED_GREY_LEVELS = 16
_BLURRED_SIDE_PIXELS = 120
_CLEAR_SIDE_PIXELS = 320
_MAX_TRACK_COUNT = 8


class ThumbnailRequest(NamedTuple):
    spans: ThumbnailSpans
    pixel_budget: float
    """The number of pixels that may be decoded for the optional spans."""
    track_count: int
    is_clear: bool
    pages: Sequence[int] = ()
    """For a picture, the indices of the pages to show."""
    name: str = ""


def create_thumbnails(original: OriginalFile, request: ThumbnailRequest) -> list[Thumbnail]:
    """Decode every track, because the scores do not record which track caused them."""
    # Imported here, so that only workers load the decoder.
    from sensiscan.media.picture import decode_picture
    from sensiscan.media.seek import SeekTarget, decode_thumbnails

    targets = [SeekTarget(*span) for span in request.spans.required]
    targets += [SeekTarget(*span, required=False) for span in request.spans.optional]
    thumbnails = []
    with open_original_video(original, send_heartbeat) as stream:
        for page in request.pages:
            if picture := decode_picture(stream, page, name=request.name):
                thumbnails.append(Thumbnail(page, 0, encode_thumbnail(picture, request.is_clear)))
        for track in range(0 if request.pages else min(request.track_count, _MAX_TRACK_COUNT)):
            frames = decode_thumbnails(stream, targets, request.pixel_budget, track, send_heartbeat)
            thumbnails += [
                Thumbnail(frame.time, track, encode_thumbnail(frame, request.is_clear))
                for frame in dict.fromkeys(frames)
            ]
    if not thumbnails:
        raise OriginalUnavailableError("no frame could be decoded")
    return thumbnails


def encode_thumbnail(frame: "DecodedFrame", is_clear: bool) -> bytes:
    from sensiscan.exports.jpeg import encode_blurred_jpeg, encode_clear_jpeg

    if is_clear:
        return encode_clear_jpeg(frame, _CLEAR_SIDE_PIXELS)
    return encode_blurred_jpeg(
        frame, _BLURRED_SIDE_PIXELS, _BLURRED_SAMPLE_COUNT, _BLURRED_GREY_LEVELS
    )

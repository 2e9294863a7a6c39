"""Decodes the gallery's thumbnails in supervised workers, and caches them in memory only."""

import os
import threading
from collections.abc import Generator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from functools import partial
from typing import NamedTuple

from sensiscan.errors import SensiscanError
from sensiscan.exports.jpeg import encode_blurred_jpeg, encode_clear_jpeg
from sensiscan.exports.originals import OriginalFile
from sensiscan.media.seek import SeekTarget, decode_thumbnails
from sensiscan.review.decoder_pool import STALL_SECONDS, describe_task_error
from sensiscan.review.frame_server import (
    BLUR_SOURCE_PIXELS,
    open_source,
    pack_message,
    read_picture,
)
from sensiscan.workers.executor import WorkerExecutor
from sensiscan.workers.heartbeat import send_heartbeat
from sensiscan.workers.limits import Limits

_CLEAR_PIXELS, _BLURRED_PIXELS = 320, 60
_MAX_CACHE_BYTES = 256 << 20
_MAX_PICTURE_WORKER_COUNT = 8

_JpegPairs = list[tuple[bytes, bytes]]
_CacheKey = tuple[str, tuple[SeekTarget, ...], int]


class TileRequest(NamedTuple):
    source: OriginalFile
    moments: tuple[SeekTarget, ...]
    """Empty for a picture."""
    page: int

    @property
    def cache_key(self) -> _CacheKey:
        return self.source.sha256, self.moments, self.page


def encode_thumbnails(request: TileRequest) -> _JpegPairs:
    """Return a blurred and a clear JPEG for each moment."""
    if request.moments:
        with open_source(request.source) as file:
            frames = list(decode_thumbnails(file, request.moments, 0, heartbeat=send_heartbeat))
    else:
        frames = [read_picture(request.source, request.page, _CLEAR_PIXELS)]
    if not frames:
        raise SensiscanError("no frame can be decoded")
    return [
        (
            encode_blurred_jpeg(frame, _BLURRED_PIXELS, BLUR_SOURCE_PIXELS),
            encode_clear_jpeg(frame, min(_CLEAR_PIXELS, max(frame.size))),
        )
        for frame in frames
    ]


class ThumbnailPool:
    """Videos have workers of their own, since hashing a large one would delay the pictures."""

    def __init__(self) -> None:
        picture_worker_count = min(os.cpu_count() or 1, _MAX_PICTURE_WORKER_COUNT)
        video_worker_count = max(2, picture_worker_count // 2)
        limits = Limits(picture_worker_count + video_worker_count, STALL_SECONDS)
        self._executor = WorkerExecutor(limits)
        # Queued here, a task can be cancelled without killing a worker.
        self._picture_queue = ThreadPoolExecutor(picture_worker_count)
        self._video_queue = ThreadPoolExecutor(video_worker_count)
        self._cache: dict[_CacheKey, _JpegPairs] = {}
        self._cache_bytes = 0
        self._lock = threading.Lock()

    def iter_messages(self, requests: Mapping[int, TileRequest]) -> Generator[bytes, None, None]:
        """Yield one message for each file id, in order of completion.

        Its header has `id`, and either `error` or the `lengths` of the JPEG pairs that follow.
        """
        futures: dict[Future[_JpegPairs], int] = {}
        for file_id, request in requests.items():
            if cached := self._cache.get(request.cache_key):
                future: Future[_JpegPairs] = Future()
                future.set_result(cached)
            else:
                queue = self._video_queue if request.moments else self._picture_queue
                future = queue.submit(self._load_thumbnails, request)
            futures[future] = file_id
        try:
            for future in as_completed(futures):
                try:
                    pairs = future.result()
                except Exception as error:
                    yield pack_message({"id": futures[future], "error": describe_task_error(error)})
                    continue
                header = {"id": futures[future], "lengths": [list(map(len, p)) for p in pairs]}
                yield pack_message(header, b"".join(jpeg for pair in pairs for jpeg in pair))
        finally:
            for future in futures:
                future.cancel()

    def close(self) -> None:
        for queue in (self._picture_queue, self._video_queue):
            queue.shutdown(wait=False, cancel_futures=True)
        self._executor.close()

    def _load_thumbnails(self, request: TileRequest) -> _JpegPairs:
        if cached := self._cache.get(request.cache_key):
            return cached
        pairs = self._executor.submit(partial(encode_thumbnails, request), retry=False).result()
        with self._lock:
            if self._cache.setdefault(request.cache_key, pairs) is pairs:
                self._cache_bytes += _count_bytes(pairs)
            while self._cache_bytes > _MAX_CACHE_BYTES:
                self._cache_bytes -= _count_bytes(self._cache.pop(next(iter(self._cache))))
        return pairs


def _count_bytes(pairs: _JpegPairs) -> int:
    return sum(len(blurred) + len(clear) for blurred, clear in pairs)

"""Caches descriptors on disk, so that training can stream them and a rerun need not decode.

Descriptors reveal the footage. Those of a case's evidence are therefore encrypted with a key that
exists only in memory, and are removed when the process ends.
"""

import atexit
import hashlib
import io
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO, cast

import cv2
import msgspec
import numpy as np
import platformdirs
from numpy.typing import NDArray

from sensiscan import __version__
from sensiscan.analysis.extraction import FeatureExtractor
from sensiscan.atomic_write import create_staging_directory
from sensiscan.channels.base import ChannelSettings, DescriptorSettings, Features
from sensiscan.errors import DatasetError
from sensiscan.models.base import TrackCoverage
from sensiscan.training.augmentation import write_augmented_copy
from sensiscan.training.dataset import Clip
from sensiscan.training.encrypted_rows import EncryptedRows, apply_keystream, derive_key
from sensiscan.training.progress import Progress
from sensiscan.types import Status

_COVERAGE_FILE_NAME = "viewing.json"
_BATCH_ROWS = 1 << 18
_SECRET_BYTES = 32


class _CachedCoverage(msgspec.Struct):
    duration: float
    motion: list[tuple[float, float]]


@dataclass(frozen=True, slots=True)
class _CacheStore:
    root: Path
    secret: bytes | None = field(default=None, repr=False)

    def get_key(self, entry: Path, channel: ChannelSettings) -> bytes | None:
        name = str(_get_array_paths(entry, channel)[1])
        return derive_key(self.secret, name) if self.secret else None


@dataclass(frozen=True, slots=True)
class TrainingSample:
    """A clip (`copy_index` 0) or an augmented copy of it, whose features are cached."""

    clip: Clip
    copy_index: int
    store: _CacheStore
    coverage: TrackCoverage

    @property
    def is_original(self) -> bool:
        return self.copy_index == 0

    def load_features(self, channel: DescriptorSettings) -> Features:
        """Memory-map the features, so that reading a few snippets of a long video is cheap."""
        copy_index = self.copy_index if channel.supports_augmentation else 0
        entry = _get_entry_path(self.store.root, self.clip, copy_index)
        try:
            features = _map_features(entry, channel)
        except (OSError, ValueError) as error:
            raise DatasetError(f"the feature cache changed while it was in use: {error}") from error
        if key := self.store.get_key(entry, channel):
            return Features(features.times, cast(Any, EncryptedRows(key, features.values)))
        return features

    def iter_feature_batches(self, channel: DescriptorSettings) -> Iterator[Features]:
        for start in range(0, len(self.load_features(channel).times), _BATCH_ROWS):
            # Map again for each batch: pages stay resident for as long as their mapping exists.
            features, rows = self.load_features(channel), slice(start, start + _BATCH_ROWS)
            yield Features(features.times[rows], features.values[rows])


def prepare_samples(
    clips: Sequence[Clip],
    channels: Sequence[DescriptorSettings],
    copy_count: int,
    cache_directory: str | Path | None,
    progress: Progress,
) -> list[TrainingSample]:
    """Cache the missing features. Report and skip clips that cannot be decoded completely."""
    cache_directory = Path(cache_directory or platformdirs.user_cache_path("sensiscan"))
    # Another version of sensiscan or PyAV may compute other features for the same settings.
    cache_root = cache_directory / f"{__version__}-av{version('av')}"
    samples: list[TrainingSample] = []
    try:
        # Descriptors reveal information about the footage, so only their owner may read them.
        cache_root.mkdir(0o700, parents=True, exist_ok=True)
        # The parent owns this directory, because an interrupted worker cannot clean up.
        with create_staging_directory(cache_root) as staging:
            stores = [
                _open_evidence_store(cache_root) if clip.locator else _CacheStore(cache_root)
                for clip in clips
            ]
            tasks = [
                (clip, channels, copy_count, store, staging)
                for clip, store in zip(clips, stores, strict=True)
            ]
            results = progress.run_tasks("Extracting features", _prepare_clip, tasks)
            for clip, result in zip(clips, results, strict=True):
                if isinstance(result, str):
                    progress.report_skipped_video(clip.path, result)
                else:
                    samples += result
    except OSError as error:
        raise DatasetError(f"cannot cache features in {cache_directory}: {error}") from error
    return samples


@cache
def _open_evidence_store(cache_root: Path) -> _CacheStore:
    stack = ExitStack()
    atexit.register(stack.close)
    directory = stack.enter_context(create_staging_directory(cache_root))
    return _CacheStore(directory, os.urandom(_SECRET_BYTES))


def _get_entry_path(cache_root: Path, clip: Clip, copy_index: int) -> Path:
    return cache_root / f"{clip.sha256[:32]}-{copy_index}"


def _get_array_paths(entry: Path, channel: ChannelSettings) -> tuple[Path, Path]:
    stem = f"{channel.name}-{hashlib.sha256(msgspec.json.encode(channel)).hexdigest()[:16]}"
    return entry / f"{stem}.times", entry / f"{stem}.values"


def _map_array(path: Path, dtype: str) -> NDArray[Any]:
    return np.asarray(np.memmap(path, dtype, "r")) if path.stat().st_size else np.empty(0, dtype)


def _map_features(entry: Path, channel: DescriptorSettings) -> Features:
    """Raise ValueError if the two files differ in their row count."""
    times_path, values_path = _get_array_paths(entry, channel)
    times, width = _map_array(times_path, "float64"), sum(g.width for g in channel.column_groups)
    return Features(times, _map_array(values_path, "float16").reshape(len(times), width))


def _read_coverage(entry: Path) -> TrackCoverage:
    cached = msgspec.json.decode((entry / _COVERAGE_FILE_NAME).read_bytes(), type=_CachedCoverage)
    return TrackCoverage(cached.duration, np.reshape(cached.motion, (-1, 2)))


def _is_cached(entry: Path, channel: DescriptorSettings) -> bool:
    """Validate the entry: a crash, a full disk or manual deletion can leave it incomplete."""
    try:
        _read_coverage(entry)
        _map_features(entry, channel)
    except (OSError, ValueError, msgspec.DecodeError):
        return False
    return True


def _prepare_clip(
    clip: Clip,
    channels: Sequence[DescriptorSettings],
    copy_count: int,
    store: _CacheStore,
    staging: Path,
) -> list[TrainingSample] | str:
    """Return the samples of `clip`, or a message that says why it is skipped."""
    cv2.setNumThreads(1)
    samples = []
    augmentable = [channel for channel in channels if channel.supports_augmentation]
    for copy_index in range(copy_count + 1 if augmentable else 1):
        entry = _get_entry_path(store.root, clip, copy_index)
        required = augmentable if copy_index else channels
        if missing := [channel for channel in required if not _is_cached(entry, channel)]:
            with _create_copy_file(store, staging) if copy_index else clip.open() as file:
                if copy_index:
                    write_augmented_copy(clip, copy_index, file)
                if failure := _fill_entry(file, clip.path.name, missing, entry, store, staging):
                    return str(failure)
        samples.append(TrainingSample(clip, copy_index, store, _read_coverage(entry)))
    clip.check_duration(samples[0].coverage.duration)
    return samples


def _create_copy_file(store: _CacheStore, staging: Path) -> BinaryIO:
    """An augmented copy is a playable video, so one of evidence stays in memory."""
    return io.BytesIO() if store.secret else tempfile.TemporaryFile(dir=staging)


def _fill_entry(
    file: BinaryIO,
    name: str,
    channels: Sequence[ChannelSettings],
    entry: Path,
    store: _CacheStore,
    staging: Path,
) -> str | None:
    """Extract the first track's features into `entry`. Return the reason if decoding fails."""
    extractor = FeatureExtractor(file, name, channels, force_motion=True)
    with tempfile.TemporaryDirectory(dir=staging) as directory:
        with ExitStack() as stack:
            outputs = {}
            for channel in channels:
                paths = _get_array_paths(Path(directory), channel)
                outputs[channel] = [stack.enter_context(path.open("wb")) for path in paths]
            for track, channel, features in extractor:
                if track == 0:
                    times_file, values_file = outputs[channel]
                    values = features.values.astype(np.float16)
                    if key := store.get_key(entry, channel):
                        first_row = times_file.tell() // np.float64().nbytes
                        values = apply_keystream(key, values, first_row + np.arange(len(values)))
                    times_file.write(features.times.astype(np.float64).tobytes())
                    values_file.write(values.tobytes())
        track_coverage = extractor.track_coverage.get(0)
        if track_coverage is None or extractor.coverage.status is not Status.COMPLETE:
            return str(extractor.coverage.reason or extractor.coverage.status)
        cached = _CachedCoverage(track_coverage.duration, track_coverage.motion_spans.tolist())
        Path(directory, _COVERAGE_FILE_NAME).write_bytes(msgspec.json.encode(cached))
        entry.mkdir(parents=True, exist_ok=True)
        for path in list(Path(directory).iterdir()):
            path.replace(entry / path.name)
    return None

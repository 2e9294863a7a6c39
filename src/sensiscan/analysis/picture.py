"""Runs the models that apply to a picture over its pages, and decodes each page only once."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

import cv2
import numpy as np

from sensiscan.channels.base import Features
from sensiscan.channels.fingerprint import fingerprint_picture
from sensiscan.channels.frames import FIRST_CLASS_COLUMN, SCORE_COLUMN, NetworkScorer
from sensiscan.channels.semantic import SemanticSettings, preprocess_frame
from sensiscan.kernels.native import FloatArray, PixelArray
from sensiscan.media.frame import DecodedFrame
from sensiscan.media.picture import MIN_DECODED_SIDE, PictureReader, wrap_pixels
from sensiscan.models.base import Model, TrackCoverage
from sensiscan.models.frame.detector import MIN_LABEL_SCORE, EnsembleRule, FrameDetector
from sensiscan.types import MIN_PICTURE_SIDE, Analysis, Coverage, Embeddings, Timeline

_MAX_ASPECT_RATIO, _TILE_ASPECT_RATIO, _TILE_OVERLAP_FRACTION = 2.5, 1.5, 1 / 3
_MAX_TILE_COUNT = 64
_ONE_SECOND = TrackCoverage(1.0, np.empty((0, 2)))


def analyse_picture(
    file: BinaryIO,
    name: str,
    models: Sequence[Model],
    *,
    exact: bool = False,
    heartbeat: Callable[[], None] = lambda: None,
) -> Analysis:
    """Score `file`. A timeline has one score for each page, where a video's has one a second."""
    channels = [channel for model in models for channel in model.detector.channels]
    semantic_channels = {channel for channel in channels if isinstance(channel, SemanticSettings)}
    scorers = {scorer for model in models for scorer in _list_scorers(model)}
    input_sides = (max(scorer.network.get_input_size(1, 1)) for scorer in scorers)
    min_side = max([MIN_DECODED_SIDE, *input_sides])
    reader = PictureReader(file, name, min_side, exact=exact, heartbeat=heartbeat)
    page_indices: list[float] = []
    rows: dict[NetworkScorer, list[FloatArray]] = defaultdict(list)
    vectors: dict[SemanticSettings, list[FloatArray]] = defaultdict(list)
    grey = None
    for page in reader.iter_pages():
        grey = _convert_to_grey(page) if grey is None else grey
        for view in _iter_views(page):
            heartbeat()
            page_indices.append(page.time)
            for scorer in scorers:
                rows[scorer].append(scorer.score_frames([scorer.preprocess_frame(view)]))
            for channel in semantic_channels:
                pixels = preprocess_frame(view.to_rgb)
                vectors[channel].append(channel.load_encoder().embed_images([pixels]))
    coverage = reader.compute_coverage()
    if grey is None or not (metadata := coverage.metadata):
        return Analysis(coverage)
    spans = np.column_stack([page_indices, page_indices])
    embeddings = [
        Embeddings(c.weights, c.load_encoder().engine, 0, spans, np.vstack(v).astype(np.float16))
        for c, v in vectors.items()
    ]
    timelines = {}
    for model in models:
        if isinstance(detector := model.detector, FrameDetector):
            member_rows = [np.vstack(rows[scorer]) for scorer in _list_scorers(model)]
            scores, labels = _combine_rows(detector, member_rows)
            timelines[model.info.sha256] = _build_timeline(page_indices, scores, labels)
        else:
            timelines[model.info.sha256] = _score_embeddings(model, embeddings)
    fingerprint = fingerprint_picture(grey, metadata.width, metadata.height)
    return Analysis(coverage, timelines, embeddings, fingerprint)


def analyse_picture_embeddings(
    coverage: Coverage, stored: Sequence[Embeddings], models: Sequence[Model]
) -> Analysis:
    """Return what `analyse_picture` would for text models, from stored embeddings."""
    return Analysis(coverage, {m.info.sha256: _score_embeddings(m, stored) for m in models})


def _list_scorers(model: Model) -> list[NetworkScorer]:
    detector = model.detector
    return [c.scorer for c in detector.channels] if isinstance(detector, FrameDetector) else []


def _convert_to_grey(page: DecodedFrame) -> PixelArray:
    return np.asarray(cv2.cvtColor(page.to_full_rgb(), cv2.COLOR_RGB2GRAY), np.uint8)


def _iter_views(page: DecodedFrame) -> Iterator[DecodedFrame]:
    """Also yield overlapping tiles of a panorama or a long screenshot, which shrinks to a line."""
    yield page
    short_side, long_side = sorted(page.size)
    if long_side <= _MAX_ASPECT_RATIO * short_side or short_side < MIN_PICTURE_SIDE:
        return
    stride_fraction = 1 - _TILE_OVERLAP_FRACTION
    min_length = long_side / (_MAX_TILE_COUNT * stride_fraction)
    length = math.ceil(max(_TILE_ASPECT_RATIO * short_side, min_length))
    tile_count = 1 + math.ceil((long_side - length) / (length * stride_fraction))
    pixels, is_wide = page.to_full_rgb(), page.size[0] == long_side
    for start in np.linspace(0, long_side - length, tile_count).astype(int):
        tile = slice(start, start + length)
        yield wrap_pixels(pixels[:, tile] if is_wide else pixels[tile])


def _combine_rows(
    detector: FrameDetector, member_rows: Sequence[FloatArray]
) -> tuple[list[float], dict[str, float]]:
    """Return each view's score, and the best score of each class."""
    labels: dict[str, float] = {}
    for channel, rows in zip(detector.channels, member_rows, strict=True):
        class_scores = rows[:, FIRST_CLASS_COLUMN:].max(axis=0)
        for index in np.flatnonzero(class_scores >= MIN_LABEL_SCORE):
            label = channel.scorer.network.classes[index]
            labels[label] = max(float(class_scores[index]), labels.get(label, 0))
    if not isinstance(detector.rule, EnsembleRule):
        return member_rows[0][:, SCORE_COLUMN].tolist(), labels
    views = zip(*member_rows, strict=True)
    features = ([Features(np.zeros(1), row[None]) for row in view] for view in views)
    return [float(detector.rule(each, _ONE_SECOND)[0]) for each in features], labels


def _score_embeddings(model: Model, embeddings: Sequence[Embeddings]) -> Timeline:
    """Score each view as one second of a static video."""
    (channel,) = set(model.detector.channels)
    assert isinstance(channel, SemanticSettings)
    page_indices, scores = [], []
    for stored in (each for each in embeddings if each.weights == channel.weights):
        for span, vector in zip(stored.spans, stored.vectors, strict=True):
            scorer = model.detector.create_scorer()
            scorer.add_features(channel, Features(np.zeros(1), vector[None]))
            score = scorer.finish(_ONE_SECOND).score
            page_indices.append(span[0])
            scores.append(math.nan if score is None else score)
    return _build_timeline(page_indices, scores, {})


def _build_timeline(
    page_indices: Sequence[float], scores: Sequence[float], labels: dict[str, float]
) -> Timeline:
    indices = np.array(page_indices, np.intp)
    page_scores = np.full(indices.max() + 1, np.nan, np.float32)
    np.fmax.at(page_scores, indices, scores)
    best = float(np.fmax.reduce(page_scores))
    return Timeline(None if math.isnan(best) else best, page_scores, labels)

"""MFCC and prosody of 40 ms frames of 16 kHz audio (Moreira 7.1.3)."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sensiscan.kernels.native import FloatArray

SAMPLE_RATE = 16_000
FRAME_SAMPLES = 640
DELTA_RADIUS = 2
_CEPSTRUM_LENGTH = 13
_MEL_BANDS = 26
_MIN_PITCH_HZ, _MAX_PITCH_HZ = 50, 500
_MIN_POWER = 1e-10
_YIN_THRESHOLD = 0.15
_MIN_VOICING = 0.55


@cache
def _build_mel_filters() -> FloatArray:
    """Build triangular filters that are evenly spaced on HTK's mel scale."""
    edges = 700 * np.expm1(np.linspace(0, np.log1p(SAMPLE_RATE / 2 / 700), _MEL_BANDS + 2))
    hertz = np.fft.rfftfreq(FRAME_SAMPLES, 1 / SAMPLE_RATE)
    triangles = [np.interp(hertz, corners, (0, 1, 0)) for corners in sliding_window_view(edges, 3)]
    return np.array(triangles, np.float32).T


@cache
def _build_dct_matrix() -> FloatArray:
    """Build the orthonormal DCT-II."""
    products = np.outer(np.arange(_MEL_BANDS) + 0.5, np.arange(_CEPSTRUM_LENGTH))
    cosines = np.cos(products * np.pi / _MEL_BANDS)
    return np.asarray(cosines / np.linalg.norm(cosines, axis=0), np.float32)


def _compute_deltas(rows: FloatArray) -> FloatArray:
    """Return the regression slope over each row's neighbours, with the end rows replicated."""
    steps = np.arange(-DELTA_RADIUS, DELTA_RADIUS + 1, dtype=np.float32)
    padded = np.pad(rows, ((DELTA_RADIUS, DELTA_RADIUS), (0, 0)), "edge")
    return np.asarray(sliding_window_view(padded, len(steps), axis=0) @ (steps / (steps @ steps)))


def compute_mfcc(frames: FloatArray) -> FloatArray:
    """Return 13 cepstral coefficients for each frame, and their first and second deltas."""
    window = np.hamming(FRAME_SAMPLES + 1)[:-1].astype(np.float32)
    mel_power = np.abs(np.fft.rfft(frames * window)) ** 2 @ _build_mel_filters()
    cepstra = 10 * np.log10(np.maximum(mel_power, _MIN_POWER)) @ _build_dct_matrix()
    deltas = _compute_deltas(cepstra)
    return np.hstack([cepstra, deltas, _compute_deltas(deltas)])


def compute_prosody(frames: FloatArray) -> FloatArray:
    """Return YIN pitch in Hz (0 if unvoiced), YIN voicing, and loudness as power ** 0.3."""
    max_lag, min_lag = SAMPLE_RATE // _MIN_PITCH_HZ, SAMPLE_RATE // _MAX_PITCH_HZ
    signal, width = frames.astype(np.float64), FRAME_SAMPLES - max_lag
    spectra = np.fft.rfft(signal) * np.conj(np.fft.rfft(signal[:, :width], FRAME_SAMPLES))
    energy = np.cumsum(np.pad(signal**2, ((0, 0), (1, 0))), axis=1)
    windows = energy[:, width:] - energy[:, :-width]
    # Column k is for a lag of k + 1 samples.
    difference = (windows[:, :1] + windows - 2 * np.fft.irfft(spectra)[:, : max_lag + 1])[:, 1:]
    difference = np.maximum(difference, 0) + _MIN_POWER
    normalized = difference * np.arange(1, max_lag + 1) / np.cumsum(difference, axis=1)

    before, inner, after = (normalized[:, min_lag - 2 + k : max_lag - 2 + k] for k in range(3))
    troughs = (inner < _YIN_THRESHOLD) & (inner < before) & (inner <= after)
    best = np.where(troughs.any(axis=1), troughs.argmax(axis=1), inner.argmin(axis=1))
    left, minimum, right = (rows[np.arange(len(best)), best] for rows in (before, inner, after))
    shift = (left - right) / np.maximum(2 * (left + right - 2 * minimum), _MIN_POWER)
    voicing, lag = np.clip(1 - minimum, 0, 1), min_lag + best + shift.clip(-0.5, 0.5)
    pitch = np.where(voicing > _MIN_VOICING, SAMPLE_RATE / lag, 0)
    loudness = (energy[:, -1] / FRAME_SAMPLES) ** 0.3
    return np.column_stack([pitch, voicing, loudness]).astype(np.float32)

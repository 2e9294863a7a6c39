"""Compares the audio features with librosa's."""

import librosa
import numpy as np
import pytest

from sensiscan.kernels import audio
from sensiscan.kernels.audio import FRAME_SAMPLES, SAMPLE_RATE

FRAMING = {"hop_length": FRAME_SAMPLES, "center": False}


@pytest.fixture(scope="module")
def voice():
    """Two seconds of harmonics that sweep from 90 to 320 Hz with rising amplitude, plus noise."""
    phase = 2 * np.pi * np.cumsum(np.linspace(90, 320, 2 * SAMPLE_RATE)) / SAMPLE_RATE
    signal = sum(np.sin(k * phase) / k for k in (1, 2, 3)) * np.linspace(0.1, 0.4, 2 * SAMPLE_RATE)
    return (signal + np.random.default_rng(0).normal(0, 0.003, 2 * SAMPLE_RATE)).astype(np.float32)


def test_mfcc_matches_librosa(voice):
    mel = librosa.feature.melspectrogram(
        y=voice,
        sr=SAMPLE_RATE,
        n_fft=FRAME_SAMPLES,
        window="hamming",
        n_mels=26,
        htk=True,
        norm=None,
        **FRAMING,
    )
    rows = [librosa.feature.mfcc(S=librosa.power_to_db(mel, top_db=None), n_mfcc=13)]
    for _ in range(2):
        rows.append(librosa.feature.delta(rows[-1], width=5, mode="nearest"))
    np.testing.assert_allclose(
        audio.compute_mfcc(voice.reshape(-1, FRAME_SAMPLES)), np.vstack(rows).T, atol=0.02
    )


def test_prosody_matches_librosa(voice):
    pitch, voicing, loudness = audio.compute_prosody(voice.reshape(-1, FRAME_SAMPLES)).T
    expected = librosa.yin(
        voice, fmin=60, fmax=500, sr=SAMPLE_RATE, frame_length=FRAME_SAMPLES, **FRAMING
    )
    np.testing.assert_allclose(pitch, expected, rtol=0.02)
    assert voicing.min() > 0.9
    rms = librosa.feature.rms(y=voice, frame_length=FRAME_SAMPLES, **FRAMING)[0]
    np.testing.assert_allclose(loudness, rms**0.6, rtol=1e-4)


def test_noise_has_no_pitch():
    noise = np.random.default_rng(0).normal(0, 0.1, (50, FRAME_SAMPLES)).astype(np.float32)
    pitch, voicing, _ = audio.compute_prosody(noise).T
    assert not pitch.any()
    assert voicing.max() < 0.4

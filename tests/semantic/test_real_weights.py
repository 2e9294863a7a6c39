"""Tests with the real weights. CI downloads them; elsewhere run `sensiscan models pull`."""

import os
import shutil

import numpy as np
import pytest

import sensiscan
from sensiscan import Verdict
from sensiscan.errors import UsageError
from sensiscan.inference import weights
from sensiscan.models.text import build_text_locations, build_text_manifest
from tests.support.clips import write_clip
from tests.support.scenes import FRAME_RATE, GREEN, RED, draw_scene_sequence

pytestmark = pytest.mark.semantic


@pytest.fixture(autouse=True, scope="module")
def require_weights(semantic_extra):
    if os.environ.get("CI"):
        sensiscan.pull_weights()
    elif not (
        weights.get_weights_directory() / weights.PINNED_SHA256[weights.WEIGHTS_FILENAME]
    ).exists():
        pytest.skip("needs `sensiscan models pull`")


def test_text_flags_the_matching_seconds(harness):
    background = [np.full((120, 160, 3), GREEN, np.uint8)] * 3 * FRAME_RATE
    write_clip(
        harness.drive / "a.mp4",
        background + draw_scene_sequence((RED, 3)) + background,
        FRAME_RATE,
        gop=FRAME_RATE,
    )
    concepts = harness.scan(find=["a red circle", "a person holding a gun"])["a.mp4"].concepts
    assert [(s.start, s.end) for s in concepts["a red circle"].segments] == [(3, 6)]
    assert concepts["a person holding a gun"].verdict is Verdict.NOT_FLAGGED


@pytest.mark.corpus
def test_bundled_model_and_search_work_on_real_footage(harness, corpus):
    """The model was trained on these clips, so this is only an integration test."""
    for subset in ("hockey/positive", "hockey/negative", "crowd/positive", "everyday/negative"):
        shutil.copy(
            min((corpus / subset).iterdir()), harness.drive / f"{subset.replace('/', '-')}.mp4"
        )
    for name, file in harness.scan(models=["violence-semantic"]).items():
        assert (file.concepts["violence"].verdict is Verdict.FLAGGED) == ("positive" in name)
    best = sensiscan.search(harness.case, "an ice hockey game").moments[:2]
    assert ["hockey-" in moment.file.path for moment in best] == [True, True]


def test_text_model_hash_is_stable():
    """Existing cases identify a `--find` model by this hash."""
    (location,) = build_text_locations(["a dog"], [])
    assert (
        sensiscan.load_model(location).info.sha256
        == "e99f3241d83f747f7b47c16f6b4abf47a8cdca9aae7333560eb9c89b966a83dd"
    )


def test_non_latin_text_is_rejected_although_the_vocabulary_covers_it():
    assert build_text_manifest("a café").concept == "a café"
    for text in ("犬", "пистолет"):
        with pytest.raises(UsageError, match="English"):
            build_text_manifest(text)

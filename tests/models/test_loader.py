import json

import numpy as np
import pytest

from sensiscan.errors import ModelError, UsageError
from sensiscan.models.loader import load_model
from tests.support.models import write_motion_model


@pytest.fixture
def model_directory(tmp_path):
    return write_motion_model(tmp_path / "model")


def edit_manifest(model_directory, **changes):
    path = model_directory / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_arrays(model_directory, changes):
    with np.load(model_directory / "arrays.npz") as archive:
        arrays = {
            key: value for key, value in (dict(archive) | changes).items() if value is not None
        }
    np.savez(model_directory / "arrays.npz", **arrays)


def test_model_hash_covers_manifest_and_arrays(model_directory):
    hashes = [
        load_model(model_directory).info.sha256,
        load_model(model_directory / "manifest.json").info.sha256,
    ]
    edit_arrays(model_directory, {"0/bias": 1.0})
    hashes.append(load_model(model_directory).info.sha256)
    edit_manifest(model_directory, threshold=0.6)
    assert hashes[0] == hashes[1]
    assert len({*hashes, load_model(model_directory).info.sha256}) == 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 99, "novelty": 1}, "newer sensiscan"),
        ({"threshold": 7}, "threshold"),
        ({"treshold": 0.5}, "treshold"),
        ({"fusion": "svm"}, "corrupt arrays"),
        ({"classifiers": []}, "classifiers"),
        ({"classifiers": [{"channels": [{"name": "flow"}], "snippets": {}}]}, "cannot use"),
        (
            {"classifiers": [{"channels": [{"name": "trof"}], "snippets": {"step": 9}}]},
            "unexamined",
        ),
    ],
)
def test_invalid_manifest_is_reported(model_directory, changes, message):
    edit_manifest(model_directory, **changes)
    with pytest.raises(ModelError, match=message):
        load_model(model_directory)


@pytest.mark.parametrize(
    "changes",
    [
        {"0/0/weights": np.zeros(6)},
        {"0/0/weights": np.full(5, np.nan)},
        {"0/0/0/basis": None},
        {"0/0/0/mixture/variances": np.zeros((1, 2))},
        {"0/bias": np.array([print], object)},
    ],
)
def test_invalid_arrays_are_rejected(model_directory, changes):
    edit_arrays(model_directory, changes)
    with pytest.raises(ModelError):
        load_model(model_directory)


@pytest.mark.parametrize("filename", ["manifest.json", "arrays.npz"])
@pytest.mark.parametrize("kept_fraction", [0, 0.5, 0.98, None])
def test_truncated_or_missing_file_is_rejected(model_directory, filename, kept_fraction):
    content = (model_directory / filename).read_bytes()
    (model_directory / filename).unlink()
    if kept_fraction is not None:
        (model_directory / filename).write_bytes(content[: int(kept_fraction * len(content))])
    with pytest.raises(ModelError):
        load_model(model_directory)


def test_unknown_name_lists_the_bundled_models():
    with pytest.raises(UsageError, match="nudity, violence"):
        load_model("violent")


def test_save_model_never_overwrites(model_directory):
    original_sha256 = load_model(model_directory).info.sha256
    with pytest.raises(UsageError, match="not empty"):
        write_motion_model(model_directory, "other")
    assert load_model(model_directory).info.sha256 == original_sha256

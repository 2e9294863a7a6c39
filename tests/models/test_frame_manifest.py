import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from sensiscan.channels.frames import FIRST_CLASS_COLUMN, SCORE_COLUMN
from sensiscan.errors import ModelError
from sensiscan.inference import nudenet
from sensiscan.models.loader import load_model
from tests.support.networks import build_colour_network, write_frame_model

ORANGE = (204, 102, 51)
DYNAMIC_SHAPE = ("n", 3, "h", "w")


def score_orange_frame(model_directory):
    scorer = load_model(model_directory).detector.channels[0].scorer
    width, height = scorer.network.get_input_size(640, 480)
    return scorer.score_frames([np.full((height, width, 3), ORANGE, np.uint8)])[0]


def compute_softmax(values):
    return np.exp(values) / np.exp(values).sum()


@pytest.mark.parametrize(
    ("graph", "network", "expected"),
    [
        ({}, {}, [0.8, 0.4, 0.2]),
        ({}, {"colours": "BGR"}, [0.2, 0.4, 0.8]),
        ({"shape": (1, 20, 30, 3)}, {"size": [30, 20], "layout": "NHWC"}, [0.8, 0.4, 0.2]),
        ({"shape": (4, 20, 30, 3)}, {}, [0.8, 0.4, 0.2]),
        ({"shape": DYNAMIC_SHAPE}, {"size": 16}, [0.8, 0.4, 0.2]),
        ({"shape": (1, 1, 8, 8)}, {"colours": "gray"}, [127 / 255]),
        ({"dtype": "UINT8"}, {"pixel_max": 255}, [0.8, 0.4, 0.2]),
        ({"dtype": "FLOAT16"}, {}, [0.8, 0.4, 0.2]),
        ({"final_operator": "Softmax"}, {}, compute_softmax([0.8, 0.4, 0.2])),
        (
            {},
            {"mean": [0.5, 0.4, 0.3], "std": [0.1, 0.2, 0.5], "activation": "softmax"},
            compute_softmax([3, 0, -0.2]),
        ),
        (
            {},
            {"pixel_max": 255, "mean": 102, "std": 51, "activation": "sigmoid"},
            1 / (1 + np.exp([-2, 0, 1])),
        ),
    ],
)
def test_input_tensor_follows_the_manifest(tmp_path, graph, network, expected):
    row = score_orange_frame(
        write_frame_model(tmp_path / "m", build_colour_network(**graph), network)
    )
    assert row[FIRST_CLASS_COLUMN:] == pytest.approx(expected, abs=1e-3)
    assert row[SCORE_COLUMN] == row[FIRST_CLASS_COLUMN]


def test_only_exclusive_class_scores_are_summed(tmp_path):
    network = {"classes": ["Red", "Green", "Blue"]}
    independent = write_frame_model(tmp_path / "a", None, network, positive=["green", 2])
    exclusive = write_frame_model(
        tmp_path / "b", build_colour_network(final_operator="Softmax"), positive=[1, 2]
    )
    assert score_orange_frame(independent)[SCORE_COLUMN] == pytest.approx(0.4, abs=1e-3)
    assert score_orange_frame(exclusive)[SCORE_COLUMN] == pytest.approx(
        1 - compute_softmax([0.8, 0.4, 0.2])[0]
    )


@pytest.mark.parametrize(
    ("graph", "network", "fields", "expected_field"),
    [
        ({}, {"file": "other.onnx"}, {}, "`file`"),
        ({}, {"file": "manifest.json"}, {}, "`file`"),
        ({}, {"colours": None}, {}, "`colours`"),
        ({}, {"colours": "yuv"}, {}, "`colours`"),
        ({}, {"colours": "grey"}, {}, "`colours`"),
        ({}, {"colour": "rgb"}, {}, "`colour`"),
        ({}, {"pixel_max": None}, {}, "`pixel_max`"),
        ({"dtype": "UINT8"}, {}, {}, "`pixel_max`"),
        ({}, {"layout": "nhwc"}, {}, "`layout`"),
        ({"shape": ("n", "c", "h", "w")}, {"size": 8}, {}, "`layout`"),
        ({}, {"size": 224}, {}, "`size`"),
        ({"shape": DYNAMIC_SHAPE}, {}, {}, "`size`"),
        ({"shape": DYNAMIC_SHAPE}, {"size": 0}, {}, "`size`"),
        ({"shape": DYNAMIC_SHAPE}, {"size": [8, 99_999]}, {}, "`size`"),
        ({}, {"size": "big"}, {}, "network.size"),
        ({}, {"mean": [0.5, 0.5]}, {}, "`mean`"),
        ({}, {"mean": 128}, {}, "`mean`"),
        ({}, {"mean": 0.5, "pixel_max": 255}, {}, "`mean`"),
        ({}, {"std": 0}, {}, "`std`"),
        ({}, {"output": "logits"}, {}, "`output`"),
        ({}, {"mean": 0.5}, {}, "`activation`"),
        ({"final_operator": "Softmax"}, {"activation": "softmax"}, {}, "`activation`"),
        ({}, {"classes": ["a", "b"]}, {}, "`classes`"),
        ({}, {}, {"positive": None}, "`positive`"),
        ({}, {}, {"positive": [3]}, "`positive`"),
        ({}, {}, {"positive": [-1]}, "`positive`"),
        ({}, {}, {"positive": ""}, "`positive`"),
        ({"final_operator": "Softmax"}, {}, {"positive": [0, 1, 2]}, "`positive`"),
        ({}, {}, {"noise": "neighbours"}, "`noise`"),
        ({}, {}, {"selection": "random", "noise": "confirmation"}, "`noise`"),
        ({}, {}, {"selection": "best"}, "selection"),
        ({}, {}, {"pooling": "sum"}, "pooling"),
    ],
)
def test_invalid_manifest_error_names_the_field(tmp_path, graph, network, fields, expected_field):
    model_directory = write_frame_model(
        tmp_path / "m", build_colour_network(**graph), network, **fields
    )
    with pytest.raises(ModelError) as error:
        load_model(model_directory)
    assert expected_field in str(error.value).replace(str(tmp_path), "")


def test_non_finite_network_output_is_rejected(tmp_path):
    model_directory = write_frame_model(tmp_path / "m", build_colour_network(final_operator="Log"))
    with pytest.raises(ModelError, match="NaN or infinity"):
        load_model(model_directory)


def test_external_weights_are_rejected(tmp_path, monkeypatch):
    model_directory = write_frame_model(tmp_path / "m")
    graph = onnx.load_from_string(build_colour_network())
    onnx.save(graph, model_directory / "net.onnx", save_as_external_data=True, size_threshold=0)
    monkeypatch.chdir(model_directory)
    with pytest.raises(ModelError, match=r"`file`.*one file"):
        load_model(model_directory)


def test_model_hash_covers_the_network(tmp_path):
    mean_info, max_info = (
        load_model(write_frame_model(tmp_path / pool, build_colour_network(pool=pool))).info
        for pool in ("ReduceMean", "ReduceMax")
    )
    assert mean_info.manifest == max_info.manifest
    assert mean_info.sha256 != max_info.sha256


def test_nudenet_weights_with_another_hash_are_rejected(monkeypatch):
    monkeypatch.setattr(nudenet, "SHA256", "0" * 64)
    with pytest.raises(ModelError, match="reinstall"):
        load_model("nudity")


def test_onnxruntime_is_imported_lazily_with_telemetry_disabled(tmp_path):
    script = """
import json, sys, numpy
from sensiscan.models.loader import load_model
scorer = load_model("nudity").detector.channels[0].scorer
imported_on_load = "onnxruntime" in sys.modules
scorer.score_frames([numpy.zeros((32, 32, 3), "uint8")])
print(json.dumps([imported_on_load, "onnxruntime" in sys.modules, "nudenet" in sys.modules]))
"""
    environment = {"HOME": str(tmp_path), "PYTHONPATH": ":".join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment)
    assert json.loads(output) == [False, True, False]
    # With its telemetry on, ONNX Runtime stores a device ID and an event queue in HOME.
    assert not list(tmp_path.iterdir())

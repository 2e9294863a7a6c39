"""Tiny ONNX classifiers, and frame models that use them."""

import json
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from sensiscan.analysis.video import analyse_video
from sensiscan.models.loader import load_model


def build_colour_network(
    shape=("n", 3, 32, 32), *, pool="ReduceMean", final_operator=None, dtype="FLOAT"
):
    """Return a network that pools each input plane, then applies `final_operator` if given."""
    axes = [1, 2] if shape[3] in (1, 3) else [2, 3]
    nodes = [
        helper.make_node("Cast", ["image"], ["real"], to=TensorProto.FLOAT),
        helper.make_node(pool, ["real"], ["pooled"], axes=axes, keepdims=0),
        helper.make_node("Mul", ["pooled", "gain"], ["scaled"]),
        helper.make_node(final_operator or "Identity", ["scaled"], ["scores"]),
    ]
    gain = np.array(1 / 255 if dtype == "UINT8" else 1, np.float32)
    graph = helper.make_graph(
        nodes,
        "colours",
        [helper.make_tensor_value_info("image", getattr(TensorProto, dtype), shape)],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(gain, "gain")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    return model.SerializeToString()


def write_frame_model(output_directory, weights=None, network=None, **fields):
    """By default, a frame's score is its mean red value. Fields that are None are omitted."""
    output_directory = Path(output_directory)
    output_directory.mkdir(parents=True)
    (output_directory / "net.onnx").write_bytes(
        build_colour_network() if weights is None else weights
    )
    network_spec = {"file": "net.onnx", "colours": "rgb", "pixel_max": 1} | (network or {})
    manifest = {"kind": "frames", "name": "red", "concept": "red", "positive": [0]} | fields
    manifest["network"] = _drop_none_values(network_spec)
    (output_directory / "manifest.json").write_text(json.dumps(_drop_none_values(manifest)))
    return output_directory


def make_red_frames(levels, width=64, height=48):
    """Yield an RGB frame for each red level. Green varies, so that no frame is a repeat."""
    for index, level in enumerate(levels):
        colour = round(255 * level), 37 * index % 200, 20
        yield np.full((height, width, 3), colour, np.uint8)


def compute_timeline(clip, model, *, triage=False):
    with Path(clip).open("rb") as file:
        analysis = analyse_video(file, "clip.mp4", [load_model(model)], triage=triage)
    (timeline,) = analysis.timelines.values()
    return timeline


def _drop_none_values(fields):
    return {key: value for key, value in fields.items() if value is not None}

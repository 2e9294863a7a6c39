"""Validates a manifest's `network` against the ONNX file, which supplies any omitted field."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta

from sensiscan.channels.frames import NetworkScorer
from sensiscan.errors import ModelError
from sensiscan.inference import nudenet
from sensiscan.inference.classifier import InputFormat, OnnxClassifier
from sensiscan.inference.runtime import ImageClassifier, get_session
from sensiscan.kernels.native import FloatArray
from sensiscan.models.base import ReadFile

_MAX_INPUT_SIDE_PIXELS = 2048
_DTYPES = {
    "tensor(float)": "float32",
    "tensor(float16)": "float16",
    "tensor(double)": "float64",
    "tensor(uint8)": "uint8",
}
_COLOUR_AXES = {"nchw": 1, "nhwc": 3}


class OnnxClassifierSpec(
    msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True
):
    """`colours` and `pixel_max` are required: a wrong default would silently degrade scores."""

    file: str
    colours: str
    pixel_max: Annotated[float, Meta(gt=0)]
    mean: float | tuple[float, ...] = 0.0
    std: float | tuple[float, ...] = 1.0
    # Unconstrained: msgspec 0.23 crashes on a union of a constrained int and a tuple.
    size: int | tuple[int, int] | None = None
    layout: str | None = None
    output: str | None = None
    activation: str = "none"
    classes: tuple[str, ...] | None = None


NetworkSpec = OnnxClassifierSpec | Literal["nudenet-320n"]
PositiveClasses = Annotated[tuple[int | str, ...], Meta(min_length=1)] | int | str | None


def load_scorer(spec: NetworkSpec, positive: PositiveClasses, read_file: ReadFile) -> NetworkScorer:
    """Load the network. A ValueError names the field that does not match it."""
    network: ImageClassifier
    network = _load_nudenet(read_file) if isinstance(spec, str) else _load_onnx(spec, read_file)
    names = [name.casefold() for name in network.classes]
    choices = ", ".join(network.classes[:20]) + ", ..." * (len(names) > 20)
    if positive is None and len(names) > 1:
        raise ValueError(f"`positive` must list the positive classes among: {choices}")
    indices = set()
    positive = 0 if positive is None else positive
    for entry in positive if isinstance(positive, tuple) else [positive]:
        if isinstance(entry, str) and entry.casefold() in names:
            entry = names.index(entry.casefold())
        if isinstance(entry, str) or not 0 <= entry < len(names):
            raise ValueError(f"`positive` has {entry!r}, but the classes are, from 0: {choices}")
        indices.add(entry)
    if network.exclusive and len(indices) == len(names):
        raise ValueError("`positive` lists every class, so every frame would score 1")
    return NetworkScorer(network, tuple(sorted(indices)))


def _load_nudenet(read_file: ReadFile) -> nudenet.NudeNet:
    package = find_spec(nudenet.PACKAGE)  # Locates the package without running its code.
    if package is None or package.origin is None:
        raise ValueError(f"its network is in the package {nudenet.PACKAGE}, which is not installed")
    path = Path(package.origin).with_name(nudenet.FILENAME)
    weights = read_file(str(path))
    if hashlib.sha256(weights).hexdigest() != nudenet.SHA256:
        raise ValueError(f"{path} is corrupt or not from {nudenet.PACKAGE} 3.4.2; reinstall it")
    return nudenet.NudeNet(weights)


def _load_onnx(spec: OnnxClassifierSpec, read_file: ReadFile) -> OnnxClassifier:
    try:
        weights = read_file(spec.file)
        session = get_session(weights)
    except OSError as error:
        raise ValueError(f"`file` {error.filename} cannot be read: {error.strerror}") from error
    except ValueError as error:
        problem = "is not an ONNX network with all its weights in one file"
        raise ValueError(f"`file` {spec.file} {problem}: {error}") from error
    output_names = [output.name for output in session.get_outputs()]
    if spec.output not in output_names and (spec.output is not None or len(output_names) > 1):
        raise ValueError(f"`output` must be one of the network's: {', '.join(output_names)}")
    activation = _parse_choice("activation", spec.activation, ["none", "softmax", "sigmoid"])
    input_format = _resolve_input_format(spec, session.get_inputs())
    classifier = OnnxClassifier(weights, input_format, spec.output or output_names[0], activation)

    outputs = _run_test_images(classifier)
    class_count = outputs.shape[1]
    sums_to_one = outputs.min() >= 0 and np.allclose(outputs.sum(axis=1), 1, atol=2e-3)
    is_distribution = bool(class_count > 1 and sums_to_one)
    if activation != "none" and is_distribution:
        raise ValueError("`activation` must be none: the network already outputs probabilities")
    if activation == "softmax" and class_count == 1:
        raise ValueError("`activation` softmax of a single value is always 1; use sigmoid")
    try:
        classifier.apply_activation(outputs)
    except ModelError as error:
        raise ValueError(str(error)) from error
    names = tuple(map(str, range(class_count))) if spec.classes is None else spec.classes
    if not class_count == len(names) == len({name.casefold() for name in names}):
        raise ValueError(f"`classes` must have {class_count} distinct names, one for each value")
    return replace(classifier, classes=names, exclusive=is_distribution or activation == "softmax")


def _run_test_images(classifier: OnnxClassifier) -> FloatArray:
    """Return the outputs for black, white and noise, so that errors surface before a scan."""
    width, height = classifier.input_format.size
    noise = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    images = np.zeros_like(noise), np.full_like(noise, 255), noise
    try:
        outputs = [classifier.run_network(image) for image in images]
    except Exception as error:  # ONNX Runtime's exceptions have no common base class.
        cause = " ".join(str(error).split())
        raise ValueError(f"a run failed; check `size`, `layout` and `output`: {cause}") from error
    shape = outputs[0].shape
    if shape[0] != classifier.input_format.batch_size or sum(n != 1 for n in shape[1:]) > 1:
        raise ValueError(f"`output` has the shape {shape}; expected one value for each class")
    return np.stack([output[0].ravel() for output in outputs])


def _resolve_input_format(spec: OnnxClassifierSpec, inputs: Sequence[Any]) -> InputFormat:
    if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in _DTYPES:
        signature = ", ".join(f"{tensor.type} {tensor.shape}" for tensor in inputs)
        raise ValueError(f"`file` must take one batch of images, but takes {signature}")
    name, dtype = inputs[0].name, _DTYPES[inputs[0].type]
    shape = [side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape]
    hint = f"the network's input has the shape {inputs[0].shape}"

    spelling = spec.colours.lower().replace("gray", "grey")
    colours = _parse_choice("colours", spelling, ["rgb", "bgr", "grey"])
    depth = 1 if colours == "grey" else 3
    if spec.layout is None:
        layouts = [layout for layout, axis in _COLOUR_AXES.items() if shape[axis] in (1, 3)]
        if len(layouts) != 1:
            raise ValueError(f"`layout` must be set to nchw or nhwc: {hint}")
        layout = layouts[0]
    else:
        layout = _parse_choice("layout", spec.layout, list(_COLOUR_AXES))
    if (network_depth := shape.pop(_COLOUR_AXES[layout])) not in (None, depth):
        field = f"`colours` {colours}" if network_depth in (1, 3) else f"`layout` {layout}"
        raise ValueError(f"{field} does not match: {hint}")

    batch_size, fixed_size = shape[0] or 1, (shape[2], shape[1])
    width, height = [spec.size] * 2 if isinstance(spec.size, int) else spec.size or fixed_size
    if width is None or height is None:
        raise ValueError(f"`size` must give the width and height: {hint}")
    if fixed_size[0] not in (None, width) or fixed_size[1] not in (None, height):
        raise ValueError(f"`size` [{width}, {height}] (width, height) does not match: {hint}")
    if min(width, height) < 1 or max(width, height) > _MAX_INPUT_SIDE_PIXELS:
        raise ValueError(f"`size` [{width}, {height}] must be from 1 to {_MAX_INPUT_SIDE_PIXELS}")

    mean, std = _resolve_normalization(spec, depth, dtype)
    scale = spec.pixel_max / 255
    return InputFormat(name, dtype, batch_size, (width, height), layout, colours, scale, mean, std)


def _resolve_normalization(
    spec: OnnxClassifierSpec, depth: int, dtype: str
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    mean, std = (v if isinstance(v, tuple) else (v,) for v in (spec.mean, spec.std))
    for field, values in (("mean", mean), ("std", std)):
        if len(values) not in (1, depth):
            raise ValueError(f"`{field}` must be one number, or one for each of {depth} colours")
    if min(std) <= 0:
        raise ValueError("`std` must be above 0")
    if min(mean) < 0 or max(mean) > spec.pixel_max or 0 < max(mean) < spec.pixel_max / 100:
        raise ValueError(f"`mean` is not on the scale of `pixel_max`, 0 to {spec.pixel_max:g}")
    if dtype == "uint8" and (spec.pixel_max, set(mean), set(std)) != (255, {0}, {1}):
        raise ValueError("the input is uint8: `pixel_max` must be 255, with no `mean` or `std`")
    return mean, std


def _parse_choice(field: str, value: str, choices: Sequence[str]) -> str:
    if value.lower() not in choices:
        raise ValueError(f"`{field}` is {value!r}, but must be one of {', '.join(choices)}")
    return value.lower()

"""Runs a user-supplied ONNX image classifier."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from sensiscan.errors import ModelError
from sensiscan.inference.runtime import get_session
from sensiscan.kernels.native import FloatArray, PixelArray

_PROBABILITY_TOLERANCE = 1e-3


@dataclass(frozen=True)
class InputFormat:
    """Converts a frame to the network's input tensor: (pixel * scale - mean) / std."""

    name: str
    dtype: str
    batch_size: int
    size: tuple[int, int]
    layout: str
    colours: str
    scale: float
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def build_tensor(self, frame: PixelArray) -> np.ndarray:
        if self.colours == "grey":
            frame = np.asarray(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), np.uint8)[..., None]
        values = frame[..., :: -1 if self.colours == "bgr" else 1].astype(np.float32)
        values = (values * self.scale - np.array(self.mean, "f")) / np.array(self.std, "f")
        if self.layout == "nchw":
            values = values.transpose(2, 0, 1)
        return np.repeat(values[None].astype(self.dtype), self.batch_size, axis=0)


@dataclass(frozen=True)
class OnnxClassifier:
    weights: bytes = field(repr=False)
    input_format: InputFormat
    output_name: str
    activation: str
    classes: tuple[str, ...] = ()
    exclusive: bool = False

    def get_input_size(self, width: int, height: int) -> tuple[int, int]:
        """Frames are stretched, because cropping would leave their edges unexamined."""
        return self.input_format.size

    def classify_frames(self, frames: Sequence[PixelArray]) -> FloatArray:
        return self.apply_activation(np.stack([self.run_network(f)[0].ravel() for f in frames]))

    def run_network(self, frame: PixelArray) -> FloatArray:
        """Return the output before activation, with a batch axis."""
        inputs = {self.input_format.name: self.input_format.build_tensor(frame)}
        output = np.asarray(get_session(self.weights).run([self.output_name], inputs)[0], "f")
        return output.reshape(self.input_format.batch_size, -1) if output.ndim < 2 else output

    def apply_activation(self, outputs: FloatArray) -> FloatArray:
        if not np.isfinite(outputs).all():
            raise ModelError("the network's output contains NaN or infinity")
        if self.activation == "sigmoid":
            return np.asarray((1 + np.tanh(outputs / 2)) / 2)
        if self.activation == "softmax":
            exponentials = np.exp(outputs - outputs.max(axis=1, keepdims=True))
            return np.asarray(exponentials / exponentials.sum(axis=1, keepdims=True))
        if outputs.min() < -_PROBABILITY_TOLERANCE or outputs.max() > 1 + _PROBABILITY_TOLERANCE:
            raise ModelError(
                f"the network's output ranges from {outputs.min():.3g} to {outputs.max():.3g}, "
                "outside 0..1; if these are logits, set `activation` to softmax or sigmoid"
            )
        return outputs.clip(0, 1)

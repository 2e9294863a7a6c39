"""Creates single-threaded ONNX Runtime sessions on the selected device."""

import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import lru_cache
from typing import Any, Protocol

from sensiscan.inference.subgraph import Subgraph, extract_subgraph
from sensiscan.kernels.native import FloatArray, PixelArray

_LOG_LEVEL_FATAL = 4
_EXTERNAL_DATA_OPTION = "session.model_external_initializers_file_folder_path"
_CPU_PROVIDER, _CUDA_PROVIDER = "CPUExecutionProvider", "CUDAExecutionProvider"
# TF32 would round to 10 bits, and the default search times every algorithm for each new shape.
_CUDA_OPTIONS = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}

device = "cpu"
"""The device on which this process runs its networks."""


class ImageClassifier(Protocol):
    """Instances that compare equal return equal scores."""

    @property
    def weights(self) -> bytes:
        """The content of the ONNX file."""

    @property
    def classes(self) -> tuple[str, ...]: ...

    @property
    def exclusive(self) -> bool:
        """Whether the classes are mutually exclusive, so that their scores can be summed."""

    def get_input_size(self, width: int, height: int) -> tuple[int, int]:
        """Return the size to which a frame of `width` x `height` must be resized."""

    def classify_frames(self, frames: Sequence[PixelArray]) -> FloatArray:
        """Return one row of class scores in 0..1 for each RGB frame. All have the same size."""


def set_device(name: str) -> None:
    global device
    device = name


def get_session(weights: bytes, subgraph: Subgraph | None = None) -> Any:
    """Return a cached session. Raise ValueError if `weights` cannot be loaded on the device."""
    return _create_session(weights, subgraph, device == "cuda")


def get_cpu_session(weights: bytes) -> Any:
    """For a network so small that it must not require onnxruntime-gpu on any device."""
    return _create_session(weights, None, False)


@lru_cache(maxsize=32)
def _create_session(weights: bytes, subgraph: Subgraph | None, use_gpu: bool) -> Any:
    # Official builds send telemetry and store a device ID unless this is set before the import.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _LOG_LEVEL_FATAL
    # A memory pattern for each input shape allocates more memory and saves no time.
    options.enable_mem_pattern = False
    # External weights would be read from the working directory, outside the model's hash.
    options.add_session_config_entry(_EXTERNAL_DATA_OPTION, os.devnull)
    providers: list[Any] = [_CPU_PROVIDER]
    if use_gpu:
        if _CUDA_PROVIDER not in onnxruntime.get_available_providers():
            raise ValueError(
                "frame models need the package onnxruntime-gpu in place of onnxruntime"
            )
        with redirect_stdout(sys.stderr):  # It prints the libraries that fail to load.
            onnxruntime.preload_dlls()
        providers.insert(0, (_CUDA_PROVIDER, _CUDA_OPTIONS))
    model = extract_subgraph(weights, subgraph) if subgraph else weights
    try:
        session = onnxruntime.InferenceSession(
            model, options, providers=providers, enable_fallback=False
        )
    except Exception as error:  # ONNX Runtime's exceptions have no common base class.
        raise ValueError(" ".join(str(error).split())) from error
    if use_gpu and _CUDA_PROVIDER not in session.get_providers():
        raise ValueError("ONNX Runtime could not load CUDA or cuDNN, and would use the CPU")
    return session

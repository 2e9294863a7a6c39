"""SigLIP's image and text encoders (Zhai, Mustafa, Kolesnikov and Beyer, 2023).

They are assembled from PyTorch's standard layers, with sizes taken from the checkpoint, because
importing `transformers` would double the time of a search. Tests compare the two implementations.
"""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional

from sensiscan.inference import runtime
from sensiscan.inference.weights import get_verified_path
from sensiscan.kernels.native import FloatArray, PixelArray

_ATTENTION_HEAD_WIDTH = 64
_LAYER_NORM_EPSILON = 1e-6
_GPU_BATCH_SIZE = 16
_LAYER_SUBMODULES = {
    "norm1": "layer_norm1",
    "norm2": "layer_norm2",
    "linear1": "mlp.fc1",
    "linear2": "mlp.fc2",
    "self_attn.out_proj": "self_attn.out_proj",
}
"""The checkpoint's name for each submodule of `nn.TransformerEncoderLayer`."""
_apply_gelu = partial(functional.gelu, approximate="tanh")


class _SiglipEncoder:
    """A transformer, built from the checkpoint's tensors whose names start with `prefix`."""

    def __init__(self, path: Path, prefix: str, device: str, dtype: torch.dtype) -> None:
        self._tensors: dict[str, Tensor] = {}
        with safe_open(path, "pt") as file:
            for name in [name for name in file.keys() if name.startswith(prefix)]:  # noqa: SIM118
                # Only matrix products use `dtype`; the residual stream stays in float32.
                load_dtype = torch.float32 if "norm" in name or "position" in name else dtype
                self._tensors[name[len(prefix) :]] = file.get_tensor(name).to(device, load_dtype)
        self._positions = self._tensors["embeddings.position_embedding.weight"]
        self._width = self._positions.shape[1]
        self._head_count = self._width // _ATTENTION_HEAD_WIDTH
        depth = sum(name.endswith("layer_norm1.bias") for name in self._tensors)
        self._layers = nn.Sequential(*(self._build_layer(index) for index in range(depth))).eval()

    def _build_layer(self, index: int) -> nn.Module:
        prefix, state = f"encoder.layers.{index}", {}
        for kind in ("weight", "bias"):
            for module, name in _LAYER_SUBMODULES.items():
                state[f"{module}.{kind}"] = self._tensors[f"{prefix}.{name}.{kind}"]
            projections = [self._tensors.pop(f"{prefix}.self_attn.{x}_proj.{kind}") for x in "qkv"]
            state[f"self_attn.in_proj_{kind}"] = torch.cat(projections)
        layer = nn.TransformerEncoderLayer(
            self._width,
            self._head_count,
            dim_feedforward=len(state["linear1.bias"]),
            activation=_apply_gelu,
            layer_norm_eps=_LAYER_NORM_EPSILON,
            batch_first=True,
            norm_first=True,
            device="meta",
        )
        layer.load_state_dict(state, assign=True)
        return layer

    def _get_parameters(self, name: str) -> tuple[Tensor, Tensor]:
        return self._tensors[f"{name}.weight"], self._tensors[f"{name}.bias"]

    def _apply_linear(self, name: str, values: Tensor) -> Tensor:
        return functional.linear(values, *self._get_parameters(name))

    def _apply_norm(self, name: str, values: Tensor) -> Tensor:
        weight, bias = self._get_parameters(name)
        return functional.layer_norm(values, weight.shape, weight, bias, _LAYER_NORM_EPSILON)


class ImageEncoder(_SiglipEncoder):
    def __init__(self, path: Path, device: str, dtype: torch.dtype) -> None:
        super().__init__(path, "vision_model.", device, dtype)
        self._device, self._dtype = device, dtype
        self.engine = f"{device} {str(dtype).removeprefix('torch.')}"
        # On a CPU, the 196 patches of one image already saturate the matrix units.
        self.batch_size = 1 if device == "cpu" else _GPU_BATCH_SIZE
        self._pool = nn.MultiheadAttention(
            self._width, self._head_count, batch_first=True, device="meta"
        ).eval()
        state = {key: self._tensors[f"head.attention.{key}"] for key in self._pool.state_dict()}
        self._pool.load_state_dict(state, assign=True)

    @torch.inference_mode()
    def embed_images(self, images: Sequence[PixelArray]) -> FloatArray:
        """Return a unit vector for each RGB image, which must have the network's input size."""
        kernel, bias = self._get_parameters("embeddings.patch_embedding")
        pixels = torch.from_numpy(np.stack(images)).to(self._device) / 127.5 - 1
        size = kernel.shape[-1]
        patches = pixels.unfold(1, size, size).unfold(2, size, size).flatten(3).flatten(1, 2)
        with torch.autocast(self._device, torch.bfloat16, enabled=self._dtype == torch.bfloat16):
            tokens = functional.linear(patches, kernel.flatten(1), bias) + self._positions
            tokens = self._apply_norm("post_layernorm", self._layers(tokens))
            # Attention pooling: a learned query attends to all patches.
            query = self._tensors["head.probe"].expand(len(tokens), -1, -1)
            pooled = self._pool(query, tokens, tokens, need_weights=False)[0][:, 0].float()
            hidden = self._apply_linear("head.mlp.fc1", self._apply_norm("head.layernorm", pooled))
            pooled += self._apply_linear("head.mlp.fc2", _apply_gelu(hidden))
        return functional.normalize(pooled, dim=-1).cpu().numpy()


class TextEncoder(_SiglipEncoder):
    """Always runs in float32 on the CPU, since it runs only once for each text."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "text_model.", "cpu", torch.float32)

    @torch.inference_mode()
    def embed_tokens(self, token_ids: list[int]) -> FloatArray:
        tokens = self._tensors["embeddings.token_embedding.weight"][token_ids] + self._positions
        last_token = self._apply_norm("final_layer_norm", self._layers(tokens[None])[0, -1])
        return functional.normalize(self._apply_linear("head", last_token), dim=-1).numpy()


def load_image_encoder(weights_sha256: str) -> ImageEncoder:
    """Use the selected device, in bfloat16 if supported. Raise ValueError if it is unavailable."""
    return _create_image_encoder(weights_sha256, runtime.device)


@cache
def _create_image_encoder(weights_sha256: str, device: str) -> ImageEncoder:
    if device == "cpu":
        has_bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    elif torch.version.cuda is None:
        raise ValueError(f"PyTorch {torch.__version__} was built without CUDA")
    elif not torch.cuda.is_available():
        raise ValueError("PyTorch finds no NVIDIA GPU, or no driver that is new enough")
    else:
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    dtype = torch.bfloat16 if has_bfloat16 else torch.float32
    return ImageEncoder(get_verified_path(weights_sha256), device, dtype)


@cache
def load_text_encoder(weights_sha256: str) -> TextEncoder:
    return TextEncoder(get_verified_path(weights_sha256))


def compute_cosines(vectors: NDArray[np.float16], query: FloatArray) -> FloatArray:
    """Uses PyTorch, which converts float16 to float32 several times faster than NumPy."""
    return (torch.from_numpy(vectors).float() @ torch.from_numpy(query)).numpy()

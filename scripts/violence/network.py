"""The action network: a frozen ImageNet MobileNetV3 with two linear heads.

The appearance head sees one frame of the active region. The motion head sees, for the region and
for the focus, an image whose colours are the mean absolute change in each third of the window.
"""

import io

import numpy as np
import onnx
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from sensiscan.channels.action import NETWORK_INPUT
from sensiscan.channels.regions import WINDOW_TICKS
from sensiscan.kernels.native import FloatArray
from violence.heads import VIEW_SIDE

_BACKBONE = "mobilenetv3_large_100.ra_in1k"
_CHANGE_SCALE = 0.08
_OPSET = 17


class _ActionNetwork(nn.Module):
    """Returns the features of each head, or its score if `heads` holds its weights and bias."""

    def __init__(self, heads: FloatArray | None) -> None:
        super().__init__()
        self.backbone = timm.create_model(_BACKBONE, pretrained=True)
        self.heads = None if heads is None else torch.from_numpy(heads).float()

    def forward(self, views: Tensor) -> Tensor:
        pixels = views.float() / 255
        frame = (pixels[:1, pixels.shape[1] // 2, None] - 0.45) * 4
        changes = (pixels[:, 1:] - pixels[:, :-1]).abs().unflatten(1, (3, -1)).mean(2)
        changes = functional.softsign(changes / _CHANGE_SCALE) * 5 - 1.5
        images, blocks = torch.cat([frame.expand(-1, 3, -1, -1), changes]), self.backbone.blocks
        early = blocks[:3](self.backbone.bn1(self.backbone.conv_stem(images)))
        middle = blocks[3:5](early)
        moments = [
            m for x in (early, middle) for m in (x.mean((2, 3)), (x * x).mean((2, 3)).sqrt())
        ]
        features = torch.cat([*moments, blocks[5:](middle).mean((2, 3))], 1)
        features = torch.stack([features[0], features[1:].mean(0)])
        if self.heads is None:
            return features
        return (features * self.heads[:, :-1]).sum(1) + self.heads[:, -1]


def export_network(heads: FloatArray | None = None) -> bytes:
    """Kernels are stored as float16, which halves the file, and are widened when it is loaded."""
    buffer, example = (
        io.BytesIO(),
        torch.zeros(2, WINDOW_TICKS + 1, VIEW_SIDE, VIEW_SIDE, dtype=torch.uint8),
    )
    torch.onnx.export(
        _ActionNetwork(heads).eval(),
        (example,),
        buffer,
        input_names=[NETWORK_INPUT],
        output_names=["scores"],
        opset_version=_OPSET,
        dynamo=False,
    )
    model = onnx.load_from_string(buffer.getvalue())
    for tensor in model.graph.initializer:
        if len(tensor.dims) == 4:
            name, values = tensor.name, onnx.numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, f"{name}.half"))
            cast = onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
    return model.SerializeToString()

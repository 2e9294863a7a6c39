"""Extracts a subgraph from an ONNX model whose hash has been verified.

Importing the `onnx` package takes about as long as scanning a short clip. So `protobuf` is given
only the fields of onnx.proto that are needed here; it preserves all other fields unparsed.
"""

from functools import cache
from typing import Any, NamedTuple

_SCHEMA = {
    "Model": [("graph", 7, "Graph")],
    "Graph": [
        ("node", 1, "repeated Node"),
        ("initializer", 5, "repeated Tensor"),
        ("input", 11, "repeated ValueInfo"),
        ("output", 12, "repeated ValueInfo"),
        ("value_info", 13, "repeated ValueInfo"),
    ],
    "Node": [("input", 1, "repeated string"), ("output", 2, "repeated string")],
    "Tensor": [("name", 8, "string")],
    "ValueInfo": [("name", 1, "string"), ("type", 2, "Type")],
    "Type": [("tensor_type", 1, "TensorType")],
    "TensorType": [("elem_type", 1, "int32")],
}
"""The name, number and type of each field, by message."""
_FLOAT_TENSOR_TYPE = {"tensor_type": {"elem_type": 1}}


class Subgraph(NamedTuple):
    """The names of the float tensors that bound a subgraph."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def extract_subgraph(model_bytes: bytes, subgraph: Subgraph) -> bytes:
    """Return a model with only the nodes and initializers that `subgraph.outputs` depend on."""
    model = _build_model_class().FromString(model_bytes)
    graph, required = model.graph, set(subgraph.outputs)
    # ONNX sorts nodes topologically, so one backward pass finds all dependencies.
    for index in reversed(range(len(graph.node))):
        if required.intersection(graph.node[index].output).difference(subgraph.inputs):
            required.update(graph.node[index].input)
        else:
            del graph.node[index]
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in required:
            del graph.initializer[index]
    del graph.input[:], graph.output[:], graph.value_info[:]
    for values, names in ((graph.input, subgraph.inputs), (graph.output, subgraph.outputs)):
        for name in names:
            values.add(name=name, type=_FLOAT_TENSOR_TYPE)
    return bytes(model.SerializeToString())


@cache
def _build_model_class() -> Any:
    from google.protobuf import descriptor_pb2, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="onnx_subset.proto")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for name, number, declaration in fields:
            label, _, type_name = declaration.rpartition(" ")
            field_type = {"type_name": type_name}
            if type_name not in _SCHEMA:
                field_type = {"type": f"TYPE_{type_name.upper()}"}
            label = "LABEL_REPEATED" if label else "LABEL_OPTIONAL"
            message.field.add(name=name, number=number, label=label, **field_type)
    return message_factory.GetMessages([file])["Model"]

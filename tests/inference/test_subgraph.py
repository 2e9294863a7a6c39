"""Checks extracted subgraphs with the `onnx` package and ONNX Runtime."""

import numpy as np
import onnx
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from sensiscan.inference.runtime import get_session
from sensiscan.inference.subgraph import Subgraph, extract_subgraph


def build_branching_chain(length, width):
    """Step n adds n + 1 to the previous value, and has a branch whose output is unused."""
    nodes, weights = [], []
    for n in range(length):
        weights.append(numpy_helper.from_array(np.full(width, n + 1, np.float32), f"w{n}"))
        nodes.append(helper.make_node("Add", [f"v{n}", f"w{n}"], [f"v{n + 1}"]))
        nodes.append(helper.make_node("LeakyRelu", [f"v{n}"], [f"branch{n}"], alpha=0.5))
    first, last = (
        [helper.make_tensor_value_info(f"v{n}", TensorProto.FLOAT, [width])] for n in (0, length)
    )
    graph = helper.make_graph(nodes, "chain", first, last, weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
    return model.SerializeToString()


# The widths put field lengths on both sides of the varint limits 2**7 and 2**14.
@settings(max_examples=25, deadline=None)
@given(
    st.sets(st.integers(0, 6), min_size=2, max_size=2),
    st.integers(1, 40) | st.integers(4085, 4100),
)
def test_subgraph_contains_only_the_nodes_between_its_bounds(bounds, width):
    start, end = sorted(bounds)
    model, subgraph = (
        build_branching_chain(6, width),
        Subgraph((f"v{start}",), (f"v{end}", f"branch{start}")),
    )
    graph = onnx.load_from_string(extract_subgraph(model, subgraph)).graph
    assert [weight.name for weight in graph.initializer] == [f"w{n}" for n in range(start, end)]
    assert len(graph.node) == end - start + 1
    total, branch = get_session(model, subgraph).run(
        None, {f"v{start}": np.full(width, -2, np.float32)}
    )
    assert total.tolist() == [sum(range(start + 1, end + 1)) - 2] * width
    assert branch.tolist() == [-1] * width

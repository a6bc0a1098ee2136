"""Tests what the author of a node type is told about an invalid entry point."""

from importlib.metadata import EntryPoint

import pytest

from duto_nodes.outputs.http import NODE
from duto_runtime import Misconfigured, NodeConfig, NodeType, Transform
from duto_runtime.sdk.nodetype import ENTRY_POINTS, declared_type

TRANSFORM = NodeType(NodeConfig, Transform)


def test_a_valid_entry_point_gives_its_type():
    assert declared_type(EntryPoint("output.mine", "duto_nodes.outputs.http:NODE", ENTRY_POINTS)) is NODE
    assert declared_type(EntryPoint("transform.mine", f"{__name__}:TRANSFORM", ENTRY_POINTS)) is TRANSFORM


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("sink.mine", f"{__name__}:TRANSFORM", "starts with input., transform. or output."),
        ("transform.mine", "duto_runtime:Transform", "must refer to a NodeType"),
        ("input.mine", f"{__name__}:TRANSFORM", "needs a subclass of Input or Listener"),
    ],
)
def test_an_invalid_entry_point_is_named_with_its_fix(name, value, advice):
    with pytest.raises(Misconfigured, match=f'"{name}".*{advice}'):
        declared_type(EntryPoint(name, value, ENTRY_POINTS))

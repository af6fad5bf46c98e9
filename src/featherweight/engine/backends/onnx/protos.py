"""Between protobuf and onnx-ir, which has neither map types nor sparse weights."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator

import numpy as np
import onnx
import onnx_ir as ir
from onnx import numpy_helper

from featherweight.engine.core import limits

MAP_TYPE = "featherweight.map_type"


def to_ir(proto: onnx.ModelProto, *, keep: bool = False) -> ir.Model:
    """Uses the proto up, unless it is to `keep` it. A value that holds maps has no type until `to_proto`."""
    if keep and any(x.sparse_initializer or any(_holds_maps(y.type) for y in _values(x)) for x in _graphs(proto.graph)):
        proto = copy.deepcopy(proto)
    for graph in _graphs(proto.graph):
        for info in _values(graph):
            if _holds_maps(info.type):
                info.metadata_props.add(key=MAP_TYPE, value=info.type.SerializeToString().hex())
                info.ClearField("type")
        graph.initializer.extend(map(_dense, graph.sparse_initializer))
        del graph.sparse_initializer[:]
    return ir.from_proto(proto)


def to_proto(model: ir.Model) -> onnx.ModelProto:
    proto = ir.to_proto(model)
    for graph in _graphs(proto.graph):
        for info in _values(graph):
            for entry in [entry for entry in info.metadata_props if entry.key == MAP_TYPE]:
                info.type.ParseFromString(bytes.fromhex(entry.value))
                info.metadata_props.remove(entry)
    return proto


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for item in node.attribute:
            if item.type == item.GRAPH:
                yield from _graphs(item.g)


def _values(graph: onnx.GraphProto) -> tuple[onnx.ValueInfoProto, ...]:
    return *graph.input, *graph.output, *graph.value_info


def _holds_maps(kind: onnx.TypeProto) -> bool:
    field = kind.WhichOneof("value")
    if field in ("sequence_type", "optional_type"):
        return _holds_maps(getattr(kind, field).elem_type)
    return field == "map_type"


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    """As the runtime makes it when it loads the model."""
    name, shape = sparse.values.name, tuple(sparse.dims)
    limits.SPARSE_VALUES.check(math.prod(shape), f"The tensor {name}")
    values, places = (ir.serde.deserialize_tensor(part).numpy() for part in (sparse.values, sparse.indices))
    dense = np.zeros(shape, values.dtype)
    dense.flat[places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), shape)] = values
    return numpy_helper.from_array(dense, name)

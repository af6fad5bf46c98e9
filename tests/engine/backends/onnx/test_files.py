import json
import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper, parser

import featherweight
from featherweight.engine.backends.onnx import files
from featherweight.engine.backends.onnx.interface import as_array
from featherweight.engine.core.errors import InputError
from tests import graphs

DEEPEST = 24


def saved_apart(folder, constants=False):
    """A model whose weights are in `weights.bin`: as initializers, or in Constant nodes."""
    case = graphs.mlp(width=256)
    proto = onnx.ModelProto.FromString(case.proto.SerializeToString())
    if constants:
        for tensor in proto.graph.initializer:
            proto.graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
        del proto.graph.initializer[:]
    folder.mkdir(parents=True)
    onnx.save(proto, folder / "model.onnx", save_as_external_data=True, location="weights.bin", convert_attribute=True)
    return case, folder / "model.onnx"


def point_at(path, location):
    proto = onnx.load(path, load_external_data=False)
    for tensor in (*proto.graph.initializer, *(x.t for node in proto.graph.node for x in node.attribute)):
        for entry in tensor.external_data:
            entry.value = location if entry.key == "location" else entry.value
    path.write_bytes(proto.SerializeToString())


def compressed(case, path, out, **options):
    report = featherweight.compress(path, case.rows, goal="size", out=out, **options).report
    assert case.sqnr_of(out / "model.onnx") > 20
    return report


@pytest.mark.parametrize("constants", [False, True])
@pytest.mark.parametrize("way", ["dots", "absolute", "link", "drive"])
def test_weights_outside_the_folder_are_refused(tmp_path, way, constants):
    _, path = saved_apart(tmp_path / "model", constants)
    outside = path.with_name("weights.bin").rename(tmp_path / "weights.bin")
    if way == "link":
        path.with_name("weights.bin").symlink_to(outside)
    else:
        point_at(path, {"dots": "../weights.bin", "absolute": str(outside), "drive": "C:\\weights.bin"}[way])
    with pytest.raises(InputError, match="leads out of it"):
        files.read_model(path)


def test_missing_and_cut_off_weights_are_named(tmp_path):
    _, path = saved_apart(tmp_path / "model")
    os.truncate(weights := path.with_name("weights.bin"), 5000)
    with pytest.raises(InputError, match=r"weights\.bin is too short"):
        files.read_model(path)
    weights.unlink()
    with pytest.raises(InputError, match=r"weights\.bin, which is missing"):
        files.read_model(path)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_model_that_a_cache_links_to_is_compressed(tmp_path, link):
    case, path = saved_apart(tmp_path / "blobs")
    (snapshot := tmp_path / "snapshot").mkdir()
    for index, file in enumerate(sorted(path.parent.iterdir())):
        link(file.rename(file.with_name(str(index))), snapshot / file.name)
    assert compressed(case, snapshot / "model.onnx", tmp_path / "out").compressed


@pytest.mark.parametrize("constants", [False, True])
@pytest.mark.parametrize("floor", [20, 150])
def test_a_small_result_is_one_file_that_needs_no_other(tmp_path, constants, floor):
    case, path = saved_apart(tmp_path / "model", constants)
    assert compressed(case, path, tmp_path / "out", min_score=floor).compressed == (floor == 20)
    assert not list((tmp_path / "out").glob("*.data"))


@pytest.mark.parametrize("floor", [20, 150])
def test_a_model_too_large_for_one_file_keeps_its_weights_apart(tmp_path, monkeypatch, floor):
    case, path = saved_apart(tmp_path / "model")
    monkeypatch.setattr(files, "SINGLE_FILE_LIMIT", 40_000)
    compressed(case, path, out := tmp_path / "out", min_score=floor)
    sizes = [(out / name).stat().st_size for name in ("model.onnx", "model.onnx.data")]
    assert sizes[1] > 8000
    assert json.loads((out / "report.json").read_text())["result"]["bytes"] == pytest.approx(sum(sizes), rel=0.02)


def with_functions(bodies):
    header = '<ir_version: 9, opset_import: ["": 18, "local": 1]>'
    functions = (
        f'<domain: "local", opset_import: ["": 18, "local": 1]> f{i} (a) => (b) {{ {x} }}' for i, x in enumerate(bodies)
    )
    return parser.parse_model(f"{header} g (float[2] x) => (float[2] y) {{ y = local.f0 (x) }}" + "\n".join(functions))


def in_branches(depth):
    body = helper.make_graph([helper.make_node("Relu", ["x"], ["y0"])], "g", [], [onnx.ValueInfoProto(name="y0")])
    model = with_functions(["b = Relu (a)"])
    graph = model.graph
    for level in range(depth):  # in place, since copying a message this deep would fail as parsing it does
        graph = graph.node.add(op_type="If", output=[f"z{level}"]).attribute.add(name="then_branch", type=5).g
    graph.CopyFrom(body)
    return model


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (with_functions(["b = local.f0 (a)"]), "calls itself"),
        (with_functions([f"b = local.f{i + 1} (a)" for i in range(DEEPEST + 1)]), "24 levels"),
        (in_branches(DEEPEST + 1), "24 levels"),
        (in_branches(200), "24 levels"),
        (
            with_functions(
                [f"c = local.f{i + 1} (a) d = local.f{i + 1} (c) b = local.f{i + 1} (d)" for i in range(20)]
            ),
            "2,000,000 nodes",
        ),
    ],
    ids=["recursive", "calls", "branches", "past_protobuf", "billions"],
)
def test_a_graph_past_the_limits_is_refused_before_it_is_expanded(tmp_path, model, message):
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match=message):
        files.read_model(tmp_path / "model.onnx")


def test_nesting_at_the_limit_is_read(tmp_path):
    onnx.save(in_branches(DEEPEST), tmp_path / "model.onnx")
    assert len(list(files.read_model(tmp_path / "model.onnx")[0].graphs())) == DEEPEST + 1


def test_sparse_weights_are_quantized(tmp_path):
    case = graphs.mlp(width=256)
    for tensor in [x for x in case.proto.graph.initializer if len(x.dims) == 2]:
        dense = numpy_helper.to_array(tensor)
        places = np.argwhere(dense > 0) if dense.shape[1] > 8 else np.flatnonzero(dense > 0)
        parts = numpy_helper.from_array(dense[dense > 0], tensor.name), numpy_helper.from_array(places)
        case.proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, dense.shape))
        case.proto.graph.initializer.remove(tensor)
    before = case.proto.SerializeToString()
    assert compressed(case, case.proto, tmp_path / "out").result.integer_kernels
    assert case.proto.SerializeToString() == before


def test_a_classifier_keeps_its_maps_and_its_labels_as_text(tmp_path):
    text = """g (float[batch, 64] x) => (string[batch] name, seq(map(string, float)) chances) {
        a = MatMul (x, w1)  b = Relu (a)  c = MatMul (b, w2)  p = Softmax (c)
        best = ArgMax <axis = 1, keepdims = 0> (p)
        name = ai.onnx.ml.LabelEncoder <keys_int64s = [0, 1, 2], values_strings = ["x", "y", "z"]> (best)
        chances = ai.onnx.ml.ZipMap <classlabels_strings = ["x", "y", "z"]> (p)
    }"""
    case = graphs.make(text, {"w1": (64, 256), "w2": (256, 3)}, {"x": (64, 64)})
    case.proto.opset_import.add(domain="ai.onnx.ml", version=2)
    result = featherweight.compress(case.proto, case.rows, goal="size")
    assert result.report.compressed
    assert list(result.model.graph.output) == list(case.proto.graph.output)
    (before,), (after,) = (graphs.run(model, [case.rows]) for model in (case.proto, result.model))
    assert (before["name"] == after["name"]).mean() > 0.9
    assert after["chances"][5] == pytest.approx(before["chances"][5], abs=0.02)


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ([{3: 0.25, 7: 0.75}, {3: 1.0, 7: 0.0}], [[0.25, 0.75], [1, 0]]),
        ([np.array([[1, 2], [3, 4]]), np.array([5, 6])], [[1, 2, 5], [3, 4, 6]]),
        ([np.array([1, 2]), np.array([3]), np.zeros((0, 4))], [1, 2, 3]),
        ([], []),
        (None, []),
    ],
)
def test_outputs_that_are_not_tensors_become_arrays(output, expected):
    assert as_array(output).tolist() == expected

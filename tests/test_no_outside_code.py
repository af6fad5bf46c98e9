"""Each file would create `ran` if its code were run."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import featherweight
from featherweight.conf.reading import read_yaml
from featherweight.engine.core.errors import InputError
from featherweight.metric.box_classes import class_numbers
from tests.engine.data.inputs import VECTORS, opened, signature

torch = pytest.importorskip("torch")
CODE = "__import__('pathlib').Path('ran').touch()"


class Payload:
    def __reduce__(self):
        return Path("ran").touch, ()


@pytest.fixture(autouse=True)
def _nothing_ran(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert not Path("ran").exists()


def saved(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


def test_arrays_of_objects(tmp_path):
    rows = np.array([Payload()] * 2)
    Path("rows").mkdir()
    np.save("rows/a.npy", rows)
    np.savez("a.npz", x=rows)
    np.savez("b.npz", x=np.zeros((2, 3)), label=rows)
    Path("c.npy").write_bytes(pickle.dumps(Payload()))
    for name in ("rows", "rows/a.npy", "a.npz", "b.npz", "c.npy"):
        with pytest.raises(InputError, match=r"pickled|not a whole"):
            opened(name, VECTORS, tmp_path)
        with pytest.raises(InputError):
            featherweight.compress(torch.nn.Linear(3, 2), name)


@pytest.mark.parametrize("read", [read_yaml, class_numbers])
def test_yaml_tags(read):
    Path("a.yaml").write_text(f'a: !!python/object/apply:builtins.eval ["{CODE}"]')
    with pytest.raises(InputError, match="line 1"):
        read(Path("a.yaml"))


def test_postscript_named_like_a_photo(tmp_path):
    Path("a.jpg").write_text("%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n%%EndComments\n")
    with pytest.raises(InputError, match="cannot identify"):
        opened(tmp_path, signature(x=("batch", 3, 8, 8)), tmp_path, mean=0)


@pytest.mark.parametrize("name", ["a.pt", "a.bin", "a.ckpt", "a.pkl", "a.onnx", "a.pt2"])
def test_a_pickle_as_the_model(name):
    Path(name).write_bytes(pickle.dumps(Payload()))
    with pytest.raises(InputError):
        featherweight.compress(name, np.zeros((4, 3)))


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.offset = torch.nn.ModuleDict({"a b-é": torch.nn.Conv1d(2, 2, 3, 2)}), torch.ones(1)

    def forward(self, x):
        y = torch.nn.functional.interpolate(self.layers["a b-é"](x), scale_factor=1.5) + self.offset
        return {"y": torch.einsum("bic->bc", y)[:, : x.shape[2] // 4]}


@pytest.fixture(scope="module")
def program():
    axes = ({0: torch.export.Dim.AUTO, 2: torch.export.Dim.AUTO},)
    exported = torch.export.export(network := Network().eval(), (torch.randn(2, 2, 16),), dynamic_shapes=axes)
    torch.export.save(exported, file := io.BytesIO())
    with zipfile.ZipFile(file) as archive:
        return network, {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def load(members):
    from featherweight.engine.backends.torch.exporting.programs import load_program

    with zipfile.ZipFile("model.pt2", "w") as archive:
        for name, content in members.items():
            archive.writestr(f"model/{name}", content)
    return load_program(Path("model.pt2"))


def quoted(key):
    """As the key of a dict of outputs stands in the graph: JSON in JSON in JSON."""
    return json.dumps(json.dumps(json.dumps([key]))[1:-1])[1:-1]


GRAPH, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"
PICKLED = '"use_pickle": false', '"use_pickle": true'


@pytest.mark.parametrize(
    ("edit", "added", "message"),
    [
        (None, {"data/sample_inputs/model.pt": saved(Payload())}, "pickled objects"),
        (None, {"data/weights/model.pt": saved(Payload())}, "pickled objects"),
        ((WEIGHTS, *PICKLED), {"data/weights/weight_0": saved(Payload())}, "a pickled object"),
        (
            ("data/constants/model_constants_config.json", "tensor_0", "opaque_obj_0"),
            {"data/constants/opaque_obj_0": pickle.dumps(Payload())},
            "cannot load",
        ),
        ((GRAPH, '"expr_str": "', f'"expr_str": "{CODE} or '), {}, "the size"),
        ((GRAPH, '"expr_str": "', '"expr_str": "eval(chr(49)) + '), {}, "the size"),
        ((GRAPH, "torch.ops.aten.conv1d.default", "torch.os.system"), {}, "a call of"),
        ((GRAPH, '"forward_arg_names": ["x', f'"forward_arg_names": ["x={CODE}'), {}, "the name"),
        ((GRAPH, quoted("y"), quoted({"__enum__": True, "fqn": "this:s", "name": "a"})), {}, "Python module"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_programs(program, edit, added, message):
    members = program[1] | added
    if edit:
        name, old, new = edit
        assert old.encode() in members[name]
        members[name] = members[name].replace(old.encode(), new.encode())
    with pytest.raises(InputError, match=message):
        load(members)


def test_a_programs_guards_and_libraries_are_left_alone(program):
    from featherweight.engine.backends.torch.exporting.programs import export_program

    network, members = program
    graph = json.dumps(json.loads(members[GRAPH]) | {"guards_code": [f"{CODE} is None"]})
    loaded = load(members | {GRAPH: graph, "data/aotinductor/model/a.so": b"no library"})
    x = torch.randn(3, 2, 24)
    torch.testing.assert_close(loaded.module(check_guards=False)(x), network(x))
    export_program(loaded, "model", Path("model.onnx"))


def test_hugging_face_folders(tmp_path):
    from featherweight.engine.backends.huggingface import open_pretrained
    from tests.engine.backends.huggingface.test_pretrained import save_bert

    save_bert(folder := tmp_path / "bert")
    (folder / "own.py").write_text(CODE)
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = dict.fromkeys(["AutoConfig", "AutoModelForSequenceClassification"], "own.Own")
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "own"}))
    with pytest.raises(InputError, match="custom code"):
        open_pretrained(folder)

    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").rename(folder / "unused.safetensors")
    (folder / "shard.bin").write_bytes(saved(Payload()))
    index = {"metadata": {}, "weight_map": {"classifier.bias": "shard.bin"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(InputError, match=r"shard\.bin.*pickled ones are never loaded"):
        open_pretrained(folder).export(tmp_path / "model.onnx")

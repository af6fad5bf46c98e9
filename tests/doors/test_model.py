import onnx
import pytest

from featherweight import InputError, Model
from tests.doors.builders import WIDTH, cnn, mlp, normal, run


def test_a_wrapper_passes_through_and_holds_the_very_proto():
    proto = mlp()
    wrapper = Model(proto)
    assert Model(wrapper) is wrapper
    assert wrapper.model is proto
    assert (wrapper.framework(), wrapper.q_config, wrapper.report) == ("onnxruntime", None, None)


def test_save_writes_the_model_as_it_is_now(tmp_path):
    onnx.save(mlp(), tmp_path / "in.onnx")
    wrapper, out = Model(tmp_path / "in.onnx"), tmp_path / "new" / "out.onnx"
    wrapper.model.doc_string = "edited"
    wrapper.save(str(out))
    assert onnx.load(out).doc_string == "edited"
    wrapper.model = cnn()
    wrapper.save(out)
    assert onnx.load(out).graph.node[0].op_type == "Conv"
    assert wrapper.model == cnn()
    assert list(out.parent.iterdir()) == [out]


def test_external_weights_travel_with_the_model(tmp_path):
    onnx.save(mlp(), tmp_path / "in.onnx", save_as_external_data=True, location="weights")
    Model(tmp_path / "in.onnx").save(tmp_path / "new" / "out.onnx")
    rows = normal(2, WIDTH)
    assert (run(onnx.load(tmp_path / "new" / "out.onnx"), rows) == run(mlp(), rows)).all()


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(source, destination):
        destination.write_bytes(b"half")
        raise OSError("No space left on device")

    out = tmp_path / "out.onnx"
    out.write_bytes(b"old")
    monkeypatch.setattr("shutil.copyfile", full_disk)
    with pytest.raises(OSError, match="No space"):
        Model(mlp()).save(out)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_bad_input(tmp_path):
    with pytest.raises(InputError, match="found nothing"):
        Model(tmp_path / "missing.onnx")
    with pytest.raises(AssertionError, match="found dict"):
        Model({})
    with pytest.raises(AssertionError, match="file name"):
        Model(mlp()).save(tmp_path)

"""Tiny real transformers models with random weights; nothing is downloaded."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from featherweight.engine.backends.huggingface import is_pretrained, open_pretrained
from featherweight.engine.core.errors import InputError
from featherweight.engine.data.readers import open_dataset

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "not", "a"]
LABELS = {0: "bad", 1: "fair", 2: "good"}


def save_tokenizer(folder):
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    transformers.BertTokenizer.from_pretrained(folder).save_pretrained(folder)


def save_bert(folder, model_class="BertForSequenceClassification"):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.BertConfig(
        vocab_size=len(WORDS), max_position_embeddings=32, initializer_range=0.5, id2label=LABELS, **sizes
    )
    model = getattr(transformers, model_class)(config).eval()
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return model


def assert_export_agrees(pretrained, model, inputs, folder):
    pretrained.export(folder / "model.onnx")
    assert [file.name for file in folder.iterdir()] == ["model.onnx"]
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    declared = pretrained.signature.inputs + pretrained.signature.outputs
    found = session.get_inputs() + session.get_outputs()
    assert [(value.name, tuple(value.shape)) for value in found] == [(spec.name, spec.shape) for spec in declared]
    expected = model(**{name: torch.from_numpy(array) for name, array in inputs.items()}).logits
    np.testing.assert_allclose(session.run(None, inputs)[0], expected.detach(), atol=1e-4)


def test_text_from_a_table_to_the_export(tmp_path):
    model = save_bert(tmp_path)
    pretrained = open_pretrained(tmp_path)
    (tmp_path / "data.csv").write_text(f"premise,hypothesis,label\nGood film,not bad,good\n{'a ' * 99},film,fair\n")
    data = open_dataset(
        tmp_path / "data.csv", pretrained.signature, scratch=tmp_path, preprocessor=pretrained.preprocessor
    )
    batch = next(data.batches(2))
    assert batch.labels.tolist() == [2, 1]
    assert batch.inputs["input_ids"][0].tolist() == [2, 5, 7, 3, 8, 6, 3] + [0] * 25
    assert batch.inputs["token_type_ids"][0, :7].tolist() == [0, 0, 0, 0, 1, 1, 1]
    assert_export_agrees(pretrained, model, batch.inputs, tmp_path / "out")


def test_images_from_a_folder_to_the_export(tmp_path):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], id2label=LABELS)
    model = transformers.ResNetForImageClassification(config).eval()
    model.save_pretrained(tmp_path)
    processor = {"image_processor_type": "ViTImageProcessor", "size": 16, "image_mean": [0, 0.5, 1], "image_std": 0.5}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    (tmp_path / "images/good").mkdir(parents=True)
    Image.new("RGB", (40, 3), (255, 0, 255)).save(tmp_path / "images/good/thin.png")
    pretrained = open_pretrained(tmp_path)
    data = open_dataset(
        tmp_path / "images", pretrained.signature, scratch=tmp_path, preprocessor=pretrained.preprocessor
    )
    batch = next(data.batches(1))
    assert batch.labels.tolist() == [2]
    np.testing.assert_allclose(batch.inputs["pixel_values"][0, :, 5, 5], [2, -1, 0], atol=1e-6)
    assert_export_agrees(pretrained, model, batch.inputs, tmp_path / "out")


def test_token_types_are_left_out_if_the_model_has_none(tmp_path):
    config = transformers.DistilBertConfig(vocab_size=len(WORDS), dim=8, n_layers=1, n_heads=2, hidden_dim=8)
    transformers.DistilBertForSequenceClassification(config).save_pretrained(tmp_path)
    save_tokenizer(tmp_path)
    assert [spec.name for spec in open_pretrained(tmp_path).signature.inputs] == ["input_ids", "attention_mask"]


def test_other_tasks_are_refused(tmp_path):
    save_bert(tmp_path, "BertForMaskedLM")
    with pytest.raises(InputError, match=r"is a BertForMaskedLM\. Export it"):
        open_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("removed", "message"),
    [(["*.safetensors"], "no .safetensors weights"), (["tokenizer*", "vocab.txt"], "tokenizer.save_pretrained")],
)
def test_incomplete_folders_are_refused(tmp_path, removed, message):
    save_bert(tmp_path)
    for pattern in removed:
        for file in tmp_path.glob(pattern):
            file.unlink()
    with pytest.raises(InputError, match=message):
        open_pretrained(tmp_path)


def test_a_missing_head_is_not_made_up(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])  # scripts append a Path, which the child must survive
    save_bert(tmp_path, "BertModel")
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace("BertModel", "BertForSequenceClassification"))
    with pytest.raises(InputError, match=r"no weights for classifier\.bias"):
        open_pretrained(tmp_path).export(tmp_path / "out/model.onnx")
    assert not list((tmp_path / "out").iterdir())


def test_code_in_a_model_folder_is_not_run(tmp_path):
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="custom code"):
        open_pretrained(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"featherweight\[hf\]"):
        open_pretrained(tmp_path)


def test_is_pretrained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("saved", "empty"):
        (tmp_path / name).mkdir()
    (tmp_path / "saved/config.json").touch()
    assert all(map(is_pretrained, ["saved", tmp_path / "saved", "gpt2", "timm/resnet18.a1_in1k"]))
    assert not any(map(is_pretrained, ["empty", "models/net.ONNX", "net.pt2", "./gone", "a/b/c", tmp_path / "gone"]))


def test_the_import_is_light():
    code = "import sys, featherweight.engine.backends.huggingface; print({'torch', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

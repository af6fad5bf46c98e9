"""Tiny real sentence encoders and token classifiers with random weights; nothing is downloaded."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from safetensors.torch import save_file

from featherweight.engine.backends.huggingface import open_pretrained
from featherweight.engine.backends.huggingface.sentence_head import SentenceHead
from featherweight.engine.core.errors import InputError
from featherweight.engine.data.readers import open_dataset

VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "to", "new", "york", "os", "##lo", "#"]
NO = -100


def save(folder, model_class, **options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    tags = dict(enumerate(["O", "B-LOC", "I-LOC"]))
    config = transformers.BertConfig(vocab_size=11, max_position_embeddings=16, id2label=tags, **sizes)
    (model := getattr(transformers, model_class)(config, **options).eval()).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY))
    transformers.BertTokenizer.from_pretrained(folder).save_pretrained(folder)
    return model


def save_modules(folder, **configs):
    kinds = ["Transformer", *configs]
    modules = [{"type": f"sentence_transformers.models.{x}", "path": x * (x != "Transformer")} for x in kinds]
    (folder / "modules.json").write_text(json.dumps(modules))
    for kind, config in configs.items():
        (folder / kind).mkdir(exist_ok=True)
        (folder / kind / "config.json").write_text(json.dumps(config))


def read(pretrained, data, folder, **options):
    return open_dataset(data, pretrained.signature, scratch=folder, preprocessor=pretrained.preprocessor, **options)


def test_the_export_gives_the_sentence_embedding(tmp_path):
    model = save(tmp_path, "BertModel", add_pooling_layer=False)
    pooling = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}
    dense = {"out_features": 5, "activation_function": "torch.nn.modules.activation.Tanh"}
    save_modules(tmp_path, Pooling=pooling, Dense=dense, Normalize={})
    weight, bias = torch.randn(5, 16) / 4, torch.randn(5)
    save_file({"linear.weight": weight, "linear.bias": bias}, tmp_path / "Dense/model.safetensors")
    (tmp_path / "sentence_bert_config.json").write_text('{"max_seq_length": 6}')
    pretrained = open_pretrained(tmp_path)
    inputs = pretrained.preprocessor.encode_text(["to Oslo", "new york " * 9], None)
    assert inputs["attention_mask"].sum(1).tolist() == [5, 6]

    pretrained.export(tmp_path / "out/model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "out/model.onnx")
    assert [(x.name, tuple(x.shape)) for x in session.get_outputs()] == [("sentence_embedding", ("batch", 5))]
    assert pretrained.signature.outputs[0].shape == ("batch", 5)
    tokens = model(torch.from_numpy(inputs["input_ids"][:1, :5])).last_hidden_state[0].detach()
    expected = torch.tanh(weight @ torch.cat([tokens[0], tokens.mean(0)]) + bias)
    np.testing.assert_allclose(session.run(None, inputs)[0][0], expected / expected.norm(), atol=1e-5)


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize(
    ("mode", "expected"),
    [("max", -1), ("mean", -3), ("mean_sqrt_len_tokens", -9 / 3**0.5), ("weightedmean", -19 / 6), ("lasttoken", -2)],
)
def test_pooling_passes_over_padding_on_either_side(mode, expected, shift):
    tokens, mask = torch.tensor([[-1.0, -6, -2, 99]]).roll(shift), torch.tensor([[1, 1, 1, 0]]).roll(shift)
    assert SentenceHead([mode], [])(tokens[..., None], mask).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ({}, "found Transformer"),
        ({"Pooling": {}, "LSTM": {}}, "found Transformer, Pooling, LSTM"),
        ({"Pooling": {"pooling_mode": "median"}}, "found 'median'"),
        ({"Pooling": {"include_prompt": False}}, "prompt"),
        ({"Pooling": {}, "Dense": {}}, "pickled weights are never loaded"),
    ],
)
def test_modules_that_would_be_exported_wrongly_are_refused(tmp_path, modules, message):
    save(tmp_path, "BertModel")
    with pytest.raises(InputError, match=r"modules\.json"):
        open_pretrained(tmp_path)
    save_modules(tmp_path, **modules)
    with pytest.raises(InputError, match=message):
        open_pretrained(tmp_path)


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    save(folder := tmp_path_factory.mktemp("tagger"), "BertForTokenClassification")
    return open_pretrained(folder)


RECORDS = [
    {"id": "0", "tokens": ["Oslo", "to", "New", "York"], "pos_tags": [9] * 4, "ner_tags": [1, 0, 1, 2]},
    {"id": "1", "tokens": ["#"], "pos_tags": [9], "ner_tags": [0]},
]
CONLL = "-DOCSTART- X O\n\nOslo N B-LOC\nto P O\nNew N B-LOC\nYork N I-LOC\n\n# S O\n"
FILES = {
    "numbers.jsonl": "\n".join(map(json.dumps, RECORDS)),
    "names.jsonl": '{"text": ["Oslo", "to", "New", "York"], "bio": ["B-LOC", "O", "b_loc", "I-LOC"]}\n'
    '{"text": [], "bio": []}\n{"text": ["#"], "bio": ["O"]}',
    "train.txt": CONLL,
    "train.tsv": CONLL.replace(" ", "\t").replace("\n", "\r\n"),
    "train.conll": "# a remark of its own\n" + CONLL,
}


@pytest.mark.parametrize("name", [*FILES, "from Python"])
def test_tags_go_to_first_tokens(tagger, tmp_path, name):
    (tmp_path / name).write_text(FILES.get(name, ""), newline="")
    batch = next(read(tagger, tmp_path / name if name in FILES else iter(RECORDS), tmp_path).batches(9))
    assert batch.inputs["input_ids"].tolist() == [[2, 8, 9, 5, 6, 7, 3], [2, 10, 3, 0, 0, 0, 0]]
    assert batch.labels.tolist() == [[NO, 1, NO, 0, 1, 2, NO], [NO, 0, NO, NO, NO, NO, NO]]


def test_plain_text_has_no_tags_and_long_sentences_lose_their_last(tagger, tmp_path):
    (tmp_path / "plain.txt").write_text("to Oslo\n\nto New York\n")
    assert read(tagger, tmp_path / "plain.txt", tmp_path).labels is None
    long = read(tagger, [{"words": ["Oslo"] * 20, "tags": ["B-LOC"] * 20}], tmp_path)
    assert long.labels.tolist() == [[NO, *[1, NO] * 7, NO]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", '{"tokens": ["a"], "tags": [0]}\n{"tokens": ["a", "b"], "tags": [0]}', "as many tags .* line 2"),
        ("a.jsonl", '{"tokens": ["a"], "tags": ["B-CITY"]}', "'B-CITY' among the tags"),
        ("a.jsonl", '{"tokens": ["a"], "pos": [0], "chunk": [0]}', "could be 'pos', 'chunk'"),
        ("a.conll", "a O\nb O\nc d O\n", "Line 3"),
        ("a.csv", "tokens,tags\n\"['a', 'b']\",\"[0, 0]\"\n", "JSONL"),
    ],
)
def test_bad_tags_are_refused(tagger, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read(tagger, tmp_path / name, tmp_path)

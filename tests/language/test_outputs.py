import subprocess
import sys
from dataclasses import replace
from itertools import cycle

import numpy as np
import onnx
import pytest
import torch

from featherweight.engine.backends.huggingface.language.compressed import write_compressed
from featherweight.engine.backends.huggingface.language.decoder import TorchDecoder
from featherweight.engine.backends.onnx.language.generate import Generator
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.core.grouped import stored_bytes
from featherweight.engine.methods.language.matrix import round_matrix
from featherweight.engine.pipeline.language.options import TYPES, for_table
from tests.language import models

IDS = models.windows(2, seed=3)


def rounded(kind, types, sizes=(32,)):
    """A decoder whose float weights are the rounded ones, and those by layer."""
    decoder, weights = TorchDecoder(models.trained(kind)), {}
    for (name, layer), own, size in zip(decoder.layers.items(), cycle(types), cycle(sizes)):
        scheme = replace(TYPES[own], granularity="group", group_size=size)
        scheme = for_table(scheme) if name in decoder.stages[0].tables else scheme
        weights[name] = round_matrix(layer.weights()[0], scheme, None, feedback=False)
        decoder.anatomy.matrices[name].copy_(torch.from_numpy(weights[name].dequantize()))
    return decoder, weights


def written(skeleton_of, decoder, weights, path):
    packed = {decoder.anatomy.parameters[name]: lambda x=x: x for name, x in weights.items()}
    skeleton_of(decoder.model).write(path, decoder.parameter, packed, {})
    return OnnxRuntime().open(path).native


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_the_runtime_computes_with_the_very_weights(kind, skeleton_of, tmp_path):
    for own, size in zip([*TYPES, "uint4"], (16, 32, 32, 64, 32, 128), strict=True):
        decoder, weights = rounded(kind, [own], [size])
        found = Generator(written(skeleton_of, decoder, weights, tmp_path / "model.onnx")).feed(IDS[:1])
        wanted = models.logits(decoder.model, IDS[:1]).numpy()
        assert np.square(found - wanted).mean() < 1e-4 * wanted.var(), own  # the kernels round their inputs to int8


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_the_cache_changes_no_token_and_padding_no_row(kind, skeleton_of, tmp_path):
    session = written(skeleton_of, *rounded(kind, ["uint4", "int8"]), tmp_path / "model.onnx")
    tokens = prompt = IDS[0, :5].tolist()
    for _ in range(20):
        tokens = [*tokens, int(Generator(session).feed(np.array([tokens]))[0, -1].argmax())]
    assert prompt + Generator(session).generate(prompt, 20) == tokens

    mask = (np.arange(12) >= np.array([[0], [4]])).astype(np.int64)
    batch = {"input_ids": IDS[:, :12], "attention_mask": mask, "position_ids": (mask.cumsum(1) - 1).clip(0)}
    batch |= {name: empty.repeat(2, 0) for name, empty in Generator(session).cache.items()}
    alone = Generator(session).feed(IDS[1:, 4:12])[0]
    np.testing.assert_allclose(session.run(["logits"], batch)[0][1, 4:], alone, atol=0.05)


def test_a_tied_matrix_is_stored_once_at_the_size_that_the_tuner_counts(skeleton_of, tmp_path):
    decoder, weights = rounded("llama", ["uint4", "int8", "nf4"], (32, 64))
    written(skeleton_of, decoder, weights, tmp_path / "model.onnx")
    graph = onnx.load(tmp_path / "model.onnx").graph
    for name, grouped in weights.items():
        stored = sum(len(x.raw_data) for x in graph.initializer if x.name.startswith(f"{name}.weight"))
        assert stored == stored_bytes(grouped.scheme, *grouped.integers.shape)
    assert max(len(x.raw_data) for x in graph.initializer if x.data_type == onnx.TensorProto.FLOAT) <= 4 * 64
    assert sys.prefix.encode() not in (tmp_path / "model.onnx").read_bytes()


LOAD = """
import sys, torch, transformers
sys.modules["featherweight"] = None
for folder in sys.argv[1:]:
    model, report = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    torch.save(model(torch.load(folder + "/ids.pt")).logits, folder + "/logits.pt")
"""


def test_transformers_alone_loads_the_folder(tmp_path):
    wanted = {}
    for kind in ("llama", "gpt2", "neox"):
        decoder, weights = rounded(kind, list(TYPES), (32, 16, 128))
        unpacked = write_compressed(decoder, {name: lambda x=x: x for name, x in weights.items()}, tmp_path / kind)
        assert len(unpacked) == {"llama": 4, "gpt2": 6, "neox": 3}[kind]  # tables, NF4 and Conv1D
        torch.save(torch.from_numpy(IDS), tmp_path / kind / "ids.pt")
        wanted[tmp_path / kind] = models.logits(decoder.model, IDS)
    child = subprocess.run([sys.executable, "-c", LOAD, *wanted], capture_output=True, text=True, check=False)
    assert child.returncode == 0, child.stderr
    for folder, logits in wanted.items():
        assert torch.allclose(torch.load(folder / "logits.pt"), logits, atol=0.02)

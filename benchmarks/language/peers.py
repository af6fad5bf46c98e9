"""Builds one peer's model: python -m benchmarks.language.peers NAME MODEL TEXTS WORK"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from benchmarks.language import texts

# The finest that the runtime's fast kernel takes at 4 bits without a much larger file, and the peers' best.
GROUP = 32
INT8_INPUTS = 4
# As many as featherweight takes.
TOKENS = 16 * texts.CONTEXT
# It runs the whole model again for every layer, so the others' number of tokens would take it hours.
ORT_GPTQ_TOKENS = 2 * texts.CONTEXT


@dataclass(frozen=True)
class Job:
    model: str
    texts: Path
    work: Path
    out: Path

    def graph(self) -> onnx.ModelProto:
        return onnx.load(path_of("float", self.work))

    def feeds(self, tokens: int, length: int) -> list[dict[str, np.ndarray]]:
        empty = {
            value.name: np.zeros((1, value.shape[1], 0, value.shape[3]), np.float32)
            for value in ir.load(path_of("float", self.work)).graph.inputs[3:]
        }
        rest = {"attention_mask": np.ones((1, length), np.int64), "position_ids": np.arange(length)[None], **empty}
        return [{"input_ids": ids[None], **rest} for ids in texts.calibration(self.model, self.texts, tokens, length)]


def path_of(name: str, work: Path) -> Path:
    """An ONNX file, or a folder for transformers."""
    return work / (name if name.startswith("llm-compressor") else f"{name}.onnx")


def float_graph(job: Job) -> None:
    """The graph that featherweight starts from, with each product's weights as the plain matrix that peers look for."""
    import torch
    from transformers import AutoModelForCausalLM

    from featherweight.engine.backends.huggingface.language.export import export_skeleton

    module = AutoModelForCausalLM.from_pretrained(job.model, dtype=torch.float32).eval()
    skeleton = export_skeleton(module, job.work / "skeleton.onnx")
    skeleton.write(job.out, lambda name: module.get_parameter(name).detach().numpy(), {}, {})
    plain_products(job.out, job.out)


def plain_products(source: Path, path: Path) -> None:
    from featherweight.engine.backends.onnx.edit import Editor, array, attribute, is_constant, remove_dead_code

    model = ir.external_data.load_to_model(ir.load(source))
    editor = Editor(model)
    for node in list(model.graph):
        if node.op_type == "Transpose" and is_constant(node.inputs[0]):
            node.outputs[0].replace_all_uses_with(editor.constant(array(node.inputs[0]).T, f"{node.inputs[0].name}.T"))
        elif node.op_type == "Gemm" and not attribute(node, "transB"):
            product = editor.before(node).add("MatMul", *node.inputs[:2])
            editor.replace(node.outputs[0], editor.add("Add", product, node.inputs[2]))
    remove_dead_code(model)
    ir.save(model, path, format="protobuf")


def with_float_activations(source: Path, path: Path) -> None:
    """What `--activations float` writes, without rounding the weights again."""
    model = onnx.load(source)
    for setting in (x for node in model.graph.node for x in node.attribute if x.name == "accuracy_level"):
        setting.i = 1
    onnx.save(model, path)


def _ort(job: Job, first: Callable[..., object] | None = None, head_bits: int = 4) -> None:
    """Its default quantizer takes what the first one leaves: the head, and the embeddings, which only it can do."""
    from onnxruntime.quantization import matmul_nbits_quantizer as ort

    def apply(graph: onnx.ModelProto, config: object, **options: object) -> onnx.ModelProto:
        quantizer = ort.MatMulNBitsQuantizer(
            graph, block_size=GROUP, accuracy_level=INT8_INPUTS, algo_config=config, **options
        )
        quantizer.process()
        return quantizer.model.model

    def default(operator: str, bits: int) -> object:
        return ort.DefaultWeightOnlyQuantConfig(GROUP, False, INT8_INPUTS, op_types_to_quantize=(operator,), bits=bits)

    graph = job.graph()
    if first:
        head = [node.name for node in graph.graph.node if node.op_type == "MatMul"][-1]
        graph = apply(graph, first(ort), nodes_to_exclude=[head])
    graph = apply(apply(graph, default("MatMul", head_bits), bits=head_bits), default("Gather", 4))
    onnx.save(graph, job.out)


def ort_gptq(job: Job) -> None:
    feeds = job.feeds(ORT_GPTQ_TOKENS, texts.CONTEXT)
    _ort(job, lambda ort: ort.GPTQWeightOnlyQuantConfig(feeds, block_size=GROUP), 8)


def nncf_awq(job: Job) -> None:
    """With its defaults for the rest, which keep the embeddings and the head at 8 bits."""
    import nncf

    rows = job.feeds(TOKENS, 128)  # it averages over each row, and wants 128 of them
    mode, data = nncf.CompressWeightsMode.INT4_ASYM, nncf.Dataset(rows)
    compressed = nncf.compress_weights(
        job.graph(), mode=mode, group_size=GROUP, dataset=data, awq=True, scale_estimation=True
    )
    onnx.save(compressed, job.out)


def llm_compressor(job: Job) -> None:
    """GPTQ in activation order. It leaves the embeddings and the head alone; they are saved in 16 bits."""
    import torch
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import GPTQModifier
    from transformers import AutoModelForCausalLM, AutoTokenizer

    module = AutoModelForCausalLM.from_pretrained(job.model, dtype=torch.float32)
    ids = texts.calibration(job.model, job.texts, TOKENS)
    weights = {"num_bits": 4, "symmetric": False, "strategy": "group", "group_size": GROUP, "observer": "mse"}
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    oneshot(
        model=module,
        processor=AutoTokenizer.from_pretrained(job.model),
        dataset=torch.utils.data.DataLoader([{"input_ids": row, "attention_mask": np.ones_like(row)} for row in ids]),
        recipe=GPTQModifier(config_groups=groups, ignore=["lm_head"], actorder="static"),
        num_calibration_samples=len(ids),
        max_seq_length=texts.CONTEXT,
    )
    module.half().save_pretrained(job.out, save_compressed=True)


BUILDERS: dict[str, Callable[[Job], None]] = {
    "float": float_graph,
    "ort-rtn": _ort,
    "ort-k-quant": lambda job: _ort(job, lambda ort: ort.KQuantWeightOnlyQuantConfig(), 8),
    "ort-hqq": lambda job: _ort(job, lambda ort: ort.HQQWeightOnlyQuantConfig(GROUP), 8),
    "ort-gptq": ort_gptq,
    "nncf-awq-se": nncf_awq,
    "llm-compressor-gptq": llm_compressor,
}

if __name__ == "__main__":
    name, model, folder, work = sys.argv[1:]
    partial = path_of(name, Path(work) / "partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    BUILDERS[name](Job(model, Path(folder), Path(work), partial))
    partial.replace(path_of(name, Path(work)))

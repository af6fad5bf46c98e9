"""Quantize an ONNX file to an accuracy goal, save it, and benchmark what was saved."""

import argparse
import json

import bars
import numpy as np
import onnx
import onnxruntime as ort
from neural_compressor import PostTrainingQuantConfig, quantization, set_workspace
from neural_compressor.benchmark import fit as benchmark
from neural_compressor.config import AccuracyCriterion, BenchmarkConfig
from neural_compressor.data import DataLoader
from onnx import TensorProto, helper, numpy_helper


class Dataset:
    def __init__(self, split):
        self.images, self.labels = split
        self.reads = 0

    def __getitem__(self, index):
        self.reads += 1
        return self.images[index], self.labels[index]

    def __len__(self):
        return len(self.labels)


def write_model(path):
    """Random features with a least-squares classifier on top."""
    images, labels = bars.TRAIN
    first = np.random.default_rng(0).normal(0, 0.1, (64, 128)).astype(np.float32)
    shift = np.full(128, 1.5, np.float32)
    hidden = np.maximum(images.reshape(-1, 64) @ first + shift, 0)
    second = np.linalg.solve(hidden.T @ hidden + 30 * np.eye(128), hidden.T @ np.eye(4)[labels]).astype(np.float32)
    graph = helper.make_graph(
        [
            helper.make_node("Flatten", ["image"], ["flat"], "flatten"),
            helper.make_node("MatMul", ["flat", "first"], ["product"], "fc1"),
            helper.make_node("Add", ["product", "shift"], ["shifted"], "shift"),
            helper.make_node("Relu", ["shifted"], ["hidden"], "relu"),
            helper.make_node("MatMul", ["hidden", "second"], ["logits"], "fc2"),
        ],
        "bars",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 1, 8, 8])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 4])],
        [numpy_helper.from_array(v, k) for k, v in {"first": first, "shift": shift, "second": second}.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)


def accuracy(model, split):
    session = ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return float((session.run(None, {"image": split[0]})[0].argmax(1) == split[1]).mean())


parser = argparse.ArgumentParser()
parser.add_argument("--tune", action="store_true")
parser.add_argument("--benchmark", action="store_true")
parser.add_argument("--output_model", required=True)
args = parser.parse_args()

if args.tune:
    scores = []

    def eval_func(model):
        scores.append(accuracy(model, bars.VALIDATION))
        return scores[-1]

    set_workspace("my workspace")
    write_model("fp32.onnx")
    config = PostTrainingQuantConfig(
        approach="static",
        quant_format="QOperator",
        calibration_sampling_size=[64],
        accuracy_criterion=AccuracyCriterion(tolerable_loss=0.02),
    )
    calibration = DataLoader(framework="onnxruntime", dataset=Dataset(bars.TRAIN), batch_size=16)
    q_model = quantization.fit("fp32.onnx", config, calib_dataloader=calibration, eval_func=eval_func)
    q_model.save(args.output_model)
    fp32, int8 = (accuracy(onnx.load(path), bars.TEST) for path in ("fp32.onnx", args.output_model))
    print(json.dumps({"scores": scores, "fp32": fp32, "int8": int8}))

if args.benchmark:
    dataset = Dataset(bars.TEST)
    config = BenchmarkConfig(warmup=2, iteration=10, cores_per_instance=1, num_of_instance=1)
    benchmark(onnx.load(args.output_model), config, b_dataloader=DataLoader("onnxruntime", dataset, batch_size=4))
    print(json.dumps({"reads": dataset.reads}))

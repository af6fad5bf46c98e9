"""Tune a PyTorch model with a named strategy, then save, load and export it."""

import json

import bars
import onnxruntime as ort
import torch
from network import Net, accuracy, loader, operators, predict, trained
from neural_compressor import quantization
from neural_compressor.config import PostTrainingQuantConfig, Torch2ONNXConfig, TuningCriterion
from neural_compressor.utils.constant import FP32
from neural_compressor.utils.pytorch import load

model = trained()
before = predict(model)
scores = []


def eval_func(model):
    scores.append(accuracy(model, bars.VALIDATION))
    return scores[-1]


conf = PostTrainingQuantConfig(
    quant_level=1, tuning_criterion=TuningCriterion(strategy="mse", max_trials=10), op_name_dict={"fc2": FP32}
)
q_model = quantization.fit(model=model, conf=conf, calib_dataloader=loader(bars.TRAIN), eval_func=eval_func)
q_model.save("./saved_results")
loaded = load("./saved_results", Net())

q_model.export(
    "int8.onnx",
    Torch2ONNXConfig(
        dtype="int8",
        opset_version=14,
        quant_format="QDQ",
        example_inputs=torch.randn(1, 1, 8, 8),
        input_names=["input"],
        output_names=["output"],
        dynamic_axes={"input": {0: "batch_size"}, "output": {0: "batch_size"}},
    ),
)
exported = ort.InferenceSession("int8.onnx").run(["output"], {"input": bars.TEST[0]})[0]

results = {
    "scores": scores,
    "fp32": accuracy(model),
    "int8": accuracy(q_model),
    "operators": operators(loaded),
    "input_unchanged": torch.equal(predict(model), before),
    "load_is_equal": torch.equal(predict(loaded), predict(q_model)),
    "export_error": float(abs(exported - predict(q_model).numpy()).max() / before.abs().max()),
}
print(json.dumps(results))

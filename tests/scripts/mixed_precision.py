"""Convert a PyTorch model to bfloat16, all but its classifier, under an accuracy goal."""

import json

import bars
import torch
from network import accuracy, loader, predict, trained
from neural_compressor import Metric, mix_precision
from neural_compressor.config import MixedPrecisionConfig


class Top1:
    evaluations = 0

    def __init__(self):
        self.reset()

    def reset(self):
        self.correct = self.seen = 0

    def update(self, preds, labels):
        self.correct += int((torch.as_tensor(preds).argmax(1) == torch.as_tensor(labels)).sum())
        self.seen += len(labels)

    def result(self):
        Top1.evaluations += 1
        return self.correct / self.seen


model = trained()
fp32 = {"weight": {"dtype": ["fp32"]}, "activation": {"dtype": ["fp32"]}}
converted = mix_precision.fit(
    model,
    conf=MixedPrecisionConfig(op_name_dict={"fc2": fp32}),
    eval_dataloader=loader(bars.VALIDATION),
    eval_metric=Metric(name="top1", metric_cls=Top1),
)
results = {
    "evaluations": Top1.evaluations,
    "fp32": accuracy(model),
    "bf16": accuracy(converted),
    "output_type": str(predict(converted).dtype),
    "error": float((predict(converted) - predict(model)).abs().max() / predict(model).abs().max()),
    "weights": {name: str(weight.dtype) for name, weight in converted.model.state_dict().items()},
}
print(json.dumps(results))

"""Prune during quantization-aware training, in one loop."""

import json

import bars
import torch
from network import accuracy, loader, operators, trained
from neural_compressor.experimental import Pruning, Quantization, common
from neural_compressor.experimental.scheduler import Scheduler

scheduler = Scheduler()
scheduler.model = common.Model(trained())
combination = scheduler.combine(Pruning("combined_pruning.yaml"), Quantization("combined_qat.yaml"))
scores = []


def train_func(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    combination.on_train_begin()
    for epoch in range(3):
        model.train()
        combination.on_epoch_begin(epoch)
        for i, (images, labels) in enumerate(loader(bars.TRAIN)):
            combination.on_step_begin(i)
            loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            combination.on_before_optimizer_step()
            optimizer.step()
            combination.on_step_end()
        combination.on_epoch_end()
    combination.on_train_end()
    return model


def eval_func(model):
    scores.append(accuracy(model, bars.VALIDATION))
    return scores[-1]


combination.train_func = train_func
combination.eval_func = eval_func
scheduler.append(combination)
model = scheduler.fit()

table, _ = model.report_sparsity()
results = {
    "repr": repr(combination),
    "scores": scores,
    "accuracy": accuracy(model),
    "operators": operators(model),
    "sparsity": dict(zip(table["Name"], table["Sparsity(%)"], strict=True)),
}
print(json.dumps(results))

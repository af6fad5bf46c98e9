"""Prune with no training code: the loop, the data and the metric all come from the YAML file."""

import json

from network import accuracy, trained
from neural_compressor.experimental import Pruning, common

prune = Pruning("pruning.yaml")
prune.model = common.Model(trained())
model = prune.fit()

table, total = model.report_sparsity()
tiles = (model.get_weight("fc2.weight") == 0).reshape(2, 2, 16, 2).sum((1, 3))
results = {
    "sparsity": dict(zip(table["Name"], table["Sparsity(%)"], strict=True)),
    "total": total,
    "zeros_in_a_tile": tiles.unique().tolist(),
    "accuracy": accuracy(model),
}
print(json.dumps(results))

"""Tiny models, data and configs for the trainers, and what two runs must agree on."""

import torch
import torch.nn.functional as F
from torch import nn

from featherweight.config import (
    DistillationConfig,
    IntermediateLayersKnowledgeDistillationLossConfig,
    QuantizationAwareTrainingConfig,
    WeightPruningConfig,
)

PROJECTING = {"Adam": {"learning_rate": 0.01}}


def bert(dim=16, seed=0, dropout=0.1):
    from transformers import DistilBertConfig, DistilBertForSequenceClassification

    torch.manual_seed(seed)
    sizes = {"vocab_size": 30, "dim": dim, "hidden_dim": 32, "n_layers": 1, "n_heads": 4, "max_position_embeddings": 16}
    dropouts = dict.fromkeys(["dropout", "attention_dropout", "seq_classif_dropout"], dropout)
    return DistilBertForSequenceClassification(DistilBertConfig(**sizes, **dropouts, initializer_range=0.2))


def sentences(count=32):
    ids = torch.randint(1, 30, (count, 6), generator=torch.Generator().manual_seed(1))
    mask = [1] * 5
    return [{"input_ids": x, "attention_mask": torch.tensor([*mask, x[0] % 2]), "labels": int(x[1] > 15)} for x in ids]


def bert_configs(target=0.5):
    neurons = {"pattern": "1xchannel", "coupled": True, "op_names": ["lin1"]}
    layers = IntermediateLayersKnowledgeDistillationLossConfig(
        [["distilbert.transformer.layer.0"]], add_origin_loss=True
    )
    return [
        WeightPruningConfig([{"pattern": "mha"}, neurons], target, start_step=1, end_step=4),
        DistillationConfig(bert(dim=24, seed=5), layers, PROJECTING),
        QuantizationAwareTrainingConfig(delay=1),
    ]


def trainer_for(model, folder, rows=None, extras=None, **settings):
    from transformers import Trainer, TrainingArguments

    usual = {"max_steps": 6, "per_device_train_batch_size": 4, "learning_rate": 0.01, "save_strategy": "no"}
    arguments = TrainingArguments(str(folder), use_cpu=True, report_to="none", disable_tqdm=True, **(usual | settings))
    return Trainer(model, arguments, train_dataset=rows or sentences(), eval_dataset=sentences(8), **(extras or {}))


def network(width=16, seed=0, dropout=0.1):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(8, width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, 3))


def points(batch=4, shuffle=True):
    inputs = torch.randn(16, 8, generator=torch.Generator().manual_seed(1))
    return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(inputs, inputs[:, :3].argmax(1)), batch, shuffle)


def network_configs(layer="1", target=0.5):
    layers = IntermediateLayersKnowledgeDistillationLossConfig([[layer, "1"]], add_origin_loss=True)
    return [
        WeightPruningConfig(target_sparsity=target, pattern="1xchannel", coupled=True, start_step=1, end_step=3),
        DistillationConfig(network(24, seed=5), layers, PROJECTING),
        QuantizationAwareTrainingConfig(),
    ]


def lit_class(library):
    class Lit(library.LightningModule):
        def __init__(self, dropout=0.1):
            super().__init__()
            self.net = network(dropout=dropout)

        def forward(self, x):
            return self.net(x)

        def training_step(self, batch, index):
            return F.cross_entropy(self(batch[0]), batch[1])

        def validation_step(self, batch, index):
            self.log("loss", F.cross_entropy(self(batch[0]), batch[1]), sync_dist=True)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)

    return Lit


def lightning_trainer(library, folder, callbacks, **settings):
    usual = {"max_epochs": 3, "logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    usual["enable_checkpointing"] = any(isinstance(x, library.callbacks.ModelCheckpoint) for x in callbacks)
    return library.Trainer(default_root_dir=folder, accelerator="cpu", callbacks=callbacks, **(usual | settings))


def outcome(callback):
    """The weights, and the masks, ranges and projections."""
    return {"weights": dict(callback.manager.model.state_dict()), "manager": callback.manager.state_dict()}


def assert_same(first, second, where=""):
    if isinstance(first, dict):
        assert first.keys() == second.keys(), where
        for key in first:
            assert_same(first[key], second[key], f"{where}.{key}")
    elif isinstance(first, list | tuple):
        for index, pair in enumerate(zip(first, second, strict=True)):
            assert_same(*pair, f"{where}.{index}")
    else:
        assert torch.equal(first, second) if torch.is_tensor(first) else first == second, where


def projection(state):
    (only,) = state["distillation"]["projections"]["maps"].values()
    return only["parameters"][0]

"""One process's share of the training: it resumes from the last checkpoint if there is one, and exports at the end."""

from __future__ import annotations

import argparse
import copy
import logging
from typing import Any

from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

from benchmarks.trainer import data
from featherweight.config import (
    DistillationConfig,
    IntermediateLayersKnowledgeDistillationLossConfig,
    QuantizationAwareTrainingConfig,
    WeightPruningConfig,
)
from featherweight.training.huggingface import CompressionCallback

BATCH = 16
CHECKPOINTS = 4


def configs(teacher: Any, options: argparse.Namespace) -> list[Any]:
    """Pruning takes the first half of the steps, and quantization the last quarter."""
    steps = options.steps
    heads = {"pattern": "mha", "target_sparsity": options.heads}
    neurons = {"pattern": "1xchannel", "target_sparsity": options.neurons, "op_names": ["lin1"]}
    pruning = WeightPruningConfig(
        [heads, neurons | {"coupled": True, "channel_multiple": 16}],
        start_step=steps // 20,
        end_step=steps // 2,
        pruning_frequency=max(1, steps // 40),
        max_sparsity_ratio_per_op=0.9,
    )
    *inner, last = (f"distilbert.transformer.layer.{index}" for index in range(teacher.config.n_layers))
    # The classifier reads one token of the last layer.
    mappings = [*([name] for name in inner), [(last, _first_token)], [""]]
    weights = [1 / len(inner)] * len(inner) + [1, 0.1]
    criterion = IntermediateLayersKnowledgeDistillationLossConfig(mappings, ["MSE"] * len(mappings), weights, True)
    return [pruning, DistillationConfig(teacher, criterion), QuantizationAwareTrainingConfig(delay=steps * 3 // 4)]


def train(options: argparse.Namespace) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("featherweight").setLevel(logging.INFO)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    # One pass over a slice cannot overfit, and dropout would blur what the teacher shows.
    no_dropout = dict.fromkeys(["dropout", "attention_dropout", "seq_classif_dropout"], 0.0)
    model = AutoModelForSequenceClassification.from_pretrained(options.model, **no_dropout)
    teacher = copy.deepcopy(model)
    model.distilbert.embeddings.requires_grad_(False)
    arguments = TrainingArguments(
        options.out / "checkpoints",
        max_steps=options.steps,
        per_device_train_batch_size=BATCH,
        train_sampling_strategy="group_by_length",
        learning_rate=options.learning_rate,
        warmup_steps=options.steps // 20,
        save_steps=options.steps // CHECKPOINTS,
        save_total_limit=2,
        logging_steps=max(1, options.steps // 20),
        disable_tqdm=True,
        report_to="none",
        use_cpu=True,
    )
    rows = data.training_slice(options.data, tokenizer, options.steps * BATCH)
    trainer = Trainer(model, arguments, train_dataset=rows, processing_class=tokenizer)
    compression = CompressionCallback(configs(teacher, options)).attach(trainer)
    trainer.train(resume_from_checkpoint=any(options.out.glob("checkpoints/checkpoint-*")))
    example = tokenizer(["a short one .", "and a second , longer sentence ."], padding=True, return_tensors="pt")
    compression.export(options.out / "compressed.onnx", {x: example[x] for x in data.INPUTS})


def _first_token(hidden: Any) -> Any:
    return hidden[:, 0]

"""Writing, evaluation, `fit` and the components, on two ranks."""

import time
from unittest.mock import patch

import onnx
import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DistributedSampler

from featherweight import quantization, training
from featherweight.config import (
    PostTrainingQuantConfig,
    QuantizationAwareTrainingConfig,
    Torch2ONNXConfig,
    TuningCriterion,
    options,
)
from featherweight.data import DataLoader
from featherweight.engine.backends.torch.ranks import board, roll_call
from featherweight.engine.core import files
from featherweight.engine.core.errors import FeatherweightError
from featherweight.experimental import Distillation, Pruning
from featherweight.utils.pytorch import load
from tests.distributed.kit import FOLDER, RANK, Net, assert_alike, batch, logged_warnings, of_both, pruning, train

# An odd number, so that a sampler has to repeat one. The label says which row it is.
ROWS = [(batch(index, 0)[0][0], index) for index in range(7)]


class Labels:
    """Keeps the labels of each evaluation."""

    def __init__(self):
        self.passes = []

    def reset(self):
        self.passes.append([])

    def update(self, preds, labels):
        assert len(preds) == len(labels)
        self.passes[-1] += [int(label) for label in labels]

    def result(self):
        return sum(self.passes[-1])

    def saw_each_row_once(self):
        return bool(self.passes) and all(sorted(labels) == list(range(7)) for labels in self.passes)


def only_the_first_rank_writes_and_both_can_read():
    manager = training.prepare_compression(model := DDP(Net()), QuantizationAwareTrainingConfig())
    train(model, manager.callbacks, 2)
    manager.callbacks.on_train_end()
    inputs = batch(0, 0)[0]
    with patch.object(files.Path, "replace", autospec=True, side_effect=files.Path.replace) as published:
        time.sleep(0 if RANK else 0.3)
        manager.save(FOLDER / "both")
        assert torch.equal(load(FOLDER / "both", Net())(inputs), model.module(inputs))
        manager.export(FOLDER / "both.onnx", Torch2ONNXConfig(example_inputs=inputs))
        onnx.checker.check_model(FOLDER / "both.onnx")
    assert published.called == (RANK == 0)
    with patch.object(board, "_GRACE", 0.1):
        manager.save(FOLDER / f"rank-{RANK}")
    assert (FOLDER / f"rank-{RANK}/best_model.json").exists()
    with pytest.raises(FeatherweightError if RANK else OSError):
        manager.save(FOLDER / "both.onnx/inside")


def the_first_rank_may_finish_and_save_by_itself():
    manager = training.prepare_compression(model := DDP(Net()), [pruning(), QuantizationAwareTrainingConfig()])
    train(model, manager.callbacks, 4)
    if not RANK:
        manager.callbacks.on_train_end()
        manager.save(FOLDER / "first")
    dist.barrier()
    assert (load(FOLDER / "first", Net()).fc1.weight == 0).any()


def evaluation_counts_each_row_once():
    from accelerate.data_loader import prepare_data_loader

    class Stream:
        def __iter__(self):
            return iter(ROWS)

    model, plain = DDP(Net()), torch.utils.data.DataLoader
    loaders = [
        DataLoader("pytorch", ROWS, 2, distributed=True, shuffle=True),
        DataLoader("pytorch", Stream(), 3, distributed=True),
        DataLoader("pytorch", ROWS, batch_sampler=[[0, 1, 2], [3], [4, 5, 6]], distributed=True),
        DataLoader("pytorch", ROWS, batch_sampler=[range(7)], distributed=True),  # nothing for rank 1
        plain(ROWS, 3, sampler=DistributedSampler(ROWS)),
        prepare_data_loader(plain(ROWS, 2), num_processes=2, process_index=RANK, rng_types=None),
        plain(ROWS, 2),
    ]
    for loader in loaders:
        steps = sum(1 for _ in loader)
        assert training.evaluate(model, loader, metric := Labels()) == 21 and metric.saw_each_row_once()
        assert sum(1 for _ in loader) == steps and model.training
    labelled = [(inputs, index % 4) for index, (inputs, _) in enumerate(ROWS)]
    score = training.evaluate(model, DataLoader("pytorch", labelled, 2, distributed=True), {"topk": 2})
    assert score == training.evaluate(model, plain(labelled, 7), {"topk": 2})
    if not RANK:
        with patch.object(roll_call, "FIRST_RANKS_PATIENCE", 0.1), logged_warnings() as messages:
            for loader in loaders[0], loaders[4]:
                training.evaluate(model, loader, metric := Labels())
                assert metric.saw_each_row_once() and "by itself" in messages[0]
    dist.barrier()
    assert training.evaluate(model, loaders[0], metric := Labels()) and metric.saw_each_row_once()


def quantization_fit_shares_one_search():
    rows = [(inputs.numpy(), label) for inputs, label in ROWS]
    by_hand = torch.utils.data.DataLoader(ROWS[:2] if RANK else ROWS[2:], 2)
    cases = [
        (DDP(Net()), DataLoader("pytorch", ROWS, 2, distributed=True, shuffle=True)),
        (Net(seed=0), by_hand),
        (FOLDER / "float.onnx", DataLoader("onnxruntime", rows, 2, distributed=True)),
    ]
    if not RANK:
        axes = {"input_names": ["x"], "dynamic_axes": {"x": [0]}}
        torch.onnx.export(Net().eval(), (batch(0)[0],), FOLDER / "float.onnx", dynamo=False, **axes)
    dist.barrier()
    for index, (model, loader) in enumerate(cases):
        options.workspace = workspace = FOLDER / f"workspace-{index}-{RANK}"
        result = quantization.fit(model, PostTrainingQuantConfig(), loader, None, None, loader, metric := Labels())
        assert metric.saw_each_row_once() and len(metric.passes) > 1 and result.report.compressed
        assert_alike([result.q_config, result.model.SerializeToString() if index == 2 else dict(result.state_dict())])
        assert workspace.exists() == (RANK == 0)
        result.save(FOLDER / f"result-{index}")
        assert (FOLDER / f"result-{index}").exists()


def training_fit_trains_every_trial_on_both_ranks():
    conf = QuantizationAwareTrainingConfig(tuning_criterion=TuningCriterion(max_trials=4))
    manager, runs, scores = training.prepare_compression(Net(), [conf, pruning()]), [], iter([1, 0, 1, 1, 1])

    def train_func(module):
        runs.append(None)
        train(DDP(module), manager.callbacks, 5)

    def eval_func(module):
        dist.all_reduce(score := torch.tensor(float(next(scores))))
        return score if not RANK else None

    result = training.fit(manager, train_func, eval_func)
    assert of_both(len(runs)) == [2, 2] and manager.model is result
    assert_alike(dict(result.state_dict()))


def a_failure_of_the_first_rank_reaches_the_other():
    if not RANK:  # while the other rank already waits in fit
        training.evaluate(Net(), DataLoader("pytorch", ROWS, 2, distributed=True), metric := Labels())
        assert metric.saw_each_row_once()
    with pytest.raises(FeatherweightError, match="failed on rank 0.*" * RANK + "does not fit forward"):
        quantization.fit(Net(seed=0), PostTrainingQuantConfig(), [{"unknown": torch.ones(1)}])


def components_train_one_model_on_a_split_loader():
    rows = [(inputs, index % 4) for index, (inputs, _) in enumerate(ROWS)]
    loop = {"end_epoch": 3, "optimizer": {"SGD": {"learning_rate": 0.05}}}
    pruners = [{"prune_type": "gradient_sensitivity", "names": ["module.fc1.weight"]}]
    approach = {"weight_compression": {"target_sparsity": 0.5, "end_epoch": 2, "pruners": pruners}}
    head = {"model": {"name": "net", "framework": "pytorch"}}
    prune = Pruning(head | {"pruning": {"train": loop, "approach": approach}})
    prune.eval_dataloader, prune.metric = DataLoader("pytorch", ROWS, 2, distributed=True), Labels()
    distil, scores = Distillation(head | {"distillation": {"train": loop}}), iter([1, 2, 3] if RANK else [3, 2, 1])
    distil.teacher_model, distil.eval_func = Net(12, seed=7), lambda model: next(scores)
    for component in prune, distil:
        component.model, component.train_dataloader = Net(), DataLoader("pytorch", rows, 2, distributed=True)
        assert_alike(dict(component.fit().state_dict()))
    assert prune.pruners[0].sparsity == 0.5 and prune.last_score == 21 and distil.best_score == 3


SCENARIOS = [
    only_the_first_rank_writes_and_both_can_read,
    the_first_rank_may_finish_and_save_by_itself,
    evaluation_counts_each_row_once,
    quantization_fit_shares_one_search,
    training_fit_trains_every_trial_on_both_ranks,
    a_failure_of_the_first_rank_reaches_the_other,
    components_train_one_model_on_a_split_loader,
]

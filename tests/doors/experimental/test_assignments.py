"""What scripts and subclasses assign to configs and components either counts, or gives a warning."""

import copy

import pytest

from featherweight import PostTrainingQuantConfig, config, quantization
from featherweight.conf.config import QuantConf
from featherweight.config.process_options import Options
from featherweight.experimental import Component, Distillation, Pruning, Quantization, Scheduler, common
from featherweight.experimental.common.criterion import BY_NAME
from tests.doors import builders
from tests.doors.experimental.kit import Net, accuracy, batches

CONFIGS = [getattr(config, name) for name in config.__all__ if name != "options"]
KINDS = [*CONFIGS, Options, *BY_NAME.values(), Component, Quantization, Pruning, Distillation, Scheduler]


@pytest.mark.parametrize("kind", KINDS)
def test_only_an_unknown_name_warns_and_only_once(kind, caplog):
    made = copy.copy(kind())
    made._private = 1
    assert not caplog.messages
    made.zzz = 1
    made.zzz = 2
    assert caplog.messages == [f"zzz has no effect: {kind.__name__} has no such setting."]
    assert made.zzz == 2


@pytest.mark.parametrize(
    ("kind", "wrong", "right"),
    [
        (PostTrainingQuantConfig, "aproach", "approach"),
        (PostTrainingQuantConfig, "example_input", "example_inputs"),
        (Quantization, "eval_fun", "eval_func"),
        (Scheduler, "training_func", "train_func"),
    ],
)
def test_the_warning_has_the_nearest_name(kind, wrong, right, caplog):
    setattr(kind(), wrong, None)
    assert caplog.messages[0].endswith(f"Did you mean {right}?")


@pytest.mark.parametrize("base", [Component, PostTrainingQuantConfig])
def test_a_subclass_has_any_attributes(base, caplog):
    class Mine(base):
        pass

    Mine().epochs = 3
    assert not caplog.messages


def test_a_subclass_runs_the_functions_itself():
    class Mine(Component):
        def execute(self):
            self._train_func((self._model.model, self._train_dataloader))
            self.score = self._eval_func(self._model.model)

    component, net, loader, seen = Mine(), Net(), batches(), []
    component.model, component.train_func = net, seen.append
    component.train_dataloader = component.eval_dataloader = loader
    component()
    assert seen == [(net, loader)]
    right = sum(int((net(inputs).argmax(1) == labels).sum()) for inputs, labels in loader)
    assert component.score == pytest.approx(right / sum(len(labels) for _, labels in loader))


@pytest.mark.parametrize("prefix", ["", "_"])
def test_what_a_subclass_sets_after_the_base_stage_is_used(prefix):
    seen = []

    class Mine(Component):
        def pre_process(self):
            super().pre_process()
            setattr(self, f"{prefix}train_func", seen.append)
            setattr(self, f"{prefix}eval_func", accuracy)

    component, net = Mine(), Net()
    component.model = net
    component()
    assert seen == [net]
    assert component.last_score == accuracy(net)


def test_an_evaluator_set_after_pre_process_judges_quantization():
    quantizer, seen = Quantization(), []
    quantizer.model, quantizer.calib_dataloader = builders.mlp(), builders.Loader(builders.normal(8, builders.WIDTH))
    quantizer.pre_process()
    quantizer.eval_func = lambda model: seen.append(model) or 1.0
    assert quantizer.execute() is not None
    assert len(seen) == 2


def test_cfg_can_be_replaced():
    quantizer = Quantization()
    quantizer.cfg = QuantConf({"model": {"name": "net", "framework": "onnxrt_qdq"}}).usr_cfg
    assert quantizer.framework == "onnxrt_qdq"
    with pytest.raises(AssertionError, match="cfg"):
        quantizer.cfg = "conf.yaml"


def test_a_loader_without_a_framework_says_what_to_use():
    with pytest.raises(AssertionError, match=r"use data\.DataLoader\(framework"):
        quantization.fit(builders.mlp(), PostTrainingQuantConfig(), common.DataLoader([(1, 0)]))

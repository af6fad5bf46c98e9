import copy
import inspect

import numpy as np
import pytest
import torch

from featherweight import Model, experimental
from featherweight.config import options
from featherweight.engine.core.lifecycle import HOOKS
from featherweight.experimental import Component, Pruning, common
from tests.doors.experimental.kit import DUMMY, Net, accuracy, batches, task, train, trained, written

ARGUMENTS = {
    "on_train_begin": ("loader",),
    "on_epoch_begin": (3,),
    "on_step_begin": (7,),
    "on_after_compute_loss": ("input", "output", "loss", "teacher"),
}
ALIASES = {
    "pre_epoch_begin": "on_train_begin",
    "post_epoch_end": "on_train_end",
    "on_batch_begin": "on_step_begin",
    "on_batch_end": "on_step_end",
    "on_post_grad": "on_before_optimizer_step",
}


def recorded(component):
    calls = []
    for scope in HOOKS:
        component.register_hook(scope, lambda *args, scope: calls.append((scope, *args)), None, {"scope": scope})
    return calls


@pytest.mark.parametrize("name", [*HOOKS, *ALIASES])
def test_each_hook_and_alias_calls_its_scope_alone_with_its_arguments(name):
    component, scope = Component(), ALIASES.get(name, name)
    calls = recorded(component)
    for _ in range(2):
        getattr(component, name)(*ARGUMENTS.get(scope, ()))
    assert calls == [(scope, *ARGUMENTS.get(scope, ()))] * 2


def test_registered_arguments_reach_the_hook_after_those_that_it_has_room_for():
    component, calls = Component(), []
    component.register_hook("on_epoch_begin", lambda epoch, a, *, b: calls.append((epoch, a, b)), ["a"], {"b": 2})
    component.register_hook("on_epoch_begin", lambda a: calls.append(a), ["only"])
    component.register_hook("on_epoch_begin", lambda: calls.append("none"))
    component.on_epoch_begin(5)
    assert calls == [(5, "a", 2), "only", "none"]


def test_a_hook_is_registered_once_for_the_same_arguments():
    component, array = Component(), np.ones(2)
    for scope, argument in [("on_step_end", array), ("on_batch_end", array), ("on_step_end", np.ones(3))]:
        component.register_hook(scope, len, [argument])
    assert component.on_step_end() == [2, 3]


def test_loss_hooks_are_chained():
    component = Component()
    assert component.on_after_compute_loss("input", "output", 3) == 3
    component.register_hook("on_after_compute_loss", lambda input, output, loss, teacher: loss + teacher)
    component.register_hook("on_after_compute_loss", lambda input, output, loss, teacher, k: loss * k, [10])
    assert component.on_after_compute_loss("input", "output", 3, 1) == 40


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("on_epoch_start", print), "Did you mean on_epoch_.*The scopes are: on_train_begin, on_epoch_begin"),
        (("zzz", print), "on_train_begin, on_epoch_begin"),
        (("on_step_end", 3), "hook to be a function"),
        (("on_step_end", lambda x: x), "does not fit on_step_end"),
    ],
)
def test_a_bad_hook_is_refused_at_once(arguments, words):
    with pytest.raises(AssertionError, match=words):
        Component().register_hook(*arguments)


def test_the_properties():
    component, net, loader = Component(), Net(), batches()
    assert (component.model, component.train_dataloader, component.eval_dataloader) == (None, None, None)
    component.train_dataloader, component.eval_dataloader = loader, common.DataLoader([(np.ones(2), 1)] * 3, 2)
    component.model, component.train_func, component.eval_func = net, train, accuracy
    assert component.model.model is net
    assert component.train_dataloader is loader
    assert [tuple(x.shape) for x, _ in component.eval_dataloader if torch.is_tensor(x)] == [(2, 2), (1, 2)]
    for name in "train_func", "eval_func":
        with pytest.raises(AssertionError, match=f"{name} can be set and not read"):
            getattr(component, name)
    for name in "train_func", "eval_func", "train_dataloader", "eval_dataloader", "model":
        assert isinstance(inspect.getattr_static(Component, name), property)
        with pytest.raises(AssertionError):
            setattr(component, name, 3)


def test_a_run_trains_adopts_the_returned_model_and_evaluates():
    component, first, second, seen = Component(), Net(), Net(seed=1), []
    calls = recorded(component)
    component.model = first
    component.train_func = lambda model: seen.append(model) or second
    component.eval_func = lambda model: seen.append(model) or 0.5
    assert component().model is second
    assert (seen, component.last_score) == ([first, second], 0.5)
    assert [call[0] for call in calls] == ["on_train_begin", "on_train_end", "on_before_eval", "on_after_eval"]
    component.train_func = lambda model: torch.tensor(0.3)
    assert component.fit().model is second


def test_a_loop_that_calls_the_first_and_last_hook_itself_does_not_double_them():
    component = Component()
    calls, component.model = recorded(component), Net()
    component.train_func = lambda model: (component.pre_epoch_begin(), component.post_epoch_end())
    component()
    assert calls == [("on_train_begin", None), ("on_train_end",)]


def test_a_subclass_has_its_stages_and_hooks_called_in_order(tmp_path):
    calls = []

    class Mine(Component):
        def pre_process(self):
            calls.append("pre")
            super().pre_process()

        def execute(self):
            calls.append("execute")
            super().execute()

        def on_train_begin(self):
            calls.append("begin")

        def on_epoch_begin(self, epoch):
            calls.append(epoch)

        def post_process(self):
            calls.append("post")

    component = Mine(written(tmp_path, f"train: {{start_epoch: 1, end_epoch: 3, dataloader: {DUMMY}}}"))
    component.model = Net()
    assert component() is component.model
    assert calls == ["pre", "execute", "begin", 1, 2, "post"]


def test_the_stages_can_be_called_by_hand_and_the_files_loop_calls_every_hook(tmp_path):
    text = f"train: {{iteration: 2, dataloader: {DUMMY}}}\nevaluation: {{accuracy: {{dataloader: {DUMMY}}}}}"
    component = Component(written(tmp_path, text))
    calls, component.model = recorded(component), Net()
    component.pre_process()
    assert component.execute() is component.model
    assert component.post_process() is None
    step = HOOKS[2:7]
    expected = [*HOOKS[:2], *step, *step, "on_epoch_end", "on_train_end", "on_before_eval", "on_after_eval"]
    assert [call[0] for call in calls] == expected
    rows = torch.cat([x for x, _ in component.eval_dataloader])
    assert component.last_score == (component.model(rows).argmax(1) == 0).float().mean()


@pytest.mark.parametrize(
    ("named", "make"),
    [
        (
            "SGD: {learning_rate: 0.1, momentum: 0.9, nesterov: true}",
            lambda x: torch.optim.SGD(x, 0.1, 0.9, 0, 0, True),
        ),
        ("Adam: {learning_rate: 1e-2, beta_1: 0.5}", lambda x: torch.optim.Adam(x, 0.01, (0.5, 0.999), 1e-7)),
        ("AdamW: {weight_decay: 0.5}", lambda x: torch.optim.AdamW(x, 0.001, eps=1e-7, weight_decay=0.5)),
    ],
)
def test_the_files_loop_is_the_one_written_by_hand(tmp_path, named, make):
    text = f"train: {{epoch: 2, optimizer: {{{named}}}, criterion: {{CrossEntropyLoss: {{reduction: sum}}}}}}"
    component, expected = Component(written(tmp_path, text)), Net()
    component.model, component.train_dataloader = Net(), batches(8, 4)
    optimizer = make(expected.parameters())
    for inputs, labels in batches(8, 4) * 2:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(expected(inputs), labels, reduction="sum").backward()
        optimizer.step()
    torch.testing.assert_close(component().state_dict(), expected.state_dict())


@pytest.mark.parametrize(
    ("combination", "call", "quantizes"),
    [(None, "prepare", False), (["Pruning", "Quantization"], "prepare", True), (None, "prepare_qat", True)],
)
def test_preparing_registers_the_hooks_of_aware_training(combination, call, quantizes):
    component = Component(combination=combination)
    getattr(component, call)()
    component.model = trained()
    component.on_train_begin()
    train(component.model, component)
    component.on_train_end()
    assert (component.model.q_config is not None) == quantizes
    assert accuracy(component.model) > 0.8
    assert repr(component) == ("Combination of Pruning,Quantization" if combination else "Base Component")


def test_a_copy_that_training_returns_is_converted_too():
    component = Component(combination=["Quantization"])
    component.model, component.train_func = Net(), lambda model: copy.deepcopy(train(model, component))
    assert set(component().q_config["layers"].values()) == {"static"}


def test_a_failed_run_leaves_the_module_plain():
    component, net = Component(combination=["Quantization"]), Net()
    component.model, component.train_func = net, lambda model: 1 / 0
    with pytest.raises(ZeroDivisionError):
        component()
    assert "forward" not in vars(net)
    assert torch.equal(net(task()[0]), Net()(task()[0]))


def test_the_files_options_hold_for_the_run_alone(tmp_path, workspace):
    component, seen = Component(written(tmp_path, "tuning: {random_seed: 5, workspace: {path: saved}}")), []
    component.model, before = Net(), dict(vars(options))
    component.train_func = lambda model: seen.append((options.workspace, float(torch.rand(1))))
    component(), component()
    assert seen == [("saved", float(torch.rand(1, generator=torch.Generator().manual_seed(5))))] * 2
    assert vars(options) == before


def test_what_the_file_leaves_out_stays_as_the_program_set_it(tmp_path):
    component, seen = Component(written(tmp_path, "")), []
    options.random_seed, options.workspace = 3, "later"
    component.model, component.train_func = Net(), lambda model: seen.extend([options.random_seed, options.workspace])
    component()
    assert seen == [3, "later"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("train: {epoch: 2}", "line 2: There is nothing to train on"),
        (f"train: {{end_epoch: 0, dataloader: {DUMMY}}}", "no epoch is"),
        ("train: {dataloader: {dataset: {dummy_v2: {input_shape: [16]}}}}", "train.iteration must give"),
        ("train: {dataloader: {dataset: {CIFAR10: {root: x}}}}", "CIFAR10 is not built in"),
        ("train:\n  dataloader:\n    dataset:\n      ImageFolder: {root: /no/such}", "line 5: .*a folder that exists"),
        (f"train: {{dataloader: {DUMMY}, optimizer: {{SGD: {{nesterov: true}}}}}}", "train.optimizer: .*Nesterov"),
        (f"evaluation: {{accuracy: {{dataloader: {DUMMY}, metric: {{BLEU: }}}}}}", "BLEU is not built in"),
    ],
)
def test_what_a_run_cannot_use_is_refused_before_training(tmp_path, text, words):
    component = Component(written(tmp_path, text))
    component.model = Net()
    with pytest.raises(RuntimeError, match=words):
        component.pre_process()


def test_a_missing_model_another_frameworks_and_bad_labels_are_refused(tmp_path):
    with pytest.raises(AssertionError, match="Pruning has no model"):
        Pruning()()
    with pytest.raises(RuntimeError, match=r"line 1: model\.framework is mxnet, and the model is of pytorch"):
        Component(written(tmp_path, "model: {name: n, framework: mxnet}", head="")).model = Net()
    component = Component()
    component.model, component.train_dataloader = Net(), [(x, y + 9) for x, y in batches()]
    with pytest.raises(ValueError, match="CrossEntropyLoss cannot compare"):
        component()


def test_idle_settings_are_named(tmp_path, caplog):
    component = Component(written(tmp_path, "evaluation: {performance: {warmup: 1}}\ntuning: {tensorboard: true}"))
    component.model = Net()
    component()
    assert "evaluation.performance has no effect" in caplog.text
    assert "tuning.tensorboard has no effect" in caplog.text


def test_the_names_are_where_scripts_import_them():
    assert experimental.component.Component is Component
    assert experimental.pruning.Pruning is Pruning
    assert common.Model is Model
    with pytest.raises(ImportError, match=r"Use featherweight\.benchmark\.fit"):
        from featherweight.experimental import Benchmark  # noqa: F401

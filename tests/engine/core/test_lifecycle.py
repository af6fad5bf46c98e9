import pytest

from featherweight.engine.core.errors import InputError, OrderError
from featherweight.engine.core.lifecycle import HOOKS, Lifecycle


class Recorder:
    def __init__(self):
        self.calls = []
        for hook in HOOKS:
            setattr(self, hook, lambda *args, hook=hook: self.calls.append(hook.removeprefix("on_")))


def run(script):
    recorder = Recorder()
    lifecycle = Lifecycle([recorder])
    for name in script.split():
        getattr(lifecycle, f"on_{name}")(*[0] * (name in ("epoch_begin", "step_begin")))
    return recorder.calls


BEFORE, AFTER = "before_optimizer_step", "after_optimizer_step"


@pytest.mark.parametrize(
    "step",
    [
        f"step_begin {BEFORE} {AFTER} step_end",
        f"step_begin {BEFORE} step_end",
        f"step_begin {AFTER}",
        "step_begin step_end",
        "step_begin",
        BEFORE,
    ],
)
def test_every_step_advances_once(step):
    calls = run(f"{step} {step} {step} train_end")
    assert (calls[0], calls[-1], calls.count(AFTER)) == ("train_begin", "train_end", 3)


def test_an_omitted_advance_comes_before_the_end_of_its_step():
    assert run(f"step_begin {BEFORE} step_end") == ["train_begin", "step_begin", BEFORE, AFTER, "step_end"]


def test_steps_that_only_accumulate_do_not_advance():
    whole = f"step_begin {BEFORE} step_end"
    assert run(f"{whole} step_begin step_end step_begin step_end {whole}").count(AFTER) == 2


def test_the_ends_of_training_happen_once():
    assert run("train_begin train_begin train_end train_end train_begin") == ["train_begin", "train_end"]


def test_a_step_after_the_end_names_the_call_to_make():
    with pytest.raises(OrderError, match="prepare_compression"):
        run("train_end step_begin")


def test_the_loss_passes_through_each_technique_in_order():
    class Doubling:
        def on_after_compute_loss(self, input, output, loss):
            return 2 * loss

    class Watching:
        def on_after_compute_loss(self, input, output, loss, teacher_output=None):
            self.seen = loss, teacher_output

    watching = Watching()
    assert Lifecycle([Doubling(), watching, Doubling()]).on_after_compute_loss(None, None, 3, "teacher") == 12
    assert watching.seen == (6, "teacher")
    assert Lifecycle([]).on_after_compute_loss(None, None, 3) == 3


def test_results_are_listed():
    class Reporting:
        def on_step_end(self):
            return "done"

    assert Lifecycle([Reporting(), Recorder()]).on_step_end() == ["done"]


@pytest.mark.parametrize("technique", ["pruning", Recorder])
def test_something_without_hooks_is_refused(technique):
    with pytest.raises(InputError, match="on_train_begin"):
        Lifecycle([technique])

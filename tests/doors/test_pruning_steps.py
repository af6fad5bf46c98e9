"""What counts as a step, and what is said when the layers or the schedule are not what was meant."""

import pytest
import torch

from featherweight.engine.core.errors import InputError
from tests.doors.pruning_loop import Run, warnings_in

LINEAR = {"pruning_type": "magnitude", "sparsity_decay_type": "linear", "end_step": 4}


def accumulate(run, steps, batches, *, before_hook=True):
    for batch in range(steps * batches):
        run.callbacks.on_step_begin(batch)
        run.loss().backward()
        if (batch + 1) % batches == 0:
            if before_hook:
                run.callbacks.on_before_optimizer_step()
            run.optimizer.step()
            run.optimizer.zero_grad()
        run.callbacks.on_step_end()
    return run


@pytest.mark.parametrize("kind", ["magnitude", "snip_momentum"])
def test_the_batches_of_the_first_step_do_not_run_the_schedule(kind):
    run = accumulate(Run(**LINEAR | {"pruning_type": kind}), 1, 8)
    assert (run.pruner.step, run.zeros) == (1, 0)
    assert accumulate(run, 2, 8).zeros == pytest.approx(0.25, abs=0.005)


def test_without_optimizer_hooks_every_batch_is_a_step():
    assert accumulate(Run(**LINEAR), 2, 3, before_hook=False).pruner.step == 6


def test_a_loop_that_only_takes_gradients_still_prunes(caplog):
    run = Run(pruning_type="retrain_free", pattern="channelx1", end_step=4)
    run.optimizer = torch.optim.SGD(run.model.parameters(), 0)
    assert run.train(5, before_hook=False).end().zeros == pytest.approx(0.5, abs=0.005)
    assert "by magnitude" not in warnings_in(caplog)


def test_a_loop_without_hooks_is_told_to_call_them(caplog):
    Run(**LINEAR).end()
    assert "no training step was seen. Call on_step_begin" in warnings_in(caplog)


def test_a_frequency_longer_than_the_schedule_warns(caplog):
    Run(**LINEAR, pruning_frequency=100)
    assert "all pruning comes at once, at step 0" in warnings_in(caplog)


def test_types_that_match_nothing_are_named(caplog):
    Run(**LINEAR, pruning_op_types=["conv"])
    assert "BatchNorm2d, Conv2d, Linear" in warnings_in(caplog)
    with pytest.raises(InputError, match="Layer 0 has the type Conv2d"):
        Run(**LINEAR, pruning_op_types=["Linear"], op_names=["0"])

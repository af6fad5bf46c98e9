import pytest
import torch
from torch import nn

from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.distillation.cache import Cache


class Counted:
    def __init__(self, function, limit=2**20):
        torch.manual_seed(0)
        self.function, self.rows, self.cache = function, 0, Cache(limit)

    def compute(self, call):
        self.rows += len(call.tensors[0])
        return {"": call(self.function)}

    @torch.no_grad()
    def check(self, inputs):
        """Returns how many rows were computed."""
        before, call = self.rows, Call.of(inputs)
        torch.testing.assert_close(self.cache.get(call, self.compute)[""], call(self.function))
        return self.rows - before


def test_shuffled_rows_hit_and_only_new_rows_are_computed():
    teacher, data = Counted(nn.Linear(4, 3)), torch.randn(20, 4)
    teacher.check(data[:8])
    assert teacher.check(data[4:16]) == 8
    assert sum(teacher.check(data[rows]) for rows in torch.randperm(16).split(5)) == 0


def test_every_argument_is_part_of_the_key():
    teacher = Counted(lambda x, mask, shift, gain: (x * mask + shift) * gain)
    inputs = {"x": torch.randn(4, 3).bfloat16(), "mask": torch.ones(4, 3).bool(), "shift": torch.ones(1, 3), "gain": 2}
    teacher.check(inputs)
    assert teacher.check(inputs) == 0
    for change in ({"mask": torch.zeros(4, 3).bool()}, {"shift": torch.zeros(1, 3)}, {"gain": 3}):
        assert teacher.check(inputs | change) > 0


@pytest.mark.parametrize("steps", [2, 4, 6])
@pytest.mark.parametrize("pick", [lambda x: x, lambda x: x[-1], lambda x: x.transpose(0, 1)])
def test_a_time_major_teacher_is_cached_by_whole_batches(steps, pick, caplog):
    recurrent = nn.GRU(3, 5)
    teacher, data = Counted(lambda x: pick(recurrent(x)[0])), torch.randn(steps, 4, 3)
    teacher.check(data)
    assert teacher.check(data.flip(0)) == steps
    assert teacher.check(data) == 0
    assert "whole batches" in caplog.text


def test_equal_rows_prove_nothing_about_the_axis():
    teacher = Counted(lambda x: x - x.mean(0))
    teacher.check(torch.ones(4, 2))
    assert teacher.check(torch.cat([torch.ones(2, 2), torch.zeros(2, 2)])) >= 4


def test_a_teacher_that_squeezes_gets_no_batch_of_one():
    teacher, data = Counted(lambda x: x.squeeze() * 2), torch.randn(5, 3)
    teacher.check(data[:4])
    assert teacher.check(data) == 2


def test_a_full_cache_keeps_what_it_has(caplog):
    teacher, data = Counted(nn.Linear(4, 256), limit=20_000), torch.randn(32, 4)
    first, second = ([teacher.check(batch) for batch in data.split(8)] for _ in range(2))
    assert teacher.cache.size <= 20_000
    assert first[0] >= 8 and second[0] == 0 and second[-1] == 8
    assert caplog.text.count("cache is full") == 1


def test_inputs_that_cannot_be_read_are_never_cached(caplog):
    teacher, inputs = Counted(lambda x, function: function(x)), (torch.randn(3, 2), torch.sin)
    assert [teacher.check(inputs), teacher.check(inputs)] == [3, 3]
    assert "no effect" in caplog.text

import pytest

from featherweight.engine.core.sparsity_schedule import StepSchedule, Update


def updates(schedule):
    found = [schedule.next_update(0)]
    while update := schedule.next_update(found[-1].step + 1):
        found.append(update)
    return found


@pytest.mark.parametrize(
    ("decay", "sparsities"),
    [
        ("exp", [0, 0.331260, 0.552786, 0.700930, 0.8]),
        ("linear", [0, 0.2, 0.4, 0.6, 0.8]),
        ("cube", [0, 0.0125, 0.1, 0.3375, 0.8]),
        ("cos", [0, 0.060896, 0.234315, 0.493853, 0.8]),
    ],
)
def test_each_decay(decay, sparsities):
    schedule = StepSchedule(0.8, start=2, end=16, frequency=3, decay=decay)
    assert [x.step for x in updates(schedule)] == [2, 5, 8, 11, 14]
    assert [x.sparsity for x in updates(schedule)] == pytest.approx(sparsities, abs=1e-6)
    assert schedule.last == Update(14, 0.8)


@pytest.mark.parametrize("end", [5, 7])
def test_a_single_update_goes_to_the_target(end):
    assert updates(StepSchedule(0.5, 5, end, frequency=4, is_progressive=True)) == [Update(5, 0.5)]


@pytest.mark.parametrize(("frequency", "steps"), [(8, [2, 4, 6, 8]), (5, [2, 3, 4, 5]), (2, [1, 2]), (1, [1])])
def test_the_parts_of_a_progressive_change_lead_up_to_its_step(frequency, steps):
    found = updates(StepSchedule(0.5, 0, frequency, frequency, is_progressive=True))
    assert found[1:] == [Update(step, 0.5, len(steps) - i) for i, step in enumerate(steps)]

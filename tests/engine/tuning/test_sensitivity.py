import numpy as np
import pytest

import featherweight
from featherweight.engine.tuning import sensitivity
from featherweight.engine.tuning.sensitivity import measure_in_groups
from tests import graphs


@pytest.mark.parametrize("count", [0, 1, 100, 101, 1000, 5000])
def test_a_few_harmful_layers_are_singled_out_in_a_fixed_number_of_runs(count):
    random, runs = np.random.default_rng(count), []
    true = {f"layer{index}": random.uniform() for index in range(count)}
    worst = set(random.permutation(list(true))[:3])
    true |= dict.fromkeys(worst, 1000)
    found = measure_in_groups(list(true), lambda new: runs.extend(new) or [sum(map(true.get, x)) for x in new], 100)
    assert len(runs) == min(count, 100)
    assert sorted(name for group in found for name in group) == sorted(true)
    assert {(name,) for name in worst} <= set(found)


def test_a_search_in_groups_steps_back_the_harmful_layer_alone(monkeypatch):

    monkeypatch.setattr(sensitivity, "_MOST_RUNS", 8)
    blocks = " ".join(f"m{i} = MatMul (t{i}, w{i})  t{i + 1} = Add (t{i}, m{i})" for i in range(12))
    constants = {f"w{i}": np.random.default_rng(i).normal(0, 0.02, (64, 64)) for i in range(12)}
    # Two large weights that cancel leave the others of their column nothing of the range.
    constants["w7"][:2] = [[500], [-500]]
    for weights in constants.values():
        weights[:, 1] = weights[:, 0]
    rows = np.random.default_rng(0).normal(size=(64, 64))
    rows[:, 1] = rows[:, 0]
    case = graphs.make(f"g (float[batch, 64] t0) => (float[batch, 64] t12) {{ {blocks} }}", constants, {"t0": rows})
    report = featherweight.compress(case.proto, case.rows, goal="size", min_score=30).report
    assert [layer.name for layer in report.layers if layer.precision == "float"] == ["m7"]

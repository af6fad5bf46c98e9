"""`compress` with merged tokens and low ranks."""

import numpy as np
import onnx
import pytest

import featherweight
from featherweight.engine.core.plan import Plan
from featherweight.engine.tuning.timing import Timing
from featherweight.engine.tuning.workbench import Workbench
from tests import graphs
from tests.token_graphs import stack


def replayed(case, folder, min_score):
    again = featherweight.compress(case.proto, case.rows, plan=folder / "plan.json", min_score=min_score)
    assert again.plan.recipe == Plan.load(folder / "plan.json").recipe
    return again.model


@pytest.fixture(autouse=True)
def steady_clock(monkeypatch):
    """Time goes with the tokens that are left, whatever this machine is doing."""

    def race(bench, *artifacts, **_):
        constants = (onnx.load(x.path, load_external_data=False).graph.initializer for x in artifacts)
        shares = [[onnx.numpy_helper.to_array(x) for x in found if x.name.startswith("share")] for found in constants]
        return [Timing(1, 1, 2 / (1 + float(min(found, default=1)))) for found in shares]

    monkeypatch.setattr(Workbench, "race", race)


def test_tokens_are_merged_as_far_as_the_budget_allows(tmp_path):
    case, out = stack(48, words=3, tokens=41, blocks=2), tmp_path / "out"
    options = {"methods": "prune", "min_score": 60, "keep_float": "^(q|up)", "out": out}
    assert list(featherweight.compress(case.proto, case.rows, **options).plan.recipe.cuts) == ["attended0/tokens"]
    assert case.sqnr_of(out / "model.onnx") > 60
    assert case.sqnr_of(replayed(case, out, 60)) > 60


def test_a_layer_outside_any_bundle_is_factored(tmp_path):
    rng, out = np.random.default_rng(0), tmp_path / "out"
    rows = {"x": rng.normal(size=(1500, 24)) @ rng.normal(size=(24, 256))}
    case = graphs.make("g (float[n, 256] x) => (float[n, 256] y) { y = MatMul (x, w) }", {"w": (256, 256)}, rows)
    result = featherweight.compress(case.proto, case.rows, methods="quantize,prune", goal="size", min_score=25, out=out)
    assert result.plan.recipe.cuts == {"y/rank": 32}
    assert result.report.result.integer_kernels == 2
    assert "1 layer in low rank" in result.report.methods
    assert case.sqnr_of(replayed(case, out, 25)) > 25

"""Choices that only a timing can make, under a clock that reads the files."""

from itertools import count

import numpy as np
import onnx
import pytest

import featherweight
from featherweight.engine.tuning.timing import Timing
from featherweight.engine.tuning.workbench import Workbench
from tests import graphs


def use_race(monkeypatch, race):
    monkeypatch.setattr(Workbench, "race", race)
    monkeypatch.setattr(Workbench, "kernels", lambda *_: [])


def use_clock(monkeypatch, milliseconds):
    def race(bench, *artifacts, **_):
        times = [milliseconds(onnx.load(x.path, load_external_data=False)) for x in artifacts]
        return [Timing(time, time, times[0] / time) for time in times]

    use_race(monkeypatch, race)


def kinds(model):
    return {node.op_type for node in model.graph.node}


def has_single_scales(model):
    return all(not x.dims for x in model.graph.initializer if x.name.endswith(":scale"))


@pytest.mark.parametrize(("latency", "gain", "is_taken"), [(0.1, 1.05, True), (0.1, 1.01, False), (1, 1.05, False)])
def test_a_brief_model_gets_one_scale_for_each_matrix_if_that_is_faster(latency, gain, is_taken, monkeypatch):
    def milliseconds(model):
        return 3 * latency if "MatMulInteger" not in kinds(model) else latency / gain ** has_single_scales(model)

    use_clock(monkeypatch, milliseconds)
    case = graphs.mlp()
    result = featherweight.compress(case.proto, case.rows, min_score=20)
    assert "MatMulInteger" in kinds(result.model)
    assert has_single_scales(result.model) == is_taken


@pytest.mark.parametrize("drift", [0.9, 1.1])
def test_a_machine_that_drifts_does_not_decide_between_plain_int8_and_its_methods(drift, monkeypatch):
    races = count()

    def race(bench, first, *others, **_):
        speedup = 3 * drift ** next(races) if first is bench.original else 1
        return [Timing(speedup, speedup, 1), *(Timing(1, 1, speedup) for _ in others)]

    use_race(monkeypatch, race)
    case = graphs.mlp(rows=256)
    report = featherweight.compress(case.proto, case.rows, min_score=20).report
    plain, refined = (trial for trial in report.trials if trial.outcome == "within_budget")
    assert plain.speedup == refined.speedup and plain.probe_db < refined.probe_db
    assert report.chosen_trial == refined.number


def test_a_rewrite_that_gains_only_among_quantizers_is_kept(monkeypatch):
    def milliseconds(model):
        return 10 if "QuantizeLinear" not in kinds(model) else 4 if "Erf" in kinds(model) else 3

    use_clock(monkeypatch, milliseconds)
    text = """g (float[batch, 8, 6, 6] x) => (float[batch, 8, 6, 6] y) {
        a = Conv (x, first)  b = Div (a, root)  c = Erf (b)  d = Add (c, one)  e = Mul (a, d)  f = Mul (e, half)
        y = Conv (f, second) }"""
    numbers = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    rows = {"x": np.random.default_rng(0).standard_normal((32, 8, 6, 6), np.float32)}
    case = graphs.make(text, {"first": (8, 8, 1, 1), "second": (8, 8, 1, 1)} | numbers, rows)
    found = kinds(featherweight.compress(case.proto, case.rows, min_score=20).model)
    assert {"Gelu", "QuantizeLinear"} <= found and "Erf" not in found

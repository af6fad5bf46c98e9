"""A new method, metric or runtime is one definition and one entry in a table."""

import numpy as np
import pytest

import featherweight
from featherweight.engine.backends.onnx.edit import op, operand
from featherweight.engine.backends.onnx.rewrites.catalogue import EXACT, Exact
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.core.observers import OBSERVERS, Observer, percentile
from featherweight.engine.data.metrics.catalog import METRICS, Metric
from featherweight.engine.data.metrics.scorer import Scorer, ratio
from featherweight.engine.pipeline.runtimes import RUNTIMES
from tests import graphs


class MeanAbsoluteError(Scorer):
    def __init__(self, evidence):
        self.name = next(iter(evidence.first))

    def statistics(self, outputs, reference, labels, size):
        errors = np.abs(outputs[self.name] - reference[self.name]).reshape(size, -1)
        return np.stack([errors.mean(1), np.ones(size)], axis=1)

    def score(self, totals):
        return ratio(totals[..., 0], totals[..., 1])


def drop_second_relus(editor):
    twice = [x for x in editor.model.graph if op(x) == "Relu" and op(operand(x, 0).producer()) == "Relu"]
    for node in twice:
        node.outputs[0].replace_all_uses_with(operand(node, 0))
    return bool(twice)


class OtherRuntime(OnnxRuntime):
    pass


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    case = graphs.make(
        """net (float[batch, 8, 6, 6] x) => (float[batch, 16, 6, 6] y) {
            a = Conv <pads = [1, 1, 1, 1]> (x, first)
            b = Relu (a)
            c = Relu (b)
            y = Conv <pads = [1, 1, 1, 1]> (c, second)
        }""",
        {"first": (16, 8, 3, 3), "second": (16, 16, 3, 3)},
        {"x": (48, 8, 6, 6)},
    )
    folder = tmp_path_factory.mktemp("extended")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(METRICS, "mae", Metric("mae", MeanAbsoluteError, span=(0, np.inf), higher_is_better=False))
        patch.setitem(EXACT, "drop_second_relus", Exact(drop_second_relus, "one ReLU for two", removes_work=True))
        patch.setitem(OBSERVERS, "tight", Observer(lambda *given: percentile(*given, kept=0.999), "tight ranges"))
        patch.setitem(RUNTIMES, "other", OtherRuntime)
        options = {"metric": "mae", "min_score": 0.5, "goal": "size", "runtime": "other"}
        report = featherweight.compress(
            case.save(folder), case.rows, out=folder / "out", eval_data=case.rows, **options
        ).report
    return case, report, folder / "out" / "model.onnx"


def test_a_new_metric_scores_the_result(extended):
    case, report, path = extended
    original, result = (graphs.run(model, [case.rows])[0]["y"] for model in (case.proto, path))
    assert 0 < report.result.score == pytest.approx(np.abs(result - original).mean(), rel=1e-3)


def test_new_methods_are_tried(extended):
    _, report, path = extended
    assert any(trial.description.startswith("tight ranges") for trial in report.trials)
    assert "drop_second_relus" in (path.parent / "plan.json").read_text()
    assert graphs.operators(path).count("Relu") <= 1


def test_a_new_runtime_is_reported(extended):
    assert extended[1].environment.runtime == "other"

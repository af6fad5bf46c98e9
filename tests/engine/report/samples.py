"""Made-up reports."""

from dataclasses import replace

from featherweight.engine.report.schema import BudgetSummary, CutSummary, Environment, LayerSummary, Measurement, Report
from featherweight.engine.tuning.trial import Trial
from featherweight.engine.tuning.verdict import ClassChange, RowChange

HOSTILE = "<script>alert(1)</script>\"'><img src=x>[/bold][red]:smile:{{7*7}}\x1b[2J"
HOSTILE_SHOWN = HOSTILE.replace("\x1b", "\\x1b")


def trial(number, description, outcome, score=None, latency=None, spread=0.004, **fields):
    return Trial(
        number,
        description,
        outcome,
        recipe={"mode": "static"},
        seconds=4.2 + number,
        bytes=67_400_000,
        score=score,
        interval=None if score is None else (score - spread, score + spread),
        rows=None if score is None else 872,
        latency_ms=latency,
        speedup=41.2 / latency if latency else None,
        **fields,
    )


def layers(blocks):
    parts = ["attention/qkv", "attention/out_lin", "ffn/lin1", "ffn/lin2"]
    for block in range(blocks):
        for index, part in enumerate(parts):
            name = f"/distilbert/transformer/layer.{block}/{part}/MatMul"
            share = (0.23, 0.08, 0.31, 0.33)[index] / blocks
            if index == 3 and block in (1, 2):
                yield LayerSummary(name, "MatMul", "float", 2_359_296, share, None, "int8 costs too much accuracy")
            else:
                precision = "dynamic" if index == 3 else "static"
                yield LayerSummary(name, "MatMul", precision, 1_769_472, share, 41.5 - 5 * index - block % 7, None)


def typical(**changes):
    report = Report(
        model="distilbert-sst2.onnx",
        environment=Environment(
            "Example CPU @ 2.60GHz", 2, "x86-vnni", "x86-vnni", 1, 1, "Linux", {"onnxruntime": "1.22", "numpy": "2.1"}
        ),
        budget=BudgetSummary("accuracy", True, 0.9015, "accuracy within 1% of the original's", 872, "speed"),
        original=Measurement(0.9106, 41.2, 44.0, 267_900_000, 0, 38),
        result=Measurement(0.9071, 13.1, 14.3, 67_400_000, 22, 2, (0.9031, 0.9111)),
        speedup=41.2 / 13.1,
        compressed=True,
        methods=["merged Q, K and V", "SmoothQuant (alpha 0.6)", "bias correction"],
        layers=list(layers(6)),
        trials=[
            trial(1, "static int8, min-max ranges", "probed", probe_db=4.3),
            trial(2, "static int8, percentile ranges", "stopped_early", 0.52, 11.2, 0.06),
            trial(3, "static int8, smoothed", "over_budget", 0.8933, 11.6, 0.007),
            trial(4, "dynamic int8", "within_budget", 0.9083, 16.4),
            trial(5, "static int8, smoothed, 2 layers in float", "within_budget", 0.9071, 13.1),
            trial(6, "int8 weights", "within_budget", 0.9117, 36.0, 0.002),
            trial(7, "fused attention", "failed", error="the runtime has no such kernel"),
        ],
        chosen_trial=5,
        seconds=204.0,
        classes=[ClassChange("negative", 428, 0.8902, 0.8785), ClassChange("positive", 444, 0.9302, 0.9347)],
        changed_rows=[
            RowChange(
                "not half as bad as its trailer, which is not saying much", "negative", "negative", "positive", 2.4
            ),
            RowChange("row 311", "positive", "positive", "positive", 9.8),
        ],
    )
    return replace(report, **changes)


def with_cuts():
    cuts = [CutSummary("layer.0.out", "heads", 9, 12), CutSummary("layer.0.down", "neurons", 0, 3072)]
    return typical(cuts=cuts, distillation_steps=1200, frontier=[4, 3])


def unchanged(**changes):
    report = typical(compressed=False, speedup=1.0, methods=[], layers=[], trials=[], chosen_trial=None)
    report = replace(report, result=report.original, classes=[], changed_rows=[], notes=["Nothing was faster."])
    return replace(report, **changes)


def unlabelled():
    base = typical()
    return typical(
        budget=BudgetSummary("sqnr", True, 20.0, "sqnr of 20 dB or more", 100, "speed"),
        original=replace(base.original, score=200.0),
        result=replace(base.result, score=24.5, interval=(23.5, 25.5)),
        trials=[
            trial(1, "rewrites alone", "within_budget", 131.0, 38.0, 1),
            trial(2, "static int8", "over_budget", 14.0, 11.5, 1),
            trial(3, "overflowing", "stopped_early", float("-inf"), 11.0),
            trial(4, "dynamic int8", "within_budget", 29.0, 16.0, 1),
            trial(5, "static int8, smoothed", "within_budget", 24.5, 13.1, 1),
        ],
        classes=[],
        changed_rows=[RowChange("row 7", None, None, None, 12.5)],
    )


def lower_is_better():
    base = typical()
    return typical(
        budget=BudgetSummary("mse", False, 0.0022, "mse within 10% of the original's", 100, "size"),
        original=replace(base.original, score=0.002),
        result=replace(base.result, score=0.0021, interval=(0.00205, 0.00215)),
        trials=[
            trial(1, "ruined", "over_budget", 8.0, 11.0, 1),
            trial(2, "not a number", "over_budget", float("nan"), 11.0),
            trial(5, "static int8", "within_budget", 0.0021, 13.1, 0.00005),
        ],
    )


def hostile():
    """Every string that comes from outside is HOSTILE, and there are hundreds of layers with long names."""
    base = typical()
    return typical(
        model=HOSTILE,
        environment=replace(base.environment, cpu=HOSTILE, versions={HOSTILE: HOSTILE}),
        budget=replace(base.budget, metric=HOSTILE, description=HOSTILE),
        methods=[HOSTILE],
        layers=[replace(layer, name=layer.name + "x" * 150) for layer in layers(80)]
        + [LayerSummary(HOSTILE, HOSTILE, "float", 1, 0.0, None, HOSTILE)],
        trials=[replace(each, description=HOSTILE, error=each.error and HOSTILE) for each in base.trials],
        classes=[ClassChange(HOSTILE, 1, 1.0, 0.0)],
        changed_rows=[RowChange(HOSTILE, HOSTILE, HOSTILE, HOSTILE, 1.0)],
        notes=[HOSTILE],
        missed=[HOSTILE],
    )

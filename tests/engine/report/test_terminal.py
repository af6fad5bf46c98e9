import io
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from featherweight.engine.report.terminal import print_summary
from tests.engine.report import samples


def printed(report, folder=Path("out"), width=80, encoding="utf-8"):
    file = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    print_summary(report, Console(file=file, width=width, force_terminal=False), folder)
    file.seek(0)
    return file.read()


def lines(text):
    return {" ".join(line.split()) for line in text.splitlines()}


def test_every_figure_fits_on_its_line_at_80_columns():
    assert lines(printed(samples.typical())) >= {
        "3.15× faster and 3.97× smaller, within budget",
        "Accuracy 91.06% 90.71% −0.35 points",
        "95% interval 90.31% to 91.11%",
        "limit at least 90.15%",
        "Latency 41.2 ms 13.1 ms 3.15× faster",
        "Latency, p95 44.0 ms 14.3 ms 3.08× faster",
        "Size 268 MB 67.4 MB 3.97× smaller",
        "Integer kernels 0 22 +22",
        "Float kernels 38 2 −36",
        "Layers 18 static int8, 4 dynamic int8, 2 float",
        "Methods merged Q, K and V",
        "Search 7 trials in 3 min 24 s",
        f"Report: {Path('out/report.html')}",
    }


def test_says_when_the_result_is_the_original():
    assert lines(printed(samples.unchanged())) >= {
        "Not compressed: the result is the original model",
        "Note Nothing was faster.",
        f"Model: {Path('out/model.onnx')} (a copy of the original)",
    }


def test_a_missed_target_is_in_the_verdict():
    text = printed(samples.typical(missed=["The speed-up is under 4×."]), folder=None)
    assert "within budget, but a target was missed" in text
    assert "Missed The speed-up is under 4×." in lines(text)
    assert "model.onnx" not in text


def test_other_metrics():
    assert "SQNR exact 24.5 dB –" in lines(printed(samples.unlabelled()))
    assert lines(printed(samples.lower_is_better())) >= {
        "limit at most 0.0022",
        "3.97× smaller and 3.15× faster, within budget",
    }


def test_names_stay_text():
    text = printed(samples.hostile(), width=200)
    assert text.count(samples.HOSTILE_SHOWN) == 7
    assert "\x1b" not in text


def test_an_ascii_console():
    text = printed(samples.typical(model="猫.onnx"), encoding="ascii")
    assert "\\u732b.onnx\n3.15x faster" in text


def test_other_choices_show_the_figure_of_the_goal():
    report = samples.with_cuts()
    assert "frontier/trial-4.onnx: 2.51×, 90.83%, within budget" in lines(printed(report))
    report = replace(report, budget=replace(report.budget, goal="size"))
    assert "frontier/trial-4.onnx: 67.4 MB, 90.83%, within budget" in lines(printed(report))

from __future__ import annotations

from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from featherweight.cli import shell
from featherweight.cli.compress import finish

if TYPE_CHECKING:
    from featherweight.engine.report.schema import Report

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
REVIEWS = resources.files("featherweight.cli") / "demo_reviews.txt"
_MINUTES = 4


def demo(out: shell.Out = Path("featherweight-demo"), json: shell.Json = False) -> None:
    """Fetch a published model, quantize it, and cut it."""
    with shell.working() as progress, resources.as_file(REVIEWS) as reviews:
        progress.note("Compressing DistilBERT, a sentiment classifier (a 268 MB download), with --methods all:")
        progress.note(f"int8 first, and then cuts of heads and neurons. The search stops after {_MINUTES} minutes.")
        progress.note("The budget: on review sentences held out of calibration, 98% of its answers must stay the same.")
        from featherweight.engine.pipeline.compress import compress

        result = compress(
            MODEL,
            reviews,
            metric="agreement",
            max_drop="2%",
            methods="all",
            time_limit=f"{_MINUTES}m",
            out=out,
            progress=progress,
        )
    finish(result.report, out, json=json)
    if not json:
        print(f"\n{_what_cuts_added(result.report)}")
        print("The demo's data is small: a few hundred sentences, half to fit on and half to score on.")
        print("Cuts go deeper with a few thousand, and the score is then surer.")
        print("\nThe report shows every trial and every layer. For your own model:")
        print(f"  {shell.program()} compress model.onnx --data rows.npz --max-drop 1% --methods all")


def _what_cuts_added(report: Report) -> str:
    from featherweight.engine.report.formatting import factor

    if not report.cuts:
        return "The result has no cuts: none was verified as a gain within the budget and the time."
    passed = [trial for trial in report.trials if trial.outcome == "within_budget"]
    uncut = [trial.speedup for trial in passed if trial.speedup and not trial.recipe.get("cuts")]
    return f"Speed-up: {factor(max(uncut, default=1.0))} without cuts, and {factor(report.speedup)} with them."

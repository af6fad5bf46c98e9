from __future__ import annotations

from importlib import resources
from pathlib import Path

from featherweight.cli import shell
from featherweight.cli.compress import finish

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
REVIEWS = resources.files("featherweight.cli") / "demo_reviews.txt"


def demo(out: shell.Out = Path("featherweight-demo"), json: shell.Json = False) -> None:
    """Fetch a published model and compress it."""
    with shell.working() as progress, resources.as_file(REVIEWS) as reviews:
        progress.note("Compressing DistilBERT, a sentiment classifier (a 268 MB download). This takes a few minutes.")
        progress.note("The budget: on review sentences held out of calibration, 98% of its answers must stay the same.")
        from featherweight.engine.pipeline.compress import compress

        result = compress(MODEL, reviews, metric="agreement", max_drop="2%", out=out, progress=progress)
    finish(result.report, out, json=json)
    if not json:
        print("\nThe report shows every trial and every layer. For your own model:")
        print(f"  {shell.program()} compress model.onnx --data rows.npz --max-drop 1%")

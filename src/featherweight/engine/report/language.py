"""What a language model adds to the terminal's table and to the page."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from featherweight.engine.report import formatting as fmt
from featherweight.engine.report.schema import Report
from featherweight.engine.report.summary import Comparison


def compare(report: Report) -> list[Comparison]:
    """The metric that is not the budget's, and the speeds."""
    if report.language is None:
        return []
    old, new = report.language.original, report.language.result
    other = "kl" if report.budget.metric == "perplexity" else "perplexity"
    before, after = getattr(old, other), getattr(new, other)
    change = fmt.score_change(other, before, after)
    return [
        Comparison(fmt.metric_title(other), fmt.score(other, before), fmt.score(other, after), change),
        _rates("Prompt, tokens/s", old.prompt_tokens_per_second, new.prompt_tokens_per_second),
        _rates("Generation, tokens/s", old.generated_tokens_per_second, new.generated_tokens_per_second),
    ]


def facts(report: Report) -> Iterator[tuple[str, str]]:
    if language := report.language:
        yield "Text", f"rows of {language.context:,} tokens; calibrated on {language.calibration_tokens:,} others"
        for sample in language.generations[: report.compressed]:
            yield from (("Prompt", sample.prompt), ("  before", sample.original), ("  after", sample.result))


def files(report: Report, folder: Path) -> Iterator[str]:
    if report.language:
        yield f'Try it: python {folder / "generate.py"} "Once upon a time"'
        if report.compressed:
            yield f"For transformers: {folder / 'huggingface'}"


def _rates(name: str, before: float, after: float) -> Comparison:
    return Comparison(name, f"{before:,.1f}", f"{after:,.1f}", fmt.gain(after / before, "faster", "slower"))

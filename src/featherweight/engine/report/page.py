"""`report.html`: one page that needs no network and no script."""

from __future__ import annotations

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from featherweight.engine.report import formatting, language, plot, summary
from featherweight.engine.report.schema import LayerSummary, Report, frontier_file
from featherweight.engine.tuning.trial import Trial


def to_html(report: Report) -> str:
    templates = Environment(
        loader=PackageLoader("featherweight.engine.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(fmt=formatting, summary=summary, outcomes=plot.OUTCOMES, frontier_file=frontier_file)
    return templates.get_template("page.html").render(
        report=report,
        metric=report.budget.metric,
        figures=summary.compare(report),
        language_figures=language.compare(report),
        plot=plot.layout(report),
        frontier=_frontier(report),
        float_layers=_float_layers(report),
        answer_columns=_answer_columns(report),
    )


def _shown(value: object) -> object:
    """Applies to everything that a template prints, so no name can be forgotten."""
    if value is None:
        return formatting.MISSING
    return formatting.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _frontier(report: Report) -> list[Trial]:
    """With the chosen trial among the others, from the least gain up."""
    trials = [x for x in report.trials if report.frontier and x.number in (*report.frontier, report.chosen_trial)]
    return sorted(trials, key=lambda x: (x.speedup or 0) if report.budget.goal == "speed" else -(x.bytes or 0))


def _float_layers(report: Report) -> dict[str, list[LayerSummary]]:
    """The layers that compute in float, by reason, with the one that takes most time first."""
    groups: dict[str, list[LayerSummary]] = {}
    for layer in sorted(report.layers, key=lambda layer: -layer.time_share):
        if layer.precision in ("float", "weight_only"):
            groups.setdefault(layer.reason or "no reason was recorded", []).append(layer)
    return groups


def _answer_columns(report: Report) -> list[str]:
    """Unlabelled data has no labels to show, and only a classifier has answers."""
    columns = ("label", "before", "after")
    return [column for column in columns if any(getattr(row, column) is not None for row in report.changed_rows)]

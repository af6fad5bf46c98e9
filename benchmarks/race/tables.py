"""The results as Markdown."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Sequence

from benchmarks.race import rules
from benchmarks.race.results import Entry, Result

NONE = "–"
HEADLINE = (
    *("Workload", "Float: tune, test", "featherweight: tune, test", "Within budget", "Speed-up", "Best peer"),
    *("Its speed-up", "Ratio", "Size, MB", "Time, s", "Peak memory (limit), MB"),
)
RECIPES = (
    *("Recipe", "Speed-up", "Rounds", "Test score", "Change, points", "Rows", "MB", "Kernels: int, float"),
    *("Build, s (CPU s)", "Peak memory, MB", "Note"),
)
NOTES = (
    "Scores are top-1 accuracy in percent. Speed-up is against float in ONNX Runtime (ORT): batch 1, one thread, "
    "the median of interleaved rounds, text without its padding. Ratio is featherweight's over the best peer's.",
    f"Within budget: at most {rules.MAX_DROP:.0%} below float on `tune`, and at most {rules.TEST_ALLOWANCE:g} points "
    "beyond that on `test`, which no compressor sees.",
    f"Best peer: the fastest recipe in ORT that loses at most {rules.PEER_LOSS:g} points on the whole of `test`, or "
    "float if none of those is faster. OpenVINO is another runtime, so its rows are for comparison only.",
    "Rows counts from the start of `test`, and a change is against float on the same rows. On 100 rows it is "
    "good to a few points only. Peers are scored further, fastest first, until one qualifies. One is dropped early if "
    f"it loses over {rules.RUINED_LOSS:g} points, "
    f"or over {rules.PEER_LOSS:g} by {rules.STANDARD_ERRORS} standard errors.",
    f"Peers under {rules.SLOW:g}× or losing over {rules.RUINED_LOSS:g} points are timed for a few rounds only.",
    "Peers may be built side by side, which lengthens their wall time. featherweight runs alone.",
)


def render(results: Sequence[Result]) -> str:
    blocks = [table(HEADLINE, map(_headline, results))]
    for machine, names in _grouped((result.machine, result.workload) for result in results):
        blocks.append(f"Measured on {machine} ({names}).")
    for result in results:
        best = rules.best_peer(result)
        blocks += [f"### {result.workload}", table(RECIPES, (_recipe(e, e is best) for e in result.entries))]
    notes = list(NOTES)
    everywhere = ", ".join(result.workload for result in results)
    for note, names in _grouped((note, result.workload) for result in results for note in result.notes):
        notes.append(note if names == everywhere else f"{names}: {note}")
    return "\n\n".join([*blocks, "### Notes on the tables", "\n".join(f"- {note}" for note in notes)])


def _grouped(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    groups: dict[str, list[str]] = {}
    for text, name in pairs:
        groups.setdefault(text, []).append(name)
    return [(text, ", ".join(names)) for text, names in groups.items()]


def _headline(result: Result) -> list[str]:
    original, best, ours = result.original, rules.best_peer(result), result.ours
    assert original.score and original.megabytes
    rival = [best.label, times(best.speedup)]
    if not (ours and ours.score and ours.cost and result.tune):
        state = "failed" if ours else "not run"
        return [result.workload, f"{NONE}, {original.score.accuracy:.2f}", state, NONE, NONE, *rival, *[NONE] * 4]
    tune_original, tune_ours = result.tune
    within = rules.within_budget(tune_original, tune_ours, original.score.accuracy, ours.score.accuracy)
    return [
        result.workload,
        f"{tune_original:.2f}, {original.score.accuracy:.2f}",
        f"{tune_ours:.2f}, {ours.score.accuracy:.2f}",
        "yes" if within else "**no**",
        times(ours.speedup),
        *rival,
        f"**{times(ours.speedup / best.speedup)}**" if ours.speedup and best.speedup else NONE,
        f"{original.megabytes:.0f} → {ours.megabytes:.0f}",
        f"{ours.cost.seconds:.0f}",
        f"{ours.cost.peak_bytes / 1e6:.0f} ({rules.memory_limit(original.megabytes):.0f})",
    ]


def _recipe(entry: Entry, best: bool) -> list[str]:
    score, cost = entry.score, entry.cost
    notes = ["**best peer**" if best else None, entry.error and f"failed: {brief(entry.error)}", entry.note]
    return [
        entry.label,
        times(entry.speedup),
        str(entry.rounds or NONE),
        *([f"{score.accuracy:.2f}", _change(-score.loss), str(score.rows)] if score else [NONE] * 3),
        f"{entry.megabytes:.1f}" if entry.megabytes else NONE,
        ", ".join(map(str, entry.kernels)) if entry.kernels else NONE,
        *([f"{cost.seconds:.0f} ({cost.cpu_seconds:.0f})", f"{cost.peak_bytes / 1e6:.0f}"] if cost else [NONE] * 2),
        "; ".join(filter(None, notes)),
    ]


def times(speedup: float | None) -> str:
    return NONE if speedup is None else f"{speedup:.2f}×"


def _change(points: float) -> str:
    return f"{points:+.2f}".replace("-", "−") if points else "0"


def brief(error: str) -> str:
    """Fit for a published table cell: one short line, without this machine's folders."""
    return textwrap.shorten(re.sub(r"(?<![\w/])/(?:[\w.+-]+/)+", "", error), 160, placeholder=" …").replace("|", r"\|")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])

"""Takes the closing measurements, and puts what a search found into the report's form."""

from __future__ import annotations

import math
import platform
import time
from dataclasses import dataclass, field, replace
from importlib import import_module
from importlib.util import find_spec

from featherweight._version import __version__
from featherweight.engine.backends.openvino.runtime import OpenVinoRuntime
from featherweight.engine.core.graph import INTEGER_MODES, Layer
from featherweight.engine.core.parallel import usable_cores
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.core.roles import Runtime
from featherweight.engine.core.signature import Signature
from featherweight.engine.core.target import Target, cpu_name, host_target
from featherweight.engine.pipeline.cut_findings import cut_summaries, cuts_in_words
from featherweight.engine.pipeline.runtimes import runtime_name
from featherweight.engine.report import formatting
from featherweight.engine.report.schema import BudgetSummary, Environment, LayerSummary, Measurement, Report
from featherweight.engine.tuning.choose_methods import described
from featherweight.engine.tuning.layer_times import count_kernels, layer_times
from featherweight.engine.tuning.space import Goal, Space
from featherweight.engine.tuning.trial import Trial
from featherweight.engine.tuning.verdict import Baseline
from featherweight.engine.tuning.workbench import Workbench

_CLOSING_RACE_SECONDS = 6


@dataclass
class Findings:
    model: str
    runtime: Runtime
    target: Target
    space: Space
    batch: int
    baseline: Baseline
    started: float
    warnings: list[str]
    stopped: str | None = None
    """Why the search ended early."""
    slower: set[str] = field(default_factory=set)
    replayed: bool = False
    signature: Signature = field(default_factory=lambda: Signature((), ()))


def build_report(bench: Workbench, findings: Findings) -> Report:
    best, baseline, goal = bench.best, findings.baseline, bench.goal
    # Timed afresh: the race that picked the winner is biased in its favour.
    timings = bench.race(bench.original, *([best.artifact] if best else []), seconds=_CLOSING_RACE_SECONDS)
    kernels = count_kernels(bench.kernels(bench.original))
    original = result = Measurement(
        baseline.score, timings[0].latency_ms, timings[0].p95_ms, bench.original.bytes, *kernels
    )
    verdict = best.verdict if best else None
    if best and verdict:
        kernels = count_kernels(bench.kernels(best.artifact))
        result = Measurement(
            verdict.score, timings[1].latency_ms, timings[1].p95_ms, best.bytes, *kernels, verdict.interval
        )
    return Report(
        findings.model,
        environment(findings.target, bench.threads, findings.batch, findings.runtime),
        budget_summary(baseline, goal),
        original,
        result,
        speedup=timings[-1].speedup,
        compressed=best is not None,
        methods=_methods(bench),
        layers=_layers(bench, findings),
        trials=[_at_closing_pace(trial, original.latency_ms) for trial in bench.history.trials],
        chosen_trial=best.trial if best else None,
        classes=verdict.classes if verdict else [],
        changed_rows=verdict.changed_rows if verdict else [],
        notes=_notes(bench, findings),
        missed=missed_targets(goal, timings[-1].speedup, result.bytes),
        stopped=findings.stopped,
        frontier=[x.trial for x in bench.frontier if x.trial and x is not best],
        cuts=cut_summaries(bench.planner, best.recipe) if best else [],
        distillation_steps=best.recipe.distilled if best else 0,
        inputs=list(map(str, findings.signature.inputs)),
        outputs=list(map(str, findings.signature.outputs)),
        seconds=time.monotonic() - findings.started,
    )


def budget_summary(baseline: Baseline, goal: Goal) -> BudgetSummary:
    limits = baseline.metric, baseline.higher_is_better, baseline.limit, baseline.description, baseline.rows
    return BudgetSummary(*limits, goal.kind, goal.min_speedup, goal.max_bytes)


def as_sqnr(relative_noise: float) -> float:
    return -10 * math.log10(max(relative_noise, 1e-20))


def _at_closing_pace(trial: Trial, original_ms: float) -> Trial:
    """The machine's pace drifts between races, so only ratios put trials on one scale."""
    return replace(trial, latency_ms=original_ms / trial.speedup) if trial.speedup else trial


def environment(target: Target, threads: int, batch: int, runtime: Runtime) -> Environment:
    versions = {"featherweight": __version__, "python": platform.python_version()}
    name, settings = runtime_name(runtime), runtime.settings if isinstance(runtime, OpenVinoRuntime) else {}
    for package in dict.fromkeys((name, "onnxruntime", "onnx", "numpy")):
        # Variants such as onnxruntime-gpu install the same module under another name.
        versions[package] = getattr(find_spec(package) and import_module(package), "__version__", "unknown")
    system = f"{platform.system()} {platform.machine()}"
    machine = cpu_name(), usable_cores(), host_target().name
    return Environment(*machine, target.name, threads, batch, system, versions, name, settings)


def _methods(bench: Workbench) -> list[str]:
    if bench.best is None:
        return []
    plan, recipe = bench.best.plan, bench.best.recipe
    rewrites = {option.name: option.description for option in bench.planner.stage(Recipe()).model.optional_rewrites()}
    used = {
        "rescaling": any(rewrite.name == "rescale_channels" for rewrite in plan.rewrites),
        "observer": bool(plan.activations),
        "rounding": recipe.rounding != "nearest" and bool(plan.weights),
        "correct_bias": recipe.correct_bias and bool(plan.weights),
    }
    methods = [described(name, getattr(recipe, name)) for name, is_used in used.items() if is_used]
    exact = [rewrites.get(rewrite.name, rewrite.name) for rewrite in recipe.rewrites]
    return exact + cuts_in_words(bench.planner, recipe) + methods


def _layers(bench: Workbench, findings: Findings) -> list[LayerSummary]:
    recipe = bench.best.recipe if bench.best else Recipe()
    stage = bench.planner.stage(recipe)
    kernels = bench.kernels(bench.in_float(recipe).artifact)
    times, total = layer_times(stage.model.graph, kernels), sum(kernel.milliseconds for kernel in kernels) or 1
    summaries = []
    for name, layer in stage.model.graph.layers.items():
        mode = recipe.mode(name)
        sqnr = None if mode == "float" else as_sqnr(stage.noise(layer, recipe, mode))
        reason = None if mode in INTEGER_MODES else _reason(layer, recipe, bench, findings)
        summaries.append(LayerSummary(name, layer.op, mode, layer.parameters, times[name] / total, sqnr, reason))
    return summaries


def _reason(layer: Layer, recipe: Recipe, bench: Workbench, findings: Findings) -> str:
    start, mode = findings.space.choice(layer).mode, recipe.mode(layer.name)
    if (rule := findings.space.rule_for(layer)) and start == mode:
        return f"asked for by {rule.source}"
    if layer.restriction and (start == mode or bench.best is None):
        return layer.restriction
    if bench.best is None:
        return "the original model was kept"
    if findings.replayed:
        return "the given plan says so"
    if start == mode:
        return "it has no integer kernel of the kind asked for"
    if layer.name in findings.slower and (mode == "weight_only" or not recipe.layers):
        return "its integer kernel measured slower than float"
    return "it did the most harm for what it saved" if recipe.layers else "no quantized candidate was kept"


def _notes(bench: Workbench, findings: Findings) -> list[str]:
    notes, best = list(findings.warnings), bench.best
    if findings.stopped:
        notes.append(f"The search ended early, because {findings.stopped}.")
        if findings.space.tries_cuts and not findings.replayed and not any(x.recipe.cuts for x in bench.scored):
            notes.append("No cut had been tried by then. --resume goes on from here, also with a longer --time-limit.")
    if best is None:
        notes.append(_why_unchanged(bench, findings))
    elif best.verdict and best.verdict.rows_needed:
        notes.append(
            f"The score is within budget, but {best.verdict.rows:,} rows are too few to be sure: its 95% interval "
            f"crosses the limit. About {best.verdict.rows_needed:,} rows of --eval-data would settle it."
        )
    notes += _other_cpus(bench)
    host = host_target()
    if findings.target.name != host.name:
        notes.append(f"Written for {findings.target.name}, but scored and timed on {host.name}. Run `compare` there.")
    if best and not findings.target.limit_pairs:
        notes.append(
            "These weights can saturate on an x86 CPU without VNNI. For a file that is safe there, drop --target, "
            "or drop reduce_range=False from the config."
        )
    return notes


def _other_cpus(bench: Workbench) -> list[str]:
    verdicts = {x.trial: x.verdict for x in bench.scored if x.verdict and x.verdict.other_cpus}
    if not verdicts:
        return []
    names = ", ".join(sorted({name for verdict in verdicts.values() for name in verdict.other_cpus}))
    note = f"Workers with another CPU ({names}) took part in scoring."
    if bench.best and (chosen := verdicts.get(bench.best.trial)):
        note += f" The result was verified again on this machine: {chosen.score:.4g}, and {chosen.elsewhere:.4g} there."
    if unverified := [str(trial) for trial, verdict in verdicts.items() if verdict.elsewhere is None]:
        note += f" These trials have the workers' scores: {', '.join(unverified)}."
    return [note]


def _why_unchanged(bench: Workbench, findings: Findings) -> str:
    passed = [candidate for candidate in bench.scored if candidate.passed and candidate.timing]
    if passed and bench.goal.kind == "speed":
        fastest = max(candidate.timing.speedup for candidate in passed if candidate.timing)
        return (
            f"Nothing within budget was clearly faster: the best ran at {formatting.factor(fastest)} the original's "
            "speed. A larger budget or --batch may help, and --goal size makes the file smaller."
        )
    if passed:
        return "Nothing within budget was smaller than the original. A larger budget may help."
    if errors := [candidate.error for candidate in bench.scored if candidate.error]:
        return f"No candidate within budget could be run. {errors[0]}"
    if findings.stopped:
        return "No candidate had been verified within budget by then."
    if bench.scored and findings.replayed:
        return f"The given plan did not keep {findings.baseline.description}. Leave --plan out to search afresh."
    if bench.scored:
        return f"No candidate kept {findings.baseline.description}. A larger budget may help."
    if findings.space.first_recipe(bench.planner.stage(Recipe()).model.graph, Recipe()).changes_layers:
        return "So no candidate was tried."
    left_free = " and that --keep-float leaves free" * bool(findings.space.rules)
    return f"The model has no layer that can be quantized{left_free}."


def missed_targets(goal: Goal, speedup: float, size: int) -> list[str]:
    missed = []
    if goal.min_speedup is not None and speedup < goal.min_speedup:
        missed.append(f"--min-speedup is {goal.min_speedup:g}, and the result has {formatting.factor(speedup)}.")
    if goal.max_bytes is not None and size > goal.max_bytes:
        missed.append(f"--max-size is {formatting.size(goal.max_bytes)}, and the result has {formatting.size(size)}.")
    return missed

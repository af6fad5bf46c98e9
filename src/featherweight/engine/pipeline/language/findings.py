"""Times a language model's result beside the original, lets both write, and puts it all into the report's form."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from featherweight.engine.backends.onnx.language.generate import Generator
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.core.graph import Graph, Layer
from featherweight.engine.core.roles import Artifact, Kernel
from featherweight.engine.data.readers.corpus import Vocabulary
from featherweight.engine.methods.language.survey import Methods
from featherweight.engine.pipeline.findings import as_sqnr, budget_summary, environment, missed_targets
from featherweight.engine.pipeline.language.options import type_name
from featherweight.engine.pipeline.language.text import Text
from featherweight.engine.report.formatting import counted
from featherweight.engine.report.schema import (
    Generation,
    LanguageFigures,
    LanguageSummary,
    LayerSummary,
    Measurement,
    Report,
)
from featherweight.engine.tuning.language.judge import Scores
from featherweight.engine.tuning.language.quantizer import Quantized
from featherweight.engine.tuning.layer_times import count_kernels, layer_times, profile
from featherweight.engine.tuning.timing import race
from featherweight.engine.tuning.trial import Trial
from featherweight.engine.tuning.verdict import Baseline

if TYPE_CHECKING:
    from featherweight.engine.pipeline.language.compress import LanguageRequest

_TIMED_PROMPT, _RACE_SECONDS = 128, 3
_SAMPLES, _SAMPLE_PROMPT, _SAMPLE_TOKENS = 3, 24, 40


@dataclass(frozen=True)
class Candidate:
    trial: int
    quantized: Quantized
    artifact: Artifact
    scores: Scores


@dataclass
class Findings:
    layers: Mapping[str, Layer]
    reasons: dict[str, str]
    """Why a layer had no choice but float."""
    original: Artifact
    scores: Scores
    baseline: Baseline
    best: Candidate | None = None
    methods: Methods = field(default_factory=Methods)
    rescaled: int = 0
    unpacked: list[str] = field(default_factory=list)
    """The layers that the Hugging Face folder holds as floats."""
    stopped: str | None = None


def build_report(
    found: Findings, request: LanguageRequest, text: Text, vocabulary: Vocabulary, trials: Sequence[Trial]
) -> Report:
    runtime, best, goal = OnnxRuntime(), found.best, request.goal
    models = [(found.original, found.scores), *([(best.artifact, best.scores)] if best else [])]
    prompt = text.scored[:1, : min(_TIMED_PROMPT, text.context - 1)]
    with request.progress.task("Timing generation"):
        sessions = [runtime.open(artifact.path, request.threads) for artifact, _ in models]
        generator = Generator(sessions[0].native)
        first = generator.inputs(prompt)
        step = generator.inputs(generator.feed(prompt)[:, -1:].argmax(-1))
        prompts, steps = (race(sessions, [batch], _RACE_SECONDS) for batch in (first, step))
        generations = _generations([session.native for session in sessions], text, vocabulary)
        del sessions, generator
        kernels = [profile(runtime, artifact.path, [step], request.threads) for artifact, _ in models]
    measured = [
        Measurement(x.verdict.score, t.latency_ms, t.p95_ms, artifact.bytes, *count_kernels(own), x.verdict.interval)
        for (artifact, x), t, own in zip(models, steps, kernels, strict=True)
    ]
    figures = [
        LanguageFigures(x.perplexity, x.kl, 1000 * prompt.size / reading.latency_ms, 1000 / writing.latency_ms)
        for (_, x), reading, writing in zip(models, prompts, steps, strict=True)
    ]
    speedup, chosen = steps[-1].speedup, best.trial if best else None
    trials = [replace(x, latency_ms=steps[-1].latency_ms, speedup=speedup) if x.number == chosen else x for x in trials]
    return Report(
        request.name,
        environment(request.target, request.threads, 1, runtime),
        budget_summary(found.baseline, goal),
        measured[0],
        measured[-1],
        speedup=speedup,
        compressed=best is not None,
        methods=_methods(found),
        layers=_layers(found, kernels[0]),
        trials=trials,
        chosen_trial=chosen,
        notes=[*text.notes, *_notes(found, speedup)],
        missed=missed_targets(goal, speedup, measured[-1].bytes),
        stopped=found.stopped,
        language=LanguageSummary(
            text.context, text.calibration.size, prompt.size, figures[0], figures[-1], generations
        ),
        seconds=time.monotonic() - request.started,
    )


def _generations(sessions: Sequence[object], text: Text, vocabulary: Vocabulary) -> list[Generation]:
    length = min(_SAMPLE_PROMPT, text.context // 2)
    count, generations = min(_SAMPLE_TOKENS, text.context - length), []
    for prompt in text.scored[:_SAMPLES, :length].tolist():
        written = [Generator(session).generate(prompt, count, vocabulary.separator) for session in sessions]
        generations.append(Generation(*map(vocabulary.decode, (prompt, written[0], written[-1]))))
    return generations


def _methods(found: Findings) -> list[str]:
    if found.best is None:
        return []
    methods = [f"AWQ on {counted(found.rescaled, 'input')}"] if found.methods.awq else []
    rounding = "GPTQ in activation order, against the float model" if found.methods.gptq else "round to nearest"
    return [*methods, "searched clipping", rounding]


def _layers(found: Findings, kernels: Sequence[Kernel]) -> list[LayerSummary]:
    times = layer_times(Graph((), dict(found.layers), ()), kernels)
    total, summaries = sum(kernel.milliseconds for kernel in kernels) or 1, []
    for name, layer in found.layers.items():
        precision, sqnr, reason = "float", None, None
        if found.best and name in (quantized := found.best.quantized).weights:
            precision = type_name(quantized.recipe.layers[name].weights)
            sqnr = as_sqnr(quantized.rounding.noise[name])
        else:
            usual = "it did the most harm for what it saved" if found.best else "the original model was kept"
            reason = found.reasons.get(name, usual)
        summaries.append(LayerSummary(name, layer.op, precision, layer.parameters, times[name] / total, sqnr, reason))
    return summaries


def _notes(found: Findings, speedup: float) -> list[str]:
    notes = [f"The search ended early, because {found.stopped}."] if found.stopped else []
    if (best := found.best) is None:
        if found.stopped:
            return [*notes, "No candidate had been verified within budget by then."]
        return [f"No candidate kept {found.baseline.description}. A larger budget, or more --weights, may help."]
    if needed := best.scores.verdict.rows_needed:
        notes.append(
            f"The score is within budget, but its 95% interval crosses the limit. About {needed:,} windows of "
            "--eval-data would settle it, and a slightly smaller budget is the quicker way to be sure."
        )
    if singular := best.quantized.rounding.singular:
        notes.append(
            f"The Gram matrix of {counted(len(singular), 'layer')}, such as {singular[0]}, was singular: some of their "
            "channels were silent or followed from the others on this text. It was damped, so rounding went on."
        )
    if speedup < 1:
        notes.append("It generates more slowly than float here. NF4 and very small models have no fast kernel.")
    if found.unpacked:
        notes.append(
            f"The Hugging Face folder holds the rounded values of {counted(len(found.unpacked), 'layer')} in 16 bits, "
            "since transformers loads only Linear layers of integers packed. model.onnx packs them all."
        )
    return notes

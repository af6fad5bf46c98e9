"""The report as data. `report.json` is this, field for field."""

from __future__ import annotations

from dataclasses import dataclass, field

from featherweight.engine.tuning.trial import Trial
from featherweight.engine.tuning.verdict import ClassChange, RowChange

REPORT_VERSION = 1


@dataclass(frozen=True)
class Environment:
    cpu: str
    cores: int
    host: str
    """The kind of CPU that was measured: "x86-avx2", "x86-vnni" or "arm"."""
    target: str
    """The kind of CPU that the model was written for."""
    threads: int
    batch: int
    system: str
    versions: dict[str, str]
    runtime: str = "onnxruntime"
    """What scored and timed the models."""
    runtime_settings: dict[str, str] = field(default_factory=dict)
    """Those of its defaults that depend on the CPU or decide the speed."""


@dataclass(frozen=True)
class BudgetSummary:
    metric: str
    higher_is_better: bool
    limit: float
    description: str
    rows: int
    goal: str
    min_speedup: float | None = None
    max_bytes: int | None = None


@dataclass(frozen=True)
class Measurement:
    score: float
    latency_ms: float
    p95_ms: float
    bytes: int
    integer_kernels: int
    float_kernels: int
    """Float kernels that read a weight."""
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class LayerSummary:
    name: str
    op: str
    precision: str
    """One of "static", "dynamic", "weight_only" and "float", or in a language model "uint4 in groups of 32" and so."""
    parameters: int
    time_share: float
    """Its part of the float model's time, from 0 to 1."""
    sqnr_db: float | None
    """Of its own output on calibration samples, with exact inputs. None in float."""
    reason: str | None
    """Why it is not on an integer kernel."""


@dataclass(frozen=True)
class CutSummary:
    layer: str
    """The one that reads the units, that is factored, after which tokens are merged, or that reads the image."""
    kind: str
    """One of "heads", "neurons", "channels", "ranks", "tokens" and "pixels". The last two are counted in percent."""
    kept: int
    units: int


@dataclass(frozen=True)
class LanguageFigures:
    perplexity: float
    kl: float
    """From the original, in nats per token."""
    prompt_tokens_per_second: float
    generated_tokens_per_second: float


@dataclass(frozen=True)
class Generation:
    prompt: str
    original: str
    result: str


@dataclass(frozen=True)
class LanguageSummary:
    context: int
    """The tokens in a window, which is a row."""
    calibration_tokens: int
    prompt_tokens: int
    """Of the prompt that was timed. A latency is that of the one token generated after it."""
    original: LanguageFigures
    result: LanguageFigures
    generations: list[Generation]


@dataclass(frozen=True)
class Report:
    model: str
    environment: Environment
    budget: BudgetSummary
    original: Measurement
    result: Measurement
    speedup: float
    compressed: bool
    """False if the result is the original; the notes then say why."""
    methods: list[str]
    """The rewrites and methods in the result, in words."""
    layers: list[LayerSummary]
    trials: list[Trial]
    chosen_trial: int | None
    seconds: float
    classes: list[ClassChange] = field(default_factory=list)
    changed_rows: list[RowChange] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the user should know: too little data, an interrupted search, why nothing was faster."""
    missed: list[str] = field(default_factory=list)
    """Each of `min_speedup` and `max_bytes` that the result misses, as a sentence."""
    stopped: str | None = None
    """Why the search ended early, if it did."""
    version: int = REPORT_VERSION
    frontier: list[int] = field(default_factory=list)
    """Other trials that are worth having, within budget or not. Each is saved under its `frontier_file`."""
    cuts: list[CutSummary] = field(default_factory=list)
    """If the result has cuts: every bundle, cut or not, and each factoring and merge, in execution order."""
    distillation_steps: int = 0
    language: LanguageSummary | None = None
    inputs: list[str] = field(default_factory=list)
    """Of the ONNX file, each as `name: type[axes]`."""
    outputs: list[str] = field(default_factory=list)


def frontier_file(trial: int) -> str:
    return f"frontier/trial-{trial}.onnx"

"""Checks a request to compress a language model, before its weights are loaded, and makes a job of it."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from featherweight.engine.backends.huggingface.language.opening import CausalModel
from featherweight.engine.core.disk import needing_room
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.files import Scratch
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.core.signature import Signature
from featherweight.engine.core.target import Target, resolve_target
from featherweight.engine.data.metrics import MetricFunction
from featherweight.engine.data.readers.corpus import read_tokens
from featherweight.engine.data.readers.request import Request
from featherweight.engine.data.reading import Guesses, Reading
from featherweight.engine.pipeline.language import memory
from featherweight.engine.pipeline.language.options import LanguageOptions, language_budget
from featherweight.engine.pipeline.language.result import LanguageResult, check_folders
from featherweight.engine.pipeline.language.text import open_text
from featherweight.engine.pipeline.output_folder import OutputFolder
from featherweight.engine.tuning.space import Goal, Space

_UNSUPPORTED = {
    "--standard-ops": "its packed weights need ONNX Runtime's MatMulNBits",
    "--runtime": "it is written for ONNX Runtime",
    "--ops-library": "it is exported here, with no operator of yours",
    "--methods": "it is quantized, and not cut",
    "--batch": "generation is timed on one sequence, though the file takes any batch",
    "--resume": "its search has only a few trials, and keeps no checkpoint",
}


@dataclass
class LanguageRequest:
    name: str
    data: object
    eval_data: object
    limits: tuple[str | MetricFunction | None, str | float | None, float | None]
    """The metric, the largest drop and the worst score."""
    options: LanguageOptions
    goal: Goal
    space: Space
    recipe: Recipe | None = None
    reading: Reading = field(default_factory=Reading)
    target: Target = field(default_factory=lambda: resolve_target(None))
    threads: int = 1
    out: Path | None = None
    progress: Progress = field(default_factory=Progress)
    started: float = field(default_factory=time.monotonic)


def compress_language(model: CausalModel, request: LanguageRequest, others: Mapping[str, object]) -> LanguageResult:
    """`others` says, of each option that is for other models, whether it was given."""
    for option, reason in _UNSUPPORTED.items():
        if others.get(option):
            raise InputError(f"{option} does not apply to a language model: {reason}. Leave it out.")
    options, goal, scratch = request.options, request.goal, Scratch()
    if request.recipe and (options.weights, options.group_size, options.algorithm) != (None, None, None):
        raise InputError("--plan already says how each layer is rounded. Leave out the options that do, or the plan.")
    schemes, algorithms, rounds_inputs = options.schemes(), options.algorithms(), options.rounds_inputs()
    if request.recipe:
        algorithms = {"gptq"} if request.recipe.rounding == "feedback" else {"rtn"}
        algorithms |= set() if request.recipe.rescaling == "none" else {"awq"}
    has_one_type = len({scheme and scheme.bits for scheme in schemes}) == 1
    is_fixed = has_one_type or goal.max_bytes is not None or request.recipe is not None
    budget = language_budget(*request.limits, is_fixed=is_fixed)
    if request.out:
        check_folders(request.out, (Path(model.source),))
    reading = Request(Signature((), ()), scratch.path, reading=request.reading, guesses=Guesses(request.progress.note))
    with request.progress.task("Reading the text"):
        read = partial(read_tokens, vocabulary=model.vocabulary, request=reading)
        text = open_text(model, read, request.data, request.eval_data, options.context)
    for note in text.notes:
        request.progress.note(note)

    from featherweight.engine.pipeline.language.job import LanguageJob  # loads torch's exporter

    room = needing_room(f"the temporary folder {tempfile.gettempdir()}", "Free some space, or set TMPDIR elsewhere.")
    try:
        with closing(OutputFolder(request.out)) if request.out else nullcontext() as out, room:
            return LanguageJob(model, request, text, budget, schemes, algorithms, rounds_inputs, scratch).run(out)
    except Exception as error:
        if not memory.ran_out(error):
            raise
        raise InputError("The memory ran out. Close other programs, or use a shorter --context.") from error

"""One language model's compression: export it, survey it, try a few mixes of precisions, and write the best."""

from __future__ import annotations

import hashlib
import math
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from featherweight.engine.backends.huggingface.language.compressed import write_compressed
from featherweight.engine.backends.huggingface.language.decoder import TorchDecoder
from featherweight.engine.backends.huggingface.language.export import check_export, export_skeleton
from featherweight.engine.backends.huggingface.language.opening import CausalModel
from featherweight.engine.backends.onnx.language.generate import Generator
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.files import Scratch
from featherweight.engine.core.grouped import Grouped
from featherweight.engine.core.parallel import usable_cores
from featherweight.engine.core.plan import Plan
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.core.roles import Artifact
from featherweight.engine.core.scheme import Scheme
from featherweight.engine.core.store import TensorStore
from featherweight.engine.methods.language.survey import Methods
from featherweight.engine.pipeline.language import memory
from featherweight.engine.pipeline.language.choices import layer_options
from featherweight.engine.pipeline.language.findings import Candidate, Findings, build_report
from featherweight.engine.pipeline.language.result import BESIDE, HUGGING_FACE, LanguageResult
from featherweight.engine.pipeline.language.text import Text
from featherweight.engine.pipeline.output_folder import HISTORY, OutputFolder
from featherweight.engine.report.formatting import size
from featherweight.engine.tuning.budget import Budget
from featherweight.engine.tuning.clock import Clock, SearchOver
from featherweight.engine.tuning.history import History
from featherweight.engine.tuning.language.climb import climb
from featherweight.engine.tuning.language.judge import TextJudge
from featherweight.engine.tuning.language.ladder import Rung
from featherweight.engine.tuning.language.quantizer import Quantizer
from featherweight.engine.tuning.trial import Trial

if TYPE_CHECKING:
    from featherweight.engine.pipeline.language.compress import LanguageRequest

# The measured loss over the predicted one, to aim the first trial with.
_USUAL_LOSS = 1.4
_CHECKED_TOKENS = 48
# The most that a layer's nodes and names add to the file.
_BYTES_PER_LAYER = 700


@dataclass
class LanguageJob:
    model: CausalModel
    request: LanguageRequest
    text: Text
    budget: Budget
    schemes: list[Scheme | None]
    algorithms: set[str]
    rounds_inputs: bool
    scratch: Scratch

    def run(self, out: OutputFolder | None) -> LanguageResult:
        request, folder = self.request, self.scratch.path
        self._store = TensorStore(folder / "tensors")
        self._clock, self._history = Clock(request.progress), History((request.out or folder) / HISTORY)
        options = self._prepare()
        found = self._found
        try:
            with self._clock.limited(request.started, request.goal.seconds):
                self._search(options)
        except SearchOver as reason:
            found.stopped = str(reason)
        except KeyboardInterrupt:
            found.stopped = "it was interrupted"
            request.progress.note("Interrupted: keeping the best verified model so far.")
        except Exception as error:
            if not (memory.ran_out(error) and found.best):
                raise
            found.stopped = "the memory ran out"
        result = self._result()
        if out:
            result.replace_model(out)  # before the closing measurements, which a second Ctrl-C may cut short
        result.report = build_report(found, request, self.text, self.model.vocabulary, self._history.trials)
        if out:
            with out.writing() as staging:
                result.write_report(staging)
        result.release_scratch()
        return result

    def _prepare(self) -> dict[str, list[Scheme | None]]:
        """Everything that can still refuse the input happens here, before the search."""
        request, progress = self.request, self.request.progress
        with progress.task("Loading the weights"):
            decoder = self._decoder = TorchDecoder(self.model.load())
            digest = hashlib.sha256()
            for values in decoder.model.parameters():
                digest.update(values.contiguous().numpy().data)
            self._source = digest.hexdigest()
        options, reasons = layer_options(decoder, self.schemes, request.space, request.recipe)
        with progress.task("Exporting to ONNX"):
            self._skeleton = export_skeleton(decoder.model, self.scratch.path / "skeleton.onnx")
            original = self._write({})
            check_export(decoder.model, original.path, min(_CHECKED_TOKENS, self.text.context))
        for name in [x for x in options if decoder.anatomy.parameters[x] not in self._skeleton.packable]:
            reasons[name] = "the model does more with these weights than multiply by them"
            del options[name]
        if not options:
            raise InputError("No layer of the model is left to quantize. Check --keep-float and --plan.")
        self._judge = TextJudge(decoder, self.text.scored, self.budget, progress)
        self._found = Findings(decoder.layers, reasons, original, self._judge.original, self._judge.baseline)
        return options

    def _search(self, options: Mapping[str, list[Scheme | None]]) -> None:
        goal, found = self.request.goal, self._found
        methods = Methods(*(set(options) if name in self.algorithms else set() for name in ("gptq", "awq")))
        quantizer = Quantizer(self._decoder, self.text.calibration, options, methods, self._store, self._clock)
        found.methods, found.rescaled = methods, len(quantizer.survey.rescaled)
        has_limit = math.isfinite(found.baseline.limit)
        ladder = quantizer.ladder(for_speed=goal.kind == "speed" and goal.max_bytes is None)
        allowed = self._judge.nats(found.baseline.limit)

        def attempt(rung: Rung) -> float:
            candidate = self._try(quantizer, rung)
            verdict = candidate.scores.verdict
            share = self._judge.nats(verdict.score) / allowed if allowed > 0 else math.inf
            return min(share, 1) if verdict.within_budget else share if share > 1 else math.inf

        if has_limit:
            climb(ladder, allowed / _USUAL_LOSS, attempt)
        elif goal.max_bytes is not None:
            attempt(self._best_that_fits(ladder, quantizer, goal.max_bytes))
        else:
            attempt(ladder[-1])

    def _best_that_fits(self, ladder: list[Rung], quantizer: Quantizer, most: int) -> Rung:
        names = ladder[0].schemes
        rest = self._found.original.bytes + sum(_BYTES_PER_LAYER - quantizer.size(name, None) for name in names)
        if not (fitting := [rung for rung in ladder if rest + rung.cost <= most]):
            self._clock.note(f"Even the smallest choices come to about {size(round(rest + ladder[0].cost))}.")
        return fitting[-1] if fitting else ladder[0]

    def _try(self, quantizer: Quantizer, rung: Rung) -> Candidate:
        started, found = time.monotonic(), self._found
        quantized = quantizer.quantize(rung)
        artifact = self._write(quantized.weights)
        session = OnnxRuntime().open(artifact.path, usable_cores()).native
        scores = self._judge.judge(lambda window: Generator(session).feed(window[None])[0])
        verdict, number = scores.verdict, len(self._history.trials) + 1
        trial = Trial(
            number,
            quantizer.describe(rung),
            "within_budget" if verdict.within_budget else "over_budget",
            quantized.recipe.to_dict(),
            time.monotonic() - started,
            artifact.bytes,
            score=verdict.score,
            interval=verdict.interval,
            rows=verdict.rows,
        )
        self._history.add(trial)
        candidate = Candidate(number, quantized, artifact, scores)
        if verdict.within_budget:  # the search only goes down from a pass
            found.best = candidate
        else:
            artifact.delete()
        self._store.keep_only(found.best.quantized.rounding.keys.values() if found.best else ())
        self._clock.note(
            f"Trial {number}, {trial.description}: {self.budget.name} {verdict.score:.4g}, {size(trial.bytes)}, "
            f"{trial.outcome.replace('_', ' ')}."
        )
        return candidate

    def _write(self, weights: Mapping[str, Callable[[], Grouped]]) -> Artifact:
        decoder, path = self._decoder, self.scratch.path / f"{uuid.uuid4().hex}.onnx"
        stops = getattr(decoder.model.generation_config, "eos_token_id", None)
        about = {"context": self.model.context, "stops": [stops] if isinstance(stops, int) else list(stops or ())}
        packed = {decoder.anatomy.parameters[name]: read for name, read in weights.items()}
        return self._skeleton.write(path, decoder.parameter, packed, about, rounds_inputs=self.rounds_inputs)

    def _result(self) -> LanguageResult:
        found, beside = self._found, self.scratch.path / BESIDE
        with self.request.progress.task("Writing the Hugging Face folder"):
            self.model.tokenizer.save_pretrained(beside)
            if found.best:
                found.unpacked = write_compressed(self._decoder, found.best.quantized.weights, beside / HUGGING_FACE)
                self.model.tokenizer.save_pretrained(beside / HUGGING_FACE)
        plan = Plan(self._source, self.request.target.name, found.best.quantized.recipe if found.best else Recipe())
        artifact = found.best.artifact if found.best else found.original
        result = LanguageResult(artifact, plan, self._store, {}, self._history.trials, self.scratch)
        result.inputs = (Path(self.model.source),)
        return result

"""`quantization.fit` with weights only, for a causal language model of transformers."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from featherweight.config.checks import ArgumentError
from featherweight.engine.backends.huggingface.language.converting import converted_copy
from featherweight.engine.backends.huggingface.language.decoder import TorchDecoder
from featherweight.engine.backends.huggingface.language.opening import context_of, dimensions_of
from featherweight.engine.backends.torch.arrays import free_bytes
from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.files import Scratch
from featherweight.engine.core.graph import Layer
from featherweight.engine.core.roles import Artifact
from featherweight.engine.core.scheme import Scheme
from featherweight.engine.core.store import TensorStore
from featherweight.engine.data.padding import MASK
from featherweight.engine.data.readers.corpus import as_windows
from featherweight.engine.methods.language.survey import Methods
from featherweight.engine.pipeline.language import memory
from featherweight.engine.pipeline.language.text import CONTEXT
from featherweight.engine.tuning.clock import SearchOver
from featherweight.engine.tuning.language.climb import climb
from featherweight.engine.tuning.language.ladder import Rung
from featherweight.engine.tuning.language.quantizer import Quantizer
from featherweight.engine.tuning.space import Space
from featherweight.engine.tuning.trial import Outcome, Trial
from featherweight.engine.tuning.verdict import Baseline
from featherweight.model.torch_model import PyTorchModel
from featherweight.quantization.log import Log
from featherweight.quantization.module_tuning import ModuleTuning
from featherweight.quantization.rules import Rules

_MOST_TOKENS = 65_536


def open_language(
    tuning: ModuleTuning, rules: Rules, space: Space, calls: Sequence[Call], scratch: Scratch, log: Log
) -> LanguageTuning | None:
    """None if the way that takes any module has to do, and can."""
    schemes = [rule.settings["weights"] for rule in rules.layer_rules if "weights" in rule.settings]
    has_no_other_way = rules.asks_for("AWQ") or any(scheme.normal_float for scheme in schemes)
    try:
        if any(scheme.granularity == "tensor" for scheme in schemes):
            raise InputError("AWQ and NF4 need a scale per channel or per group. Leave out granularity='per_tensor'.")
        if any(call.kwargs.get("inputs_embeds") is not None for call in calls):
            raise InputError("AWQ and NF4 calibrate on input_ids, not on inputs_embeds.")
        decoder = TorchDecoder(tuning.copy_on_device().float())
    except InputError:
        if has_no_other_way:
            raise
        return None
    return LanguageTuning(tuning, decoder, rules, space, TensorStore(scratch.path / "rounded"), log)


class LanguageTuning:
    """The first trial is what the config says. If it misses the goal, the frailest layers get 8 bits, or float."""

    def __init__(
        self, tuning: ModuleTuning, decoder: TorchDecoder, rules: Rules, space: Space, store: TensorStore, log: Log
    ) -> None:
        self._tuning, self._decoder, self._store, self._log = tuning, decoder, store, log
        layers = {name: self._as_configured(layer) for name, layer in self._decoder.layers.items()}
        choices = {name: choice for name, layer in layers.items() if (choice := space.choice(layer)).mode != "float"}
        if not choices:
            raise InputError("The config leaves every layer of the model in float. Check its patterns.")
        self._options = {name: _steps_back(choice.weights) for name, choice in choices.items()}
        gptq, awq = ({name for name in choices if x in rules.algorithms(layers[name])} for x in ("GPTQ", "AWQ"))
        self._methods = Methods(gptq, awq)
        self._best: Artifact | None = None
        self._trials = 0

    def run(self, calls: Sequence[Call]) -> PyTorchModel | None:
        tuner, original = self._tuning.tuner, self._tuning.original
        self._deadline = time.monotonic() + (tuner.goal.seconds or math.inf)
        if tuner.strategy.policy:
            self._log.no_effect("strategy and quant_level", "a language model's precisions follow from their harm")
        windows = self._windows(calls) if calls else None
        score = tuner.evaluate(original.path) if tuner.evaluate else None
        tuner.workspace.begin(original, score)
        self._quantizer = Quantizer(self._decoder, windows, self._options, self._methods, self._store, self._log)
        with suppress(SearchOver, KeyboardInterrupt):
            ladder = self._quantizer.ladder()
            climb(ladder, math.inf, lambda rung: self._attempt(rung, score), first_pass=tuner.goal.first_pass)
        tuner.workspace.finish(self._best)
        if self._best is None:
            self._log.warn(f"fit returns None: no trial of {self._trials} met the goal, {tuner.budget.description}.")
            return None
        return PyTorchModel(self._tuning.load(self._best.path))

    def _attempt(self, rung: Rung, original: float | None) -> float:
        tuner, started = self._tuning.tuner, time.monotonic()
        if self._trials and (self._trials == tuner.goal.max_scored or started > self._deadline):
            raise SearchOver
        quantized, budget = self._quantizer.quantize(rung), tuner.budget
        if singular := quantized.rounding.singular:
            self._log.warn(f"Some Gram matrices were singular, such as that of {singular[0]}, and so were damped.")
        artifact = self._tuning.save(converted_copy(self._decoder, quantized.weights))
        self._store.keep_only(())
        score, share, description = None, 0.0, self._quantizer.describe(rung)
        outcome: Outcome = "probed"
        if tuner.evaluate and original is not None:
            score = tuner.evaluate(artifact.path)
            spent = Baseline("", budget.higher_is_better, original, budget.limit(original), "").share_spent(score)
            share = min(spent, 1) if budget.allows(score, original) else spent if spent > 1 else math.inf
            outcome = "within_budget" if share <= 1 else "over_budget"
            self._log.note(f"With {description} the model scores {score:.4g}, and in float {original:.4g}.")
        self._trials += 1
        recipe, seconds = quantized.recipe.to_dict(), time.monotonic() - started
        trial = Trial(self._trials, description, outcome, recipe, seconds, artifact.bytes, score=score)
        types = {name: layer.op for name, layer in self._decoder.layers.items()}
        tuner.workspace.add_trial(trial, artifact, types, searched=False)
        if share <= 1:
            self._best = artifact
        return share

    def _as_configured(self, layer: Layer) -> Layer:
        """A head that is tied to the embeddings is one matrix with them, and like them has to be asked for."""
        if layer.name in self._decoder.stages[0].tables:
            return replace(layer, kind="embedding")
        return replace(layer, source_types=(*layer.source_types, "Linear"))

    def _windows(self, calls: Sequence[Call]) -> np.ndarray:
        rows = [row for call in calls for row in _token_rows(call, self._decoder.model)]
        model, longest = self._decoder.model, max(map(len, rows))
        dimensions, tokens = dimensions_of(model), np.concatenate(rows)
        if longest < 2:
            raise InputError("Too little text: no calibration row has two tokens. Pass some thousands in all.")
        if tokens.min() < 0 or tokens.max() >= dimensions.vocabulary:
            raise InputError(f"Expected token ids below {dimensions.vocabulary}. Use the model's own tokenizer.")
        windows = as_windows(tokens, context := min(longest, CONTEXT, context_of(model.config) or CONTEXT))
        wanted = min(len(windows), _MOST_TOKENS // context)
        device = self._decoder.chain.device
        free = int(min(memory.free_bytes(), free_bytes(device))) + 4 * dimensions.parameters  # it is loaded already
        if (count := memory.windows_that_fit(dimensions, context, wanted, free)) < wanted:
            self._log.warn(f"Calibrating on {count} rows and not {wanted}, since no more fit in memory.")
        return windows[:count]


def _steps_back(scheme: Scheme) -> list[Scheme | None]:
    scheme = replace(scheme, narrow=False)  # of so few levels none can be spared
    return [*dict.fromkeys((scheme, replace(scheme, bits=8, normal_float=False))), None]


def _token_rows(call: Call, model: torch.nn.Module) -> list[np.ndarray]:
    """Without their padding."""
    ids, mask = call.args[0] if call.args else call.kwargs.get("input_ids"), call.by_name(model).get(MASK)
    if not isinstance(ids, torch.Tensor) or ids.is_floating_point() or ids.ndim not in (1, 2):
        raise ArgumentError("A language model calibrates on input_ids, as integers of the shape [batch, tokens].")
    kept = mask.bool() if isinstance(mask, torch.Tensor) and mask.shape == ids.shape else torch.ones_like(ids).bool()
    return [row[own].long().numpy() for row, own in zip(torch.atleast_2d(ids), torch.atleast_2d(kept), strict=True)]

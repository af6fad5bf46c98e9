"""`quantization.fit` for a PyTorch module."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from typing import Any

import torch

from featherweight.config import checks
from featherweight.config.post_training import WEIGHT_ONLY
from featherweight.config.quantizing import QuantConfig
from featherweight.data.dataloaders.splitting import each_row_once
from featherweight.engine.backends.huggingface.language.opening import is_causal
from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.halved import halve
from featherweight.engine.backends.torch.integers.converted import convert, in_float, require_weights
from featherweight.engine.backends.torch.integers.program import LayerProgram, Program
from featherweight.engine.backends.torch.integers.rounded import Rounded
from featherweight.engine.backends.torch.names import without_wrappers
from featherweight.engine.backends.torch.samples import kept, sampling
from featherweight.engine.backends.torch.walking.sites import Site, standard_sites
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.files import Scratch
from featherweight.engine.core.graph import HALF_MODES
from featherweight.engine.core.roles import Artifact
from featherweight.engine.tuning.space import Space
from featherweight.model.torch_model import PyTorchModel
from featherweight.quantization.batches import first_calls
from featherweight.quantization.evaluation import Evaluator
from featherweight.quantization.language import open_language
from featherweight.quantization.log import Log
from featherweight.quantization.module_tuning import ModuleTuning
from featherweight.quantization.rows import check_loader, sampling_size
from featherweight.quantization.rules import Rules
from featherweight.quantization.settings import space_for

_ROWS_OF_A_FUNCTION = 512


def fit_module(
    model: object,
    conf: QuantConfig,
    calib_dataloader: Iterable[Any] | None,
    calib_func: Callable[[Any], object] | None,
    evaluator: Evaluator,
    log: Log,
) -> PyTorchModel | None:
    module, rows = PyTorchModel(model).unwrapped, sampling_size(conf, log)
    require_weights(module)
    is_language = getattr(conf, "approach", None) == WEIGHT_ONLY and is_causal(module)
    rules = Rules(conf, log, for_modules=True, for_language=is_language, rename=partial(without_wrappers, module))
    space = space_for(conf, rules, log, calibrated=calib_dataloader is not None or calib_func is not None)
    with closing(Scratch()) as scratch:
        tuning = ModuleTuning(module, conf, evaluator, scratch, log)
        tuning.read_curvature_from(evaluator[1] if calib_dataloader is None else calib_dataloader)
        calls: list[Call] | None = None
        if calib_func is not None:  # on every rank, since it may wait for the others
            calls, rows = _calls_made(calib_func, module), max(rows, _ROWS_OF_A_FUNCTION)

        def search() -> PyTorchModel | None:
            found = calls or _calibration(tuning, module, conf, calib_dataloader, rows)
            if is_language and (language := open_language(tuning, rules, space, found, scratch, log)):
                result = language.run(found)
            elif found:
                result = tuning.search(found, space, calibration_rows=rows)
            elif (result := tuning.try_once(lambda: _without_data(tuning, module, space, log))[1]) is None:
                tuning.give_up()
            rules.log_unmatched()
            return result

        return tuning.lead(search)


def _calibration(
    tuning: ModuleTuning, module: torch.nn.Module, conf: QuantConfig, loader: Iterable[Any] | None, rows: int
) -> list[Call]:
    if loader is not None:
        with each_row_once(check_loader(loader, "calib_dataloader"), whole=True):
            return first_calls(loader, module, "calib_dataloader", rows)
    example = getattr(conf, "example_inputs", None)
    return tuning.score_original(rows) if example is None else [kept(Call.of(example))]


def _calls_made(function: Callable[[Any], object], module: torch.nn.Module) -> list[Call]:
    if not callable(function):
        raise checks.expected("calib_func", "a function of the model", function)
    module = in_float(module).eval()
    with sampling(module) as calls, torch.no_grad():
        function(module)
    if not calls:
        raise InputError(
            "calib_func never called the model that it was given. It must run model(inputs), not only its parts."
        )
    return calls


def _without_data(tuning: ModuleTuning, module: torch.nn.Module, space: Space, log: Log) -> Artifact:
    module = in_float(module)
    sites = list(standard_sites(module))
    layers = {site.name: LayerProgram.of(space.choice(site.describe()), site, tuning.target) for site in sites}
    is_half = not set(space.first_modes).isdisjoint(HALF_MODES)
    advice = f"Pass {'eval' if is_half else 'calib'}_dataloader, or example_inputs in the config."
    if all(layer.mode == "float" for layer in layers.values()):
        raise InputError(f"The model has none of torch's own layers that the config lets be quantized. {advice}")
    log.warn(f"There are no inputs to run, so only torch's own layers are found, and none is measured. {advice}")

    def rounded(site: Site, weights: torch.Tensor) -> Rounded:
        return Rounded.nearest(site.name, weights, site.layout, layers[site.name])

    if is_half:
        halve(module, sites, {name: layer.mode for name, layer in layers.items()})
    else:
        convert(module, sites, Program(layers), rounded)
    return tuning.save(module)

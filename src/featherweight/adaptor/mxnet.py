"""The MXNet adaptor. Import it before `mxnet`, which on NumPy 1.24 and later does not load by itself."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import Any

from featherweight.adaptor import mxnet_inspection as inspection
from featherweight.adaptor.adaptor import Adaptor, adaptor_registry, as_mapping
from featherweight.adaptor.mxnet_choices import QUANTIZE_POINT, capabilities, recipe_for
from featherweight.adaptor.mxnet_query import MXNetQuery
from featherweight.adaptor.mxnet_scoring import Scoring, plot
from featherweight.config import checks, options
from featherweight.engine.backends.mxnet.library import mx
from featherweight.engine.backends.mxnet.model import kernel_target, unshaped_graph
from featherweight.engine.backends.mxnet.recovery import SET_TENSORS, q_config_of, recovered
from featherweight.engine.backends.mxnet.tensors import with_values
from featherweight.engine.core.files import Scratch
from featherweight.engine.core.store import TensorStore
from featherweight.engine.methods.calibration import Batches
from featherweight.engine.methods.planner import Planner
from featherweight.engine.pipeline.mxnet_source import MXNetSource
from featherweight.engine.tuning.samples import full_batches
from featherweight.model.mxnet_model import MXNetModel
from featherweight.quantization.log import Log
from featherweight.quantization.mxnet_evaluation import Predictor, read_rows

__all__ = ["MXNetModel", "MXNetQuery", "MxNetAdaptor", "mx"]

_CALIBRATION_ROWS = 100
# The last row's are what a 2.x strategy passes to every adaptor, and say nothing that MXNet could act on.
_KNOWN_INFO = (
    *("device", "approach", "q_dataloader", "reduce_range", "workspace_path", "capability_file"),
    *("random_seed", "performance_only", "backend", "format", "domain", "recipes", "use_bf16", "diagnosis"),
)
_KNOWN_SETTINGS = "op", "calib_iteration", "calib_sampling_size", "approach", "framework", "trial_number"


@adaptor_registry
class MxNetAdaptor(Adaptor):
    """A model is an `MXNetModel`, or what one wraps. Data is a Gluon DataLoader, a DataIter, or any loader."""

    def __init__(self, framework_specific_info: Mapping[str, Any] | None = None) -> None:
        super().__init__(framework_specific_info)
        info, self._log = self.framework_specific_info, Log()
        checks.one_of("cpu")("device", info.get("device", "cpu"))
        if any(word in str(info.get("approach")) for word in ("dynamic", "aware", "weight_only")):
            raise checks.expected("approach", "static quantization after training", info["approach"])
        for name in info.keys() - set(_KNOWN_INFO):
            self._log.no_effect(f"framework_specific_info[{name!r}]", "the MXNet adaptor has no such option")
        self.query_handler = MXNetQuery(info.get("capability_file"))
        self._scoring = Scoring()

    def quantize(self, tune_cfg: Mapping[str, Any], nc_model: Any, dataloader: Any, q_func: Any = None) -> MXNetModel:
        """A new model of the same kind, with a `q_config`. Without `dataloader`, `q_dataloader` is used."""
        if q_func is not None:
            raise checks.ArgumentError(
                "q_func is not supported: MXNet has no quantization-aware training. Leave it out to calibrate instead."
            )
        for name in as_mapping("tune_cfg", tune_cfg).keys() - set(_KNOWN_SETTINGS):
            if tune_cfg[name]:
                self._log.no_effect(f"tune_cfg[{name!r}]", "the MXNet adaptor has no such option")
        info, wrapper = self.framework_specific_info, _wrapped(nc_model)
        source = MXNetSource(wrapper.model, info.get("q_dataloader") if dataloader is None else dataloader)
        target = kernel_target(portable=info.get("reduce_range") is not False)
        with closing(Scratch()) as scratch:
            rows = read_rows(source, _calibration_rows(tune_cfg, source.batch_size), "dataloader", scratch.path)
            model, store = source.format(rows, scratch.path, target.limit_pairs), TensorStore(scratch.path / "tensors")
            recipe, size = (
                recipe_for(tune_cfg, model.graph, self.query_handler, self._log),
                model.signature.fixed_batch or 1,
            )
            batches = Batches(-(-len(rows) // size), lambda: full_batches(rows, size))
            plan = Planner(model, "", batches, target, store, self._log).plan(recipe)
            quantized = wrapper.of_network(model.quantized(plan, lambda layer: store.get(plan.weights[layer])))
            quantized.q_config = q_config_of(model, plan, store)
        wrapper.calib_cache, quantized.calib_cache = (dict(quantized.q_config["th_dict"]) for _ in range(2))
        return quantized

    def evaluate(
        self,
        nc_model: Any,
        data_x: Any,
        postprocess: Callable[[tuple[Any, Any]], tuple[Any, Any]] | None = None,
        metrics: Any = None,
        measurer: Any = None,
        iteration: int = -1,
        tensorboard: bool = False,
        fp32_baseline: bool = False,
    ) -> Any:
        """The metric's result, a list for several, or 0 for none. `iteration` limits the batches, unless it is -1.

        With `fp32_baseline`, the outputs are kept for the metrics that have `compare_label=False`.
        """
        limit = None if checks.whole(-1)("iteration", iteration) == -1 else checks.whole(1)("iteration", iteration)
        source = MXNetSource(_wrapped(nc_model).model, data_x)
        predict = Predictor(source.network)
        with self._scoring.events(self._workspace, fp32_baseline) if tensorboard else nullcontext() as events:
            first = next(batches := islice(predict.batches(source.data, "data_x"), limit))
            results = self._scoring.run(predict, chain([first], batches), postprocess, metrics, measurer, fp32_baseline)
            if events:
                plot(events, source.network, first[0], results)
        return results if len(results) > 1 else results[0] if results else 0

    def query_fw_capability(self, nc_model: Any) -> dict[str, Any]:
        """Under `optypewise` by type and under `opwise` by (name, type): the int8 option if any, and then fp32."""
        source = MXNetSource(_wrapped(nc_model).model, None)
        return capabilities(unshaped_graph(source.network), self.query_handler)

    def inspect_tensor(
        self,
        nc_model: Any,
        data_x: Any,
        op_list: Iterable[Any] = (),
        iteration_list: Sequence[int] = (),
        inspect_type: str = "activation",
        save_to_disk: bool = False,
        save_path: str | os.PathLike[str] | None = None,
        quantization_cfg: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Real values under the float model's names: `activation` has a dict per batch, and `weight` one per layer.

        With no `op_list`, the layers are those of `quantization_cfg`, a `tune_cfg`, or else all. Batches count from 1.
        """
        checks.one_of("activation", "weight", "all")("inspect_type", inspect_type)
        if save_path is not None and not save_to_disk:
            self._log.no_effect("save_path", "save_to_disk is False")
        source = MXNetSource(_wrapped(nc_model).model, data_x)
        configured = [key for key in (quantization_cfg or {}).get("op", ()) if key[-1] != QUANTIZE_POINT]
        taps = inspection.chosen_taps(source.network, op_list or configured)
        found, weights, by_iteration = dict[str, Any](), {}, {}
        if inspect_type != "weight":
            batches = (inputs for inputs, _ in Predictor(source.network).batches(source.data, "data_x"))
            by_iteration = inspection.read_activations(source.network, taps, batches, iteration_list or ())
            found["activation"] = list(by_iteration.values())
        if inspect_type != "activation":
            found["weight"] = weights = inspection.read_weights(source.network, taps)
        if save_to_disk:
            inspection.save_tensors(self._workspace if save_path is None else Path(save_path), weights, by_iteration)
        return found

    def recover_tuned_model(self, nc_model: Any, q_config: Mapping[str, Any]) -> MXNetModel:
        """The model that `q_config` is of, from the float one and with no data."""
        wrapper = _wrapped(nc_model)
        with closing(Scratch()) as scratch:
            model = wrapper.of_network(recovered(wrapper.network, q_config, scratch.path))
        model.q_config = dict(q_config)
        return model

    def set_tensor(self, model: MXNetModel, tensor_dict: Mapping[str, Any]) -> MXNetModel:
        """Takes float values by the float model's names. The wrapper gets a new `model`, and is returned.

        A new one, since kernels that have run keep their weights. The ranges of the activations stay as they were.
        """
        if not isinstance(model, MXNetModel):
            raise checks.expected("model", "an MXNetModel, such as Model(net), to put the changed model in", model)
        values = inspection.checked_values(network := model.network(), tensor_dict)
        model.model, model.report = model.of_network(with_values(network, values)).model, None
        if model.q_config:
            model.q_config = model.q_config | {SET_TENSORS: model.q_config.get(SET_TENSORS, {}) | values}
        return model

    def save(self, model: Any, path: str | os.PathLike[str]) -> None:
        """Writes `path-symbol.json` and `path-0000.params`."""
        _wrapped(model).save(path)

    @property
    def _workspace(self) -> Path:
        return Path(self.framework_specific_info.get("workspace_path") or options.workspace).expanduser()


def _wrapped(model: object) -> MXNetModel:
    return model if isinstance(model, MXNetModel) else MXNetModel(model)


def _calibration_rows(tune_cfg: Mapping[str, Any], size: int) -> int:
    batches, rows = (
        checks.optional(checks.whole(1))(x, tune_cfg.get(x)) for x in ("calib_iteration", "calib_sampling_size")
    )
    return batches * size if batches else rows or _CALIBRATION_ROWS

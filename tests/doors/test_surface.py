"""Every documented name of the 2.x API's Component, utilities and training loop, with its signature and defaults."""

import inspect
import sys
from importlib import import_module

import pytest

import featherweight
from featherweight.utils import logger
from tests.doors import builders

COMPONENT = """
    Component(conf_fname_or_obj=None, combination=None)
    Component.prepare(self)
    Component.prepare_qat(self)
    Component.pre_process(self)
    Component.execute(self)
    Component.post_process(self)
    Component.on_train_begin(self, dataloader=None)
    Component.on_train_end(self)
    Component.pre_epoch_begin(self, dataloader=None)
    Component.post_epoch_end(self)
    Component.on_epoch_begin(self, epoch)
    Component.on_step_begin(self, batch_id)
    Component.on_batch_begin(self, batch_id)
    Component.on_after_compute_loss(self, input, student_output, student_loss, teacher_output=None)
    Component.on_before_optimizer_step(self)
    Component.on_after_optimizer_step(self)
    Component.on_before_eval(self)
    Component.on_after_eval(self)
    Component.on_post_grad(self)
    Component.on_step_end(self)
    Component.on_batch_end(self)
    Component.on_epoch_end(self)
    Component.register_hook(self, scope, hook, input_args=None, input_kwargs=None)
"""
UTILITY = """
    version1_lt_version2(version1, version2)
    version1_gt_version2(version1, version2)
    version1_eq_version2(version1, version2)
    version1_gte_version2(version1, version2)
    version1_lte_version2(version1, version2)
    LazyImport(module_name)
    singleton(cls)
    time_limit(seconds)
    get_size(obj, seen=None)
    compute_sparsity(tensor)
    fault_tolerant_file(name)
    equal_dicts(d1, d2, compare_keys=None, ignore_keys=None)
    CpuInfo()
    dump_elapsed_time(customized_msg='')
    combine_histogram(old_hist, arr)
    get_tensor_histogram(tensor_data, bins=2048)
    get_all_fp32_data(data)
    get_tuning_history(tuning_history_path)
    recover(fp32_model, tuning_history_path, num, **kwargs)
    str2array(s)
    DequantizeWeight(weight_tensor, min_filter_tensor, max_filter_tensor)
    dequantize_weight(weight_tensor, min_filter_tensor, max_filter_tensor)
    Dequantize(data, scale_info)
    CaptureOutputToFile(tmp_file_path, stream=sys.stderr)
    Statistics(data, header, field_names, output_handle=logger.info)
    Statistics.print_stat(self)
    load_data_from_pkl(path, filename)
    dump_data_to_local(data, path, filename)
    set_random_seed(seed)
    set_workspace(workspace)
    set_resume_from(resume_from)
    set_tensorboard(tensorboard)
    show_memory_info(hint)
    cfg_from_file(yaml_file)
"""
TRAINING = """
    CompressionManager(model, confs, **kwargs)
    CompressionManager.save(self, root=None)
    CompressionManager.export(self, save_path, conf)
    CallBacks(callbacks_list)
    CallBacks.on_train_begin(self, dataloader=None)
    CallBacks.on_epoch_begin(self, epoch)
    CallBacks.on_step_begin(self, batch_id)
    CallBacks.on_after_compute_loss(self, input, student_output, student_loss, teacher_output=None)
    CallBacks.on_before_optimizer_step(self)
    CallBacks.on_after_optimizer_step(self)
    CallBacks.on_step_end(self)
    CallBacks.on_epoch_end(self)
    CallBacks.on_before_eval(self)
    CallBacks.on_after_eval(self)
    CallBacks.on_train_end(self)
    fit(compression_manager, train_func, eval_func=None, eval_dataloader=None, eval_metric=None, **kwargs)
    prepare_compression(model, confs, **kwargs)
"""
TABLES = {
    "experimental.component": COMPONENT,
    "utils.utility": UTILITY,
    "training": TRAINING,
    "benchmark": "fit(model, conf, b_dataloader=None, b_func=None)",
    "mix_precision": "fit(model, conf, eval_func=None, eval_dataloader=None, eval_metric=None, **kwargs)",
}
ROWS = [(module, *line.strip().partition("(")[::2]) for module, x in TABLES.items() for line in x.strip().splitlines()]


def parameters(function):
    return [(x.name, x.kind, x.default) for x in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize(("module", "name", "arguments"), ROWS, ids=[f"{row[0]}.{row[1]}" for row in ROWS])
def test_signature(module, name, arguments):
    found = import_module(f"featherweight.{module}")
    for part in name.split("."):
        found = getattr(found, part)
    wanted = parameters(eval(f"lambda {arguments[:-1]}: None", {"sys": sys, "logger": logger}))
    if "sys.stderr" in arguments:  # as it was on import, since when pytest may have replaced it
        wanted[-1] = (*wanted[-1][:2], featherweight.utils.files._FIRST_STDERR)
    # Options of our own may follow, if they are optional and by keyword only.
    ours = [
        x for x in parameters(found) if x[1] is inspect.Parameter.KEYWORD_ONLY and x[2] is not inspect.Parameter.empty
    ]
    assert [x for x in parameters(found) if x not in ours] == wanted


def test_the_properties_of_a_component():
    component = import_module("featherweight.experimental.component").Component()
    proto, loader = builders.mlp(), builders.Loader(builders.normal(4, builders.WIDTH))
    for name in ("train_func", "eval_func", "train_dataloader", "eval_dataloader", "model"):
        assert isinstance(getattr(type(component), name), property)
    component.model, component.train_dataloader, component.eval_dataloader = proto, loader, loader
    assert component.model.model is proto and component.train_dataloader is component.eval_dataloader is loader
    for name in ("train_func", "eval_func"):
        setattr(component, name, print)
        with pytest.raises(AssertionError, match=name):
            getattr(component, name)


@pytest.mark.parametrize("name", ["Quantization", "Pruning", "Distillation"])
def test_the_components_share_their_base(name):
    base = import_module("featherweight.experimental.component").Component
    assert issubclass(getattr(featherweight.experimental, name), base)


def test_the_utilities_export_every_name():
    documented = {name for module, name, _ in ROWS if module == "utils.utility" and "." not in name}
    assert set(dir(featherweight.utils.utility)) == documented | {"MODE", "GLOBAL_STATE", "logger"}


def test_the_top_level():
    configs = "PostTrainingQuantConfig QuantizationAwareTrainingConfig WeightPruningConfig DistillationConfig"
    homes = {
        "config": f"{configs} MixedPrecisionConfig",
        "model": "Model",
        "metric": "Metric METRICS BaseMetric",
        "utils": "set_random_seed set_workspace set_resume_from set_tensorboard",
    }
    for home, names in homes.items():
        for name in names.split():
            assert getattr(featherweight, name) is getattr(import_module(f"featherweight.{home}"), name)
            assert name in dir(featherweight)
    for name in ("quantization", "training", "mix_precision", "benchmark", "conf", "adaptor"):
        assert featherweight.__getattr__(name) is import_module(f"featherweight.{name}")

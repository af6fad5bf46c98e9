import copy
import subprocess
import sys

import pytest

from featherweight import InputError
from featherweight.conf.config import DistillationConf, Pruner, PruningConf, QuantConf, cfg_from_file
from featherweight.conf.dotdict import deep_get, deep_set
from featherweight.config import PostTrainingQuantConfig
from tests.doors.experimental.kit import MODEL, written

FULL = """\
model: {name: réseau, framework: pytorch_fx}
pruning:
  train:
    end_epoch: 4
    optimizer: {SGD: {learning_rate: 1e-3, momentum: .9}}
    dataloader: &loader {batch_size: 2, dataset: {dummy: {shape: [8, 4], label: true}}}
  approach:
    weight_compression:
      pruners:
        - !Pruner
          names: [0.weight]
          target_sparsity: 0.5
evaluation:
  accuracy:
    dataloader: {<<: *loader, batch_size: 4}
"""


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]
)
def test_a_file_reads_the_same_however_it_was_saved_and_is_never_written(tmp_path, encoding, newline):
    (path := tmp_path / "conf.yaml").write_bytes(saved := FULL.replace("\n", newline).encode(encoding))
    cfg = PruningConf(path).usr_cfg
    assert cfg.model.name == "réseau"
    assert cfg.pruning.train.optimizer == {"SGD": {"learning_rate": 0.001, "momentum": 0.9}}
    assert cfg.pruning.approach.weight_compression.pruners == [Pruner(names=["0.weight"], target_sparsity=0.5)]
    assert (cfg.pruning.train.dataloader.batch_size, cfg.evaluation.accuracy.dataloader.batch_size) == (2, 4)
    assert cfg.evaluation.accuracy.dataloader.dataset.dummy.shape == [8, 4]
    assert path.read_bytes() == saved
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("tuning.accuracy_criterion.relative", "1%", 0.01),
        ("tuning.accuracy_criterion.absolute", "'2E-2'", 0.02),
        ("tuning.exit_policy.timeout", "010", 10),
        ("tuning.exit_policy.max_trials", "1e3", 1000),
        ("tuning.tensorboard", "yes", True),
        ("tuning.random_seed", "9_527", 9527),
        ("tuning.strategy.name", "", "basic"),
        ("quantization.calibration.sampling_size", "50, 100", [50, 100]),
        ("quantization.calibration.sampling_size", "!!python/tuple [5, 10]", [5, 10]),
        ("quantization.model_wise.activation.algorithm", "minmax", ["minmax"]),
        ("pruning.approach.weight_compression_pytorch.pattern", "2:4", "2:4"),
        ("tuning.workspace.path", "\xa0a\xa0b\xa0", "a\xa0b"),
        ("model.name", "2024-01-31", "2024-01-31"),
    ],
)
def test_values_mean_what_people_expect(tmp_path, key, typed, value):
    lines = [f"{'  ' * depth}{part}:" for depth, part in enumerate(key.split("."))]
    assert deep_get(cfg_from_file(written(tmp_path, "\n".join(lines) + f" {typed}\n", head="")), key) == value


def test_a_layer_named_like_a_number_keeps_its_name(tmp_path):
    path = written(tmp_path, "quantization: {op_wise: {1.10: {weight: {dtype: [fp32]}}, 0: {}}}")
    assert list(QuantConf(path).usr_cfg.quantization.op_wise) == ["1.10", "0"]


PRUNERS = "pruning:\n  approach:\n    weight_compression:\n      pruners:\n        - !Pruner {}\n        - !Pruner\n"
LOADER = "train:\n  dataloader:\n    dataset: {dummy: {shape: [1]}}\n"


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("tuning:\n  exit_polcy: {}", 3, "tuning.exit_polcy is not a known key. Did you mean exit_policy?"),
        ("tuning:\n  zzz: 1", 3, "Expected one of: strategy, accuracy_criterion"),
        ("tuning:\n  exit_policy:\n    timeout: soon", 4, "tuning.exit_policy.timeout to be a number of 0 or more"),
        ("tuning: 3", 2, "Expected tuning to be keys with values"),
        ("tuning:\n  accuracy_criterion: {relative: 0.01, absolute: 1}", 3, "both relative and absolute"),
        ("quantization:\n  approach: post_training_static", 3, "Did you mean post_training_static_quant?"),
        ("quantization:\n  op_wise:\n    fc.0:\n      weight:\n        dtype: fp33", 6, "op_wise.fc.0.weight.dtype"),
        ("quantization:\n  op_wise:\n    'fc(': {}", 4, "a regular expression"),
        ("quantization:\n  recipes:\n    smooth_qaunt: true", 4, "Did you mean smooth_quant?"),
        (PRUNERS + "          name: [a]", 8, "pruners[1].name is not a known key. Did you mean names?"),
        (PRUNERS + "          prune_type: magnitude", 8, "Did you mean basic_magnitude?"),
        (PRUNERS + "          target_sparsity: 97", 8, "target_sparsity to be a number from 0 to 1"),
        (PRUNERS + "          start_epoch: 9", 7, "end_epoch is 4, which is below its start_epoch, 9"),
        ("train:\n  optimizer: {sgd: {}}", 3, "Did you mean SGD?"),
        ("train:\n  optimizer: {SGD: {}, Adam: {}}", 3, "one name with its settings"),
        ("train:\n  dataloader: {batch_size: 2}", 3, "train.dataloader.dataset is required"),
        (LOADER + "    transform:\n      Resize: {size: 0}", 6, "transform.Resize: Expected size"),
        ("train:\n  criterion:\n    KnowledgeDistillationLoss:\n      loss_weights: [1, 1]", 5, "sum to 1"),
        ("evaluation:\n  accuracy:\n    metric: {topk: 0}", 4, "metric.topk: Expected k"),
        ("device: cpu\ndevice: gpu", 3, "device is also on line 2"),
        ("tuning:\n\trandom_seed: 1", 3, "spaces in place of tabs"),
        ("tuning:\n    random_seed: 1\n  tensorboard: true", 4, "This is not YAML"),
        ("tuning: *nowhere", 2, "undefined alias"),
        ("tuning: &a {diagnosis: *a}", 2, "an alias of something that contains it"),
        ("device: cpu\n---\ndevice: gpu", 4, "A second document"),
        ("train: {postprocess: \x07}", 2, "does not allow the character"),
        ("tuning:\n  strategy: {name: sigopt}", 3, "needs SigOpt, which is not supported"),
        ("tuning:\n  strategy: {sigopt_api_token: x}", 3, "needs SigOpt"),
        ("train:\n  dataloader: {dataset: {ImageRecord: {root: x}}}", 3, "needs TensorFlow"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_key(tmp_path, text, line, words):
    with pytest.raises(RuntimeError) as caught:
        QuantConf(path := written(tmp_path, text))
    assert isinstance(caught.value, InputError)
    assert str(caught.value).startswith(f"{path}, line {line}: ")
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("", "model is required"),
        ("model: {name: net}", "model.framework is required"),
        ("model: {name: net, framework: tensorflow}", "needs TensorFlow"),
        ("model: {name: net, framework: pytorch_ipex}", "needs IPEX"),
        ("model: {name: net, framework: onnxruntime, backend: onnxrt_trt_ep}", "needs TensorRT"),
    ],
)
def test_the_model_section_is_required_and_names_a_supported_framework(tmp_path, model, words):
    with pytest.raises(RuntimeError, match=words):
        QuantConf(written(tmp_path, model, head=""))


def test_no_tag_runs_code(tmp_path):
    made = tmp_path / "made"
    with pytest.raises(RuntimeError, match="line 2: device cannot have the tag !!python/object/apply"):
        QuantConf(written(tmp_path, f"device: !!python/object/apply:os.mkdir ['{made}']"))
    assert not made.exists()


def test_what_is_no_config_file_is_refused(tmp_path):
    for source, words in [(tmp_path / "no.yaml", "Cannot read"), (tmp_path, "Cannot read")]:
        with pytest.raises(RuntimeError, match=words):
            QuantConf(source)
    with pytest.raises(RuntimeError, match=r"go to quantization\.fit"):
        QuantConf(PostTrainingQuantConfig())


def test_a_part_of_a_config_loads_over_the_defaults(tmp_path):
    cfg = cfg_from_file(written(tmp_path, "tuning: {exit_policy: {timeout: 60}}", head=""))
    assert cfg.tuning.exit_policy == {"timeout": 60, "max_trials": 100, "performance_only": False}
    assert (cfg.quantization.approach, cfg["tuning"]["random_seed"]) == ("post_training_static_quant", 1978)
    assert cfg.pruning is None


def test_the_object_forms_start_from_their_own_defaults_and_share_nothing():
    first, second = PruningConf(), PruningConf()
    first.usr_cfg.pruning.approach.weight_compression.target_sparsity = 0.5
    first.usr_cfg.model.inputs.append("x")
    assert second.usr_cfg.pruning.approach.weight_compression.target_sparsity == 0.97
    assert (second.stated(), copy.deepcopy(first).stated()) == (
        {},
        {"model.inputs": ["x"], "pruning.approach.weight_compression.target_sparsity": 0.5},
    )
    assert DistillationConf().usr_cfg.distillation.train.criterion == {"KnowledgeDistillationLoss": {}}


def test_edits_are_checked_and_one_limit_replaces_the_other(tmp_path):
    conf = QuantConf(written(tmp_path, "", head=MODEL))
    conf.usr_cfg.tuning.accuracy_criterion.absolute = 0.01
    assert conf.checked().tuning.accuracy_criterion == {"absolute": 0.01, "higher_is_better": True}
    deep_set(conf.usr_cfg, "tuning.exit_policy.max_trails", 3)
    with pytest.raises(RuntimeError, match=r"usr_cfg, as edited: .*Did you mean max_trials"):
        conf.checked()


def test_the_components_load_no_torch():
    script = "import sys; from featherweight.experimental import *; Pruning(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)

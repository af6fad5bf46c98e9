import numpy as np
import pytest
import torch

from featherweight.conf.config import QuantConf
from featherweight.experimental import Quantization, common
from featherweight.experimental.configs import post_training_config
from featherweight.experimental.scoring import metric_for
from tests.doors import builders
from tests.doors.experimental.kit import Net, accuracy, batches, task, train, trained, written

ONNX = "model: {name: net, framework: onnxrt_qlinearops}\n"
ROWS = "{batch_size: 8, dataset: {dummy: {shape: [32, 32], low: -1, high: 1}}}"


def modes(wrapper):
    return {name: x if isinstance(x, str) else x["mode"] for name, x in wrapper.q_config["layers"].items()}


def test_a_file_alone_quantizes_an_onnx_model_and_fills_its_workspace(tmp_path):
    text = f"""
    quantization:
      calibration: {{sampling_size: 32, dataloader: {ROWS}}}
      op_wise: {{fc2: {{weight: {{dtype: [fp32]}}}}}}
    evaluation: {{accuracy: {{metric: {{MSE: {{compare_label: false}}}}, dataloader: {ROWS}}}}}
    tuning: {{accuracy_criterion: {{absolute: 1e-3}}, workspace: {{path: {tmp_path / "saved"}}}}}
    """
    quantizer = Quantization(written(tmp_path, text, ONNX))
    quantizer.model = builders.mlp()
    result = quantizer.fit()
    assert modes(result) == {"fc1": "static", "fc2": "float", "fc3": "static"}
    assert builders.sqnr(builders.mlp(), result.model, builders.normal(16, 32).clip(-1, 1)) > 25
    assert (tmp_path / "saved" / "history.snapshot").is_file()
    assert (quantizer.model.q_config, repr(quantizer)) == (None, "Quantization")


def test_a_run_resumes_from_the_files_workspace_without_scoring_again(tmp_path):
    scored = []
    for workspace in f"path: {tmp_path / 'first'}", f"resume: {tmp_path / 'first'}":
        quantizer = Quantization(written(tmp_path, f"tuning: {{workspace: {{{workspace}}}}}", ONNX))
        quantizer.model, quantizer.calib_dataloader = builders.mlp(), builders.Loader(builders.normal(32, 32))
        quantizer.eval_func = lambda model: scored.append(model) or 1.0
        assert set(modes(quantizer()).values()) == {"static"}
        assert len(scored) == 2


def test_a_scripts_loader_metric_and_postprocess_are_used():
    seen = []

    class Mine:
        def __init__(self, score):
            self.result, self.reset = lambda: score, lambda: None

        def update(self, preds, labels):
            seen.append((preds.shape, int(labels[0])))

    quantizer = Quantization()
    quantizer.model = Net()
    dataset = quantizer.dataset("dummy", (4, 16), low=0.0, high=1.0)
    quantizer.eval_dataloader = common.DataLoader(dataset, batch_size=4)
    quantizer.metric = common.Metric(Mine, "mine", score=1.0)
    quantizer.postprocess = common.Postprocess(lambda by: lambda pair: (pair[0][:, :2], pair[1] + by), by=3)
    quantizer.register_hook("on_before_eval", seen.append, ["before"])
    assert set(modes(quantizer()).values()) == {"static"}
    assert seen == ["before", ((4, 2), 3)] * 2


@pytest.mark.parametrize("name", ["q_func", "calib_func"])
def test_a_function_calibrates_and_another_judges(name):
    quantizer, net = Quantization(), trained()
    quantizer.model, quantizer.eval_func = net, accuracy
    setattr(quantizer, name, lambda model: model(task(64)[0]))
    result = quantizer()
    assert "static" in modes(result).values()
    assert accuracy(result) >= 0.99 * accuracy(net)


@pytest.mark.parametrize("only_performance", [False, True])
def test_a_missed_goal_gives_none_unless_only_performance_counts(only_performance):
    conf, scores = QuantConf(), [1.0]
    conf.usr_cfg.quantization.approach = "post_training_dynamic_quant"
    conf.usr_cfg.tuning.exit_policy |= {"max_trials": 1, "performance_only": only_performance}
    quantizer = Quantization(conf)
    quantizer.model, quantizer.eval_func = builders.mlp(), lambda model: scores.pop() if scores else 0.0
    result = quantizer()
    assert (set(modes(result).values()) == {"dynamic"} and scores == [1.0]) if only_performance else result is None


@pytest.mark.parametrize("has_function", [False, True])
def test_aware_training_runs_the_files_loop_or_the_scripts(tmp_path, has_function):
    text = "quantization: {approach: quant_aware_training, train: {epoch: 8, optimizer: {SGD: {learning_rate: 0.3}}}}"
    quantizer, epochs, net = Quantization(written(tmp_path, text)), [], Net()
    quantizer.model, quantizer.train_dataloader, quantizer.eval_func = net, batches(), accuracy
    quantizer.q_func = (lambda model: train(model, quantizer, 7)) if has_function else None
    quantizer.register_hook("on_epoch_begin", epochs.append)
    result = quantizer()
    assert set(modes(result).values()) == {"static"}
    assert accuracy(result) > 0.8
    assert epochs == list(range(7 if has_function else 8))
    assert torch.equal(net(task()[0]), Net()(task()[0]))


def test_the_file_becomes_a_config_of_fit(tmp_path):
    text = """
    use_bf16: false
    quantization:
      calibration: {sampling_size: '50, 100'}
      recipes: {smooth_quant: true}
      model_wise: {weight: {granularity: per_tensor, bit: 7.0}, activation: {algorithm: minmax}}
      optype_wise: {Conv: {activation: {algorithm: kl}}}
      op_wise: {fc: {weight: {bit: 3}}}
    tuning:
      strategy: {name: mse_v2, confidence_batches: 4}
      accuracy_criterion: {absolute: 2%, higher_is_better: false}
      multi_objectives: {objective: [accuracy, modelsize], weight: [0.2, 0.8]}
      exit_policy: {timeout: 30, max_trials: 7}
    """
    conf = post_training_config(Quantization(written(tmp_path, text))._settings())
    weight, minmax = {"granularity": ["per_tensor"]}, {"algorithm": ["minmax"]}
    assert conf.op_type_dict == {
        ".*": {"weight": weight, "activation": minmax},
        "Conv": {"weight": weight, "activation": {"algorithm": ["kl"]}},
    }
    assert conf.op_name_dict == {"fc": {"weight": weight | {"bits": [4]}, "activation": minmax}}
    assert vars(conf.accuracy_criterion) == {"higher_is_better": False, "criterion": "absolute", "tolerable_loss": 0.02}
    tuning = conf.tuning_criterion
    assert (tuning.strategy, tuning.strategy_kwargs) == ("mse_v2", {"confidence_batches": 4})
    assert (tuning.timeout, tuning.max_trials, tuning.objective_names) == (30, 7, ["modelsize", "accuracy"])
    assert (conf.calibration_sampling_size, conf.recipes["smooth_quant"]) == ([50, 100], True)
    assert conf.excluded_precisions == ["bf16"]


@pytest.mark.parametrize(
    ("text", "framework", "setting", "value"),
    [
        ("", "pytorch", "quant_level", "auto"),
        ("tuning: {strategy: {name: basic}}", "pytorch", "quant_level", 1),
        ("tuning: {strategy: {name: mse}}\nquantization: {quant_level: 0}", "mxnet", "quant_level", 0),
        ("", "onnxrt_qdq", "quant_format", "QDQ"),
        ("", "onnxrt_integerops", "approach", "post_training_dynamic_quant"),
    ],
)
def test_what_one_key_implies_for_another(tmp_path, text, framework, setting, value):
    quantizer = Quantization(written(tmp_path, text, f"model: {{name: n, framework: {framework}}}\n"))
    assert getattr(post_training_config(quantizer._settings()), setting) == value


@pytest.mark.parametrize(
    ("accuracy_section", "score"),
    [
        ("metric: {topk: 2}", 1.0),
        ("metric: Accuracy, postprocess: {transform: {LabelShift: 1}}", 0.0),
        ("multi_metrics: {topk: 2, Accuracy: }", [1.0, 0.5]),
        ("multi_metrics: {topk: 2, Accuracy: , weight: [0.5, 0.5]}", 0.75),
    ],
)
def test_the_files_metrics(tmp_path, accuracy_section, score):
    settings = Quantization(written(tmp_path, f"evaluation: {{accuracy: {{{accuracy_section}}}}}"))._settings()
    metric = metric_for(settings, None, None)
    metric.update(np.array([[0, 1, 2.0], [0, 1, 2.0]]), np.array([2, 1]))
    assert metric.result() == score


def test_what_quantization_lacks_or_cannot_do_is_refused(tmp_path):
    for text, words in [("", "nothing to calibrate on"), ("device: gpu", "line 2: device must be cpu")]:
        quantizer = Quantization(written(tmp_path, text))
        quantizer.model = Net()
        with pytest.raises(RuntimeError, match=words):
            quantizer()
    quantizer = Quantization(written(tmp_path, "quantization: {approach: quant_aware_training}", ONNX))
    quantizer.model = builders.mlp()
    with pytest.raises(AssertionError, match="needs a PyTorch module"):
        quantizer()

import pytest
import torch
from torch import nn

from featherweight import InputError, PostTrainingQuantConfig, quantization
from featherweight.config import Torch2ONNXConfig
from featherweight.data import DataLoader, Datasets
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.backends.torch.integers import kernels
from featherweight.engine.tuning import timing
from featherweight.utils.pytorch import load
from tests.modules import AWKWARD, Branching, Mlp, Residual, Translator, answers, batch, build, kernel_calls, sqnr


@pytest.fixture(autouse=True)
def short_races(monkeypatch):
    monkeypatch.setattr(timing, "_MOST_ROUNDS", 7)


def loader(kind):
    return [(batch(kind, seed), torch.zeros(16)) for seed in range(6)]


def fitted(model, *args, evaluator=None, **settings):
    return quantization.fit(model, PostTrainingQuantConfig(**settings), *args, **evaluator or {})


def modes(result):
    return set(result.q_config["layers"].values())


@pytest.mark.parametrize("kind", AWKWARD)
def test_static_is_right_and_leaves_the_model_alone(kind, tmp_path):
    model, inputs = build(kind).train(), batch(kind, 9)
    result = fitted(model, loader(kind))
    assert model.training and all(x.requires_grad and type(x) is nn.Parameter for x in model.parameters())
    assert type(result.model) is kind and sqnr(answers(model, inputs), answers(result, inputs)) > 18
    assert "float" not in modes(result) and result.report.compressed
    result.save(tmp_path)
    torch.testing.assert_close(answers(load(tmp_path, kind()), inputs), answers(result, inputs), rtol=0, atol=0)


def test_methods_reach_the_exported_file(tmp_path):
    model, inputs = build(Mlp), batch(Mlp, 9)
    with torch.no_grad():
        model[2].weight[:2], model[4].weight[:, :2] = model[2].weight[:2] * 40, model[4].weight[:, :2] / 40
    result = fitted(model, loader(Mlp), recipes={"smooth_quant": True, "fast_bias_correction": True})
    assert "SmoothQuant" in result.report.methods and modes(result) == {"static"}
    assert sqnr(answers(model, inputs), answers(result, inputs)) > 28
    assert sqnr([model[4].weight.detach()], [result.model[4].weight * 1]) > 15
    result.export(tmp_path / "model.onnx", Torch2ONNXConfig(example_inputs=inputs, input_names=["x"]))
    found = OnnxRuntime().open(tmp_path / "model.onnx").run({"x": inputs.numpy()})
    assert sqnr(answers(result, inputs), found.values()) > 40


def test_a_function_calibrates_every_branch_that_it_takes():
    def calibrate(model):
        for seed in range(6):
            model(batch(Branching, seed), rare=seed % 2)

    result, inputs = fitted(build(Branching), None, calibrate), batch(Branching, 9)
    assert {"usual", "rare"} < set(result.q_config["layers"])
    assert sqnr(answers(build(Branching), inputs, rare=True), answers(result, inputs, rare=True)) > 18


def test_dict_batches_of_different_lengths_with_labels():
    batches = [{"tokens": batch(Translator, seed)[:, seed:], "labels": None} for seed in range(5)]
    assert "static" in modes(fitted(build(Translator), batches))


def test_the_dummy_loader_and_a_metric():
    rows = DataLoader("pytorch", Datasets("pytorch")["dummy"]((20, 32), low=-1.0, high=1.0), batch_size=4)
    assert modes(fitted(build(Mlp), rows, evaluator={"eval_dataloader": rows, "eval_metric": {"topk": 1}})) == {
        "static"
    }


@pytest.mark.parametrize("settings", [{}, {"example_inputs": batch(Translator)}])
def test_dynamic_needs_no_data(settings):
    result, inputs = fitted(build(Translator), approach="dynamic", **settings), batch(Translator, 9)
    assert kernel_calls(result, inputs) == 8 * kernels.is_available()
    assert sqnr(answers(build(Translator), inputs), answers(result, inputs)) > 28


def test_weight_only_is_four_bits_in_groups_for_linear_layers():
    result = fitted(build(Residual), approach="weight_only", op_type_dict={".*": {"weight": {"scheme": "sym"}}})
    state, inputs = result.state_dict(), batch(Residual)
    assert state["head.weight_integers"].nbytes == 10 * 144 / 2 and state["head.weight_scale"].numel() == 10 * 5
    assert "stem.0.weight" in state and 15 < sqnr(answers(build(Residual), inputs), answers(result, inputs)) < 35


@pytest.mark.parametrize(("pattern", "is_held"), [(".*", True), ("Linear", True), ("0", False)])
def test_the_floor_on_sqnr_holds_unless_a_layer_has_few_bits(pattern, is_held):
    setting = "op_name_dict" if pattern == "0" else "op_type_dict"
    result = fitted(
        build(Mlp), loader(Mlp)[:1], approach="weight_only", **{setting: {pattern: {"weight": {"bits": 8}}}}
    )
    assert (result.report.budget.limit == 20) == is_held


def test_gptq_beats_rounding_to_nearest():
    mixing = torch.randn(4, 32, generator=torch.Generator().manual_seed(0))
    rows = [(x[:, :4] @ mixing, label) for x, label in loader(Mlp)]
    gptq = fitted(build(Mlp), rows[1:], approach="weight_only", op_type_dict={".*": {"weight": {"algorithm": "GPTQ"}}})
    nearest, inputs = fitted(build(Mlp), approach="weight_only"), rows[0][0]
    found = [sqnr(answers(build(Mlp), inputs), answers(result, inputs)) for result in (gptq, nearest)]
    assert found[0] > found[1] + 3


def test_the_first_pass_ends_the_search_and_no_pass_gives_none():
    scores = [1.0, 0.5, 1.0]
    assert fitted(build(Mlp), loader(Mlp), evaluator={"eval_func": lambda model: scores.pop(0)}) is not None
    scores = [1.0, 0.5]
    assert fitted(build(Mlp), approach="dynamic", evaluator={"eval_func": lambda model: scores.pop(0)}) is None


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (Mlp(), (), "calib_dataloader"),
        (Mlp(), ([],), "found none"),
        (Mlp(), (loader(Residual),), "does not run on the first batch"),
        (Mlp(), ([{"rows": batch(Mlp)}],), "does not fit forward"),
        (Mlp(), (None, lambda model: None), "never called the model"),
        (nn.ReLU(), (loader(Mlp),), "nothing to quantize"),
    ],
)
def test_bad_input_is_named(model, arguments, message):
    with pytest.raises(InputError, match=message):
        fitted(model, *arguments)


def test_a_function_is_sampled_to_its_last_call():
    def calibrate(model):
        for seed in range(12):
            model(batch(Mlp, seed) * (1 if seed > 7 else 0.01))

    result, inputs = fitted(build(Mlp), None, calibrate, evaluator={"eval_func": lambda model: 1}), batch(Mlp, 99)
    assert sqnr(answers(build(Mlp), inputs), answers(result, inputs)) > 25

from importlib import import_module

import pytest
from mindspore import QuantDtype

from featherweight.engine.backends.mindspore.simulating.simulation import cells_of
from tests.frameworks.mindspore.networks import QuantizeWrapperCell, SimQAT, Tiny

PAIRS = {"quant_delay": 7, "symmetric": True, "narrow_range": True}


def quantizers(algorithm):
    wrapper = cells_of(algorithm.apply(Tiny()), QuantizeWrapperCell)[0]
    return wrapper._input_quantizer, wrapper._handler.fake_quant_weight


def test_defaults_are_the_listed_ones():
    network = SimQAT().apply(Tiny())
    assert "Conv2dQuant" in str(network) and "Conv2dBn" not in str(network)
    assert network.FreezingBatchNorm.freeze_bn == 10_000_000
    for quantizer in quantizers(SimQAT()):
        assert not any([quantizer.quant_delay, quantizer.per_channel, quantizer.symmetric, quantizer.narrow_range])


@pytest.mark.parametrize(("key", "value"), PAIRS.items())
def test_a_key_takes_one_value_or_a_pair_and_has_two_setters(key, value):
    off = type(value)()
    for given, expected in [(value, [value] * 2), ([value], [value] * 2), ((off, value), [off, value])]:
        assert [getattr(x, key) for x in quantizers(SimQAT({key: given}))] == expected
    for part, expected in [("act", [value, off]), ("weight", [off, value])]:
        getattr(algorithm := SimQAT(), f"set_{part}_{key}")(value)
        assert [getattr(x, key) for x in quantizers(algorithm)] == expected


def test_the_other_setters():
    algorithm = SimQAT({"quant_dtype": QuantDtype.INT8, "per_channel": (False, False)})
    algorithm.set_act_quant_dtype(act_quant_dtype=QuantDtype.INT8)
    algorithm.set_weight_quant_dtype(QuantDtype.INT8)
    algorithm.set_act_per_channel(False)
    algorithm.set_weight_per_channel(True)
    algorithm.set_enable_fusion(True)
    algorithm.set_bn_fold(True)
    algorithm.set_freeze_bn(3)
    assert [x.per_channel for x in quantizers(algorithm)] == [False, True]
    assert algorithm.apply(Tiny()).Conv2dBnFoldQuantOneConv.freeze_bn == 3
    algorithm.set_one_conv_fold(False)
    assert algorithm.apply(Tiny()).Conv2dBnFoldQuant.freeze_bn == 3


FLAGS = ["bn_fold", "one_conv_fold", "enable_fusion"]
BAD = [
    *((key, 1, TypeError) for key in [*FLAGS, "per_channel", "symmetric", "narrow_range"]),
    *((key, value, TypeError) for key in ["freeze_bn", "quant_delay"] for value in (1.0, True, "1")),
    *((key, -1, ValueError) for key in ["freeze_bn", "quant_delay"]),
    *(("quant_dtype", value, TypeError) for value in ("INT8", QuantDtype.INT4, QuantDtype.UINT8)),
]


@pytest.mark.parametrize(("key", "value", "error"), BAD)
def test_bad_values_are_refused_in_the_dict_and_by_the_setters(key, value, error):
    is_single = key in (*FLAGS, "freeze_bn")
    good = {"quant_delay": 0, "quant_dtype": QuantDtype.INT8}.get(key, False)
    for given in [value] if is_single else [value, (good, value), [value, good]]:
        with pytest.raises(error, match=key):
            SimQAT({key: given})
    for name in [key] if is_single else [f"act_{key}", f"weight_{key}"]:
        with pytest.raises(error, match=name):
            getattr(SimQAT(), f"set_{name}")(value)


@pytest.mark.parametrize("key", [*PAIRS, "per_channel", "quant_dtype"])
@pytest.mark.parametrize("length", [0, 3])
def test_a_pair_has_at_most_two_values(key, length):
    with pytest.raises(ValueError, match="one value or a pair"):
        SimQAT({key: [False] * length})


def test_activations_cannot_be_per_channel():
    for call in (lambda: SimQAT({"per_channel": True}), lambda: SimQAT().set_act_per_channel(True)):
        with pytest.raises(ValueError, match="set_weight_per_channel"):
            call()


def test_an_unknown_key_gets_a_guess():
    with pytest.raises(ValueError, match="Did you mean 'bn_fold'"):
        SimQAT({"bnfold": True})
    with pytest.raises(TypeError, match="a dict"):
        SimQAT("config.yaml")


def test_folding_without_fusion_warns(caplog):
    SimQAT({"bn_fold": True}).apply(Tiny())
    assert "bn_fold has no effect" in caplog.text


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("", "PrunerKfCompressAlgo"),
        (".pruner", "UniPruner"),
        (".ptq", "PTQ"),
        (".quantization", "SlbQuantAwareTraining"),
        (".quantization.learned_step_size_quantization", "LearnedStepSizeQuantizationAwareTraining"),
    ],
)
def test_other_algorithms_say_what_to_use(module, name):
    with pytest.raises(ImportError, match=f"featherweight does not have {name}. "):
        exec(f"from featherweight.mindspore{module} import {name}")
    assert not hasattr(import_module(f"featherweight.mindspore{module}"), "Nonsense")

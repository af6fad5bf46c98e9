from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from featherweight.engine.core.grouped import spread_grid
from featherweight.engine.core.rounding import weight_grid
from featherweight.engine.methods.language.awq import awq_divisors
from featherweight.engine.methods.language.clipping import clipped_scales
from featherweight.engine.methods.language.gram import Gram, shares
from featherweight.engine.methods.language.harm import Exposure
from featherweight.engine.methods.language.matrix import round_matrix
from featherweight.engine.pipeline.language.options import TYPES


def scheme_of(name, size=32):
    return replace(TYPES[name], granularity="group", group_size=size)


def problem(seed=0, width=88, tokens=600):
    """Inputs that are correlated and of unequal loudness, as a transformer's are."""
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(tokens, 24)) @ rng.normal(size=(24, width)) + rng.normal(size=(tokens, width))
    inputs = (inputs * np.exp(rng.normal(size=width))).astype(np.float32)
    return rng.normal(size=(40, width)).astype(np.float32), inputs, Gram.of("layer", inputs, shares(np.ones(tokens)))


def error(weights, inputs, grouped):
    return np.square(inputs @ (weights - grouped.dequantize()).T).mean()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from(list(TYPES)), st.sampled_from([16, 32, 128]), st.integers(1, 150), st.integers(-6, 3))
def test_searched_clipping_reports_its_error_and_never_loses_to_the_full_range(name, size, width, power):
    scheme, rng = scheme_of(name, size), np.random.default_rng(width)
    weights = (rng.standard_t(4, (20, width)) * 4.0**power).astype(np.float32)
    scale, zero_point, reported = clipped_scales(weights, scheme, np.ones(width))
    found = np.square(spread_grid(scheme, scale, zero_point, width).simulate(weights) - weights).sum()
    full = weight_grid(weights, scheme)
    stored = replace(full, scale=full.scale.clip(2**-24).astype(np.float16).astype(np.float32))
    assert np.array_equal(scale, scale.astype(np.float16))
    assert reported.sum() == pytest.approx(found, rel=0.02, abs=1e-9 * float(np.square(weights).sum()))
    assert found <= 1.001 * np.square(stored.simulate(weights) - weights).sum()


@pytest.mark.parametrize("name", TYPES)
def test_gptq_beats_the_nearest_level_by_about_what_is_predicted(name):
    weights, inputs, gram = problem()
    nearest, gptq = (error(weights, inputs, round_matrix(weights, scheme_of(name), gram, feedback=x)) for x in (0, 1))
    assert gptq < 0.3 * nearest
    assert Exposure(weights, gram.residual_power).harm(scheme_of(name)) == pytest.approx(gptq, rel=0.5)


def test_activation_order_beats_the_channels_own():
    weights, inputs, gram = problem()
    unordered = Gram(gram.matrix)
    unordered.order = np.arange(88)
    ordered, plain = (
        error(weights, inputs, round_matrix(weights, scheme_of("uint4"), x, feedback=True)) for x in (gram, unordered)
    )
    assert ordered < 0.7 * plain


def test_awq_lowers_the_error_of_plain_rounding():
    (weights, inputs, gram), scheme = problem(), scheme_of("uint4")
    divisors = awq_divisors([(Exposure(weights, gram.power), scheme)])
    before = error(weights, inputs, round_matrix(weights, scheme, None, feedback=False))
    after = error(weights * divisors, inputs / divisors, round_matrix(weights * divisors, scheme, None, feedback=False))
    assert after < 0.6 * before


@pytest.mark.parametrize("fault", ["silent", "copied", "few", "zero"])
def test_a_singular_gram_matrix_is_noticed_and_rounded_through(fault):
    weights, inputs, healthy = problem()
    inputs = inputs[:20] if fault == "few" else inputs * (fault != "zero")
    inputs[:, 3] = {"silent": 0, "copied": inputs[:, 4]}.get(fault, inputs[:, 3])
    gram = Gram.of("layer", inputs, shares(np.ones(len(inputs))))
    rounded = round_matrix(weights, scheme_of("uint4"), gram, feedback=True)
    assert gram.is_singular and not healthy.is_singular
    assert error(weights, inputs, rounded) <= error(
        weights, inputs, round_matrix(weights, rounded.scheme, None, feedback=False)
    )
    assert np.square(rounded.dequantize() - weights).mean() < 0.3

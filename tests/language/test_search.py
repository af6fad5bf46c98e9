import itertools
import math

import numpy as np
import pytest
import torch

from featherweight.engine.core.scheme import Scheme
from featherweight.engine.data.metrics.language import Divergence, Perplexity
from featherweight.engine.tuning.language.climb import climb
from featherweight.engine.tuning.language.ladder import Rung, build_ladder
from tests.language import models

SCHEMES = [Scheme(bits) for bits in (4, 5, 8)]
LADDER = [Rung({}, 100 + step, 0.2 * 0.95**step) for step in range(100)]


def test_the_ladder_is_as_good_as_trying_every_mix():
    rng = np.random.default_rng(0)
    sizes = {str(name): size for name, size in enumerate(rng.integers(10, 100, 9))}
    harms = {
        name: {x: weight * 4.0**-x.bits for x in SCHEMES}
        for name, weight in zip(sizes, rng.lognormal(size=9), strict=True)
    }

    def cost(name, scheme):
        return sizes[name] * (scheme.bits if scheme else 32)

    ladder = build_ladder({name: [*SCHEMES, None] for name in sizes}, harms, cost)
    mixes = [list(zip(sizes, mix, strict=True)) for mix in itertools.product(SCHEMES, repeat=9)]
    costs, totals = np.array([[(cost(*x), harms[x[0]][x[1]]) for x in mix] for mix in mixes]).sum(1).T
    integers = [rung for rung in ladder if all(rung.schemes.values())]
    assert ladder[: len(integers)] == integers and not any(ladder[-1].schemes.values())
    assert (integers[0].cost, integers[-1].cost) == (costs.min(), costs.max())
    for limit in np.linspace(costs.min(), costs.max(), 20):
        assert min(x.harm for x in integers if x.cost <= 1.01 * limit) <= 1.05 * totals[costs <= limit].min()


def climbed(loss, allowed, **options):
    tried = []
    climb(LADDER, allowed, lambda rung: tried.append(rung) or loss(rung.harm) / allowed, **options)
    return tried, [rung for rung in tried if loss(rung.harm) <= allowed]


@pytest.mark.parametrize("scale", [0.3, 0.7, 1, 1.5, 4])
def test_a_wrong_scale_of_the_predictions_costs_one_trial(scale):
    tried, passed = climbed(lambda harm: scale * harm, 0.03)
    assert len(tried) <= 2
    assert 0.85 * 0.03 < scale * passed[-1].harm <= 0.03


def test_a_budget_that_nothing_meets_is_found_out_at_the_top():
    tried, passed = climbed(lambda harm: 0.0301, 0.03)
    assert not passed and tried[-1] is LADDER[-1] and len(tried) <= 6
    assert climbed(lambda harm: math.nan, 0.03)[0][-1] is LADDER[-1]


def test_the_first_pass_can_end_it():
    assert len(climbed(lambda harm: 0.1 * harm, 0.03, first_pass=True)[0]) == 1


def test_the_metrics_are_torchs():
    rng = np.random.default_rng(0)
    original, ids = 3 * rng.normal(size=(3, 21, 50)).astype(np.float32), rng.integers(1, 50, size=(3, 21))
    found = original + rng.normal(size=original.shape).astype(np.float32)
    loss = torch.nn.functional.cross_entropy(torch.tensor(found[:, :-1, 1:]).mT, torch.tensor(ids[:, 1:] - 1))
    divergence = models.divergence(original[:, :-1, 1:], found[:, :-1, 1:])
    original[..., 0] = found[..., 0] = -np.inf  # a token that the model forbids
    totals = Perplexity().statistics({"logits": found}, {"logits": original}, ids, 3).sum(0)
    assert Perplexity().score(totals) == pytest.approx(loss.exp().item(), rel=1e-5)
    assert Divergence().score(totals) == pytest.approx(divergence, rel=1e-4)

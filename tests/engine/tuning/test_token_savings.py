import pytest

from featherweight.engine.core.graph import Graph, Layer, Merge
from featherweight.engine.tuning.token_savings import token_savings, token_trials


@pytest.mark.parametrize(("follows", "toll"), [(0.9, 0.01), (0.4, 0.03)])
def test_two_times_give_the_saving_and_the_cost_of_a_merge(follows, toll):
    names = list("abcde")
    layers = {name: Layer(name, "linear", "MatMul", "", (1, 8, 8), None, None, ()) for name in names}
    merges = [Merge(f"{name}/tokens", name, (), tuple(names[index + 1 :])) for index, name in enumerate(names[:-1])]

    def time(percents):
        total, share = 0, 1
        for name in names:
            total += (1 - follows + follows * share) / len(names)
            if percent := percents.get(f"{name}/tokens"):
                total, share = total + toll * share, percent / 100
        return total

    savings, merging = token_savings(merges, Graph((), layers, ()), [time(x) for x in token_trials(merges)])
    assert merging.toll == pytest.approx(toll)
    assert savings["c/tokens"][20] - toll == pytest.approx(1 - time({"c/tokens": 20}))
    assert merging.scales[50] == pytest.approx(1 - follows / 2)

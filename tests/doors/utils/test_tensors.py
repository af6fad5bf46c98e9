import numpy as np
import pytest
import torch

from featherweight.utils.utility import (
    Dequantize,
    DequantizeWeight,
    combine_histogram,
    compute_sparsity,
    dequantize_weight,
    get_tensor_histogram,
)

VALUES = [[0.0, 1.5, -0.0], [0.0, -2.0, 0.0]]


class HasNumpy:
    def numpy(self):
        return np.array(VALUES)


@pytest.mark.parametrize(
    "tensor",
    [
        VALUES,
        np.array(VALUES),
        HasNumpy(),
        torch.nn.Parameter(torch.tensor(VALUES)),
        torch.tensor(VALUES).bfloat16(),
        torch.tensor(VALUES).to_sparse(),
    ],
)
def test_sparsity(tensor):
    assert compute_sparsity(tensor) == (6, 4, 2)


def test_sparsity_is_of_numbers():
    with pytest.raises(AssertionError, match="tensor of numbers"):
        compute_sparsity(torch.nn.Linear(2, 2))


def test_a_histogram_is_symmetric_and_has_the_bins_asked_for():
    counts, edges, *rest = get_tensor_histogram(np.array([-128, -1, 0, 64, 65], np.int8), bins=4)
    assert (counts.tolist(), edges.tolist(), rest) == ([1, 1, 1, 2], [-128, -64, 0, 64, 128], [-128, 65, 128])
    counts, _, *rest = get_tensor_histogram(torch.tensor([1.0, np.nan, -np.inf, 2.0]))
    assert (len(counts), counts.sum(), rest) == (2048, 2, [1, 2, 2])
    with pytest.raises(AssertionError, match="finite"):
        get_tensor_histogram([])


def test_a_histogram_grows_by_bins_of_its_width():
    old = get_tensor_histogram([-2.0, 0.5], bins=4)
    counts, edges, *rest = combine_histogram(old, [3.5])
    assert (counts.tolist(), edges.tolist(), rest) == ([0, 0, 1, 0, 1, 0, 0, 1], list(range(-4, 5)), [-2, 3.5, 4])
    assert combine_histogram(old, [1.5])[0].tolist() == [1, 0, 1, 1]
    assert combine_histogram(old, [])[0].tolist() == old[0].tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("first_scale", [1, 0, 1e-30])
def test_combining_equals_counting_all_at_once(seed, first_scale):
    rng = np.random.default_rng(seed)
    parts = [rng.normal(size=50) * scale for scale in (first_scale, *rng.uniform(0.2, 8, 4))]
    parts[0] = np.abs(parts[0]) if first_scale < 1 else parts[0]
    histogram = get_tensor_histogram(parts[0], bins=int(rng.integers(1, 30)) * 2 + 1)
    for part in parts[1:]:
        histogram = combine_histogram(histogram, part)
    counts, edges, low, high, reach = histogram
    values = np.concatenate(parts)
    assert (low, high, edges[0], edges[-1]) == (values.min(), values.max(), -reach, reach)
    assert counts.sum() == values.size and counts.dtype.kind == "i"
    # The value that set an earlier limit lies on an edge, and may count on either side of it.
    assert np.abs(np.cumsum(counts - np.histogram(values, edges)[0])).max() <= 1


def test_zeros_combine_with_zeros():
    counts, _, *rest = combine_histogram(get_tensor_histogram(np.zeros(3), 4), np.zeros(2))
    assert (counts.tolist(), rest) == ([0, 0, 5, 0], [0, 0, 0])


@pytest.mark.parametrize("function", [DequantizeWeight, dequantize_weight])
def test_weights_are_scaled_by_tensor_or_by_channel(function):
    weights = np.full((1, 1, 3, 2), 127, np.float32)
    assert (function(weights, [-1], [2]) == 3).all() and (weights == 127).all()
    assert function(weights, [-1, 0], [1, 0.5]) is weights
    assert weights[0, 0].tolist() == [[2, 0.5]] * 3
    assert function(np.full((1, 2), 127, np.int8), [-1, 0], [1, 0.5]).tolist() == [[2, 0.5]]
    with pytest.raises(AssertionError, match="3 minima"):
        function(weights, [0, 0, 0], [1, 1, 1])


def test_a_relu_has_twice_the_steps():
    relu = Dequantize(np.array([[255, 51]], np.uint8), ("conv/Relu6", 0, 5))
    assert (relu.tolist(), relu.dtype) == ([[5, 1]], np.float32)
    assert Dequantize(np.array([127, -127], np.int8), ("conv", -1, 2)).tolist() == [3, -3]
    with pytest.raises(AssertionError, match="scale_info"):
        Dequantize([1], (0, 5))

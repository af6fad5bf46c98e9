"""Every check runs on an emulated device, and on CUDA where there is one."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from featherweight.engine.backends.torch.arrays import namespace_on
from featherweight.engine.core.rounding import round_with_feedback, weight_grid
from featherweight.engine.core.scheme import WEIGHTS
from featherweight.engine.methods.language.gram import Gram, shares, weighted_products
from featherweight.engine.methods.language.matrix import round_matrix
from featherweight.engine.pipeline.language.options import TYPES
from tests.cuda.checks import CHECKS

CHILD = """
from tests.cuda.emulated import DEVICE
from tests.cuda.checks import CHECKS
for check in CHECKS:
    check(DEVICE)
    print(check.__name__)
"""


def test_every_check_holds_on_an_emulated_device(tmp_path):
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    command = [
        sys.executable,
        "-c",
        f"from featherweight import set_workspace; set_workspace({str(tmp_path)!r}){CHILD}",
    ]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert run.stdout.split() == [check.__name__ for check in CHECKS], run.stderr[-6000:]


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("check", CHECKS)
def test_every_check_holds_on_cuda(check):
    check(torch.device("cuda", 0))


def problem():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(600, 24)) @ rng.normal(size=(24, 150)) + rng.normal(size=(600, 150))
    weights = rng.normal(size=(40, 150)) * (rng.random((40, 150)) > 0.1)
    return weights.astype(np.float32), inputs.astype(np.float32), shares(rng.random(600))


@pytest.mark.parametrize("name", TYPES)
def test_gptq_on_tensors_rounds_as_it_does_on_arrays(name):
    (weights, inputs, tokens), scheme = problem(), replace(TYPES[name], granularity="group", group_size=32)
    arrays, tensors = (
        round_matrix(kind(weights), scheme, Gram.of("layer", kind(inputs), tokens), feedback=True)
        for kind in (np.asarray, torch.from_numpy)
    )
    assert torch.is_tensor(tensors.integers) and tensors.arrays["integers"].dtype == arrays.integers.dtype
    assert (tensors.arrays["scale"] == arrays.scale).mean() > 0.98
    assert (tensors.arrays["integers"] == arrays.integers).mean() > 0.95
    assert not tensors.dequantize()[weights == 0].any()


def test_the_limit_on_pairs_and_the_refit_hold_on_tensors():
    weights, inputs, tokens = problem()
    grid, gram = weight_grid(weights[None], WEIGHTS, limit_pairs=True), (inputs.T @ inputs)[None]
    arrays, tensors = (round_with_feedback(weights[None], grid, x, True) for x in (gram, torch.from_numpy(gram)))
    assert (tensors.numpy() == arrays).mean() > 0.95
    assert (tensors[..., 0::2].int() + tensors[..., 1::2]).abs().max() <= 128
    corrections = [
        Gram.of("layer", x, tokens).correction(weighted_products(x, 1.5 * x, x, tokens), 0.01)
        for x in (inputs, torch.from_numpy(inputs))
    ]
    np.testing.assert_allclose(corrections[1].numpy(), corrections[0], atol=1e-3)


def test_the_cpu_keeps_to_numpy():
    assert isinstance(namespace_on(torch.device("cpu")).ones(1, np.float32), np.ndarray)

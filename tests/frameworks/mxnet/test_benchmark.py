import psutil
import pytest

from featherweight import Model, benchmark, set_random_seed
from featherweight.config import BenchmarkConfig
from tests.frameworks.mxnet import networks
from tests.frameworks.mxnet.networks import mx

ROWS = networks.images(0, 14)
CONF = BenchmarkConfig(warmup=1, cores_per_instance=1)


def test_a_symbol_is_timed_on_an_iterator_without_its_padding(caplog):
    loader = mx.io.NDArrayIter(ROWS, ROWS[:, 0, 0, 0], batch_size=4)
    list(loader)
    (instance,) = benchmark.fit(Model(networks.triple(networks.perceptron)), CONF, loader).instances
    assert (instance.batch_size, len(instance.batch_ms)) == (4, 3)
    assert instance.latency_ms == pytest.approx(sum(instance.batch_ms) / 10)
    assert "cannot be copied" not in caplog.text


def test_a_hybridized_block_is_copied_to_its_instance(caplog):
    block = networks.filled(networks.Residual())
    block.hybridize()
    (expected,) = networks.answers(block, ROWS)
    (instance,) = benchmark.fit(
        block, CONF, b_func=lambda x: (psutil.Process().pid, x(mx.nd.array(ROWS)).asnumpy())
    ).instances
    assert instance.returned[0] != psutil.Process().pid
    assert instance.returned[1] == pytest.approx(expected, abs=1e-4)
    loader = mx.gluon.data.DataLoader(mx.gluon.data.ArrayDataset(ROWS, ROWS[:, 0, 0, 0]), 7)
    assert benchmark.fit(block, CONF, loader).instances[0].batch_size == 7
    assert "cannot be copied" not in caplog.text


def test_a_seed_reaches_mxnet():
    draws = []
    for seed in (2**40, 2**40, 1):
        set_random_seed(seed)
        draws.append(mx.nd.random.uniform().asscalar())
    assert draws[0] == draws[1] != draws[2]

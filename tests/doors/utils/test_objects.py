import copy
import os
import sys

import numpy as np
import pytest
import torch

from featherweight.utils import utility
from featherweight.utils.utility import GLOBAL_STATE, MODE, LazyImport, equal_dicts, get_size, singleton
from tests.doors import builders


@pytest.mark.parametrize(
    ("first", "second", "order"),
    [
        ("2.9", "2.10", -1),
        ("2.0rc1", "2.0", -1),
        ("2.0", "2.0.0", 0),
        ("1.13.1+cpu", "1.13.1", 1),
        ("3", "2.6.post1", 1),
    ],
)
def test_versions_follow_pep_440(first, second, order):
    wanted = {"lt": order < 0, "gt": order > 0, "eq": order == 0, "gte": order >= 0, "lte": order <= 0}
    assert {name: getattr(utility, f"version1_{name}_version2")(first, second) for name in wanted} == wanted


@pytest.mark.parametrize("version", ["latest", 2.10, None])
def test_a_bad_version_is_quoted(version):
    with pytest.raises(AssertionError, match=repr(version)):
        utility.version1_lt_version2(version, "2.9")


@pytest.fixture
def package(tmp_path, monkeypatch):
    (tmp_path / "lazily").mkdir()
    for name, source in {"__init__": "size = 3", "part": "size = 4", "broken": "import absent_dependency"}.items():
        (tmp_path / "lazily" / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in ("lazily", "lazily.part"):
        sys.modules.pop(name, None)


def test_a_lazy_import_waits_for_its_first_use(package):
    lazy = copy.deepcopy(LazyImport("lazily"))
    assert "lazily" in repr(lazy) and "lazily" not in sys.modules
    assert (lazy.size, lazy.part.size) == (3, 4)
    assert lazy.part is sys.modules["lazily.part"]
    assert not hasattr(lazy, "absent")
    with pytest.raises(ModuleNotFoundError, match="absent_dependency"):
        _ = lazy.broken


def test_a_lazy_import_calls_a_function():
    assert LazyImport("os.path.join")("a", "b") == f"a{os.sep}b"
    assert LazyImport("copy.copy")([1]) == [1]
    with pytest.raises(AssertionError, match=r"module\.function"):
        LazyImport("os")()


def test_a_singleton_is_its_first_instance():
    @singleton
    class Cache:
        """Documented."""

        def __init__(self, size=0):
            self.size = size

    assert Cache(3) is Cache(size=4)
    assert (Cache().size, Cache.__name__, Cache.__doc__) == (3, "Cache", "Documented.")
    assert singleton(list)() == []


def test_size_counts_each_object_once():
    text = "x" * 1000
    inner = [text, text]
    outer = {"key": inner}
    inner.append(outer)
    assert get_size(outer) == sum(map(sys.getsizeof, (outer, "key", inner, text)))
    seen = set()
    assert (get_size(text, seen), get_size(text, seen)) == (sys.getsizeof(text), 0)


def test_size_has_no_limit_of_depth():
    nested = []
    for _ in range(5000):
        nested = [nested]
    assert get_size(nested) == 5000 * sys.getsizeof([0]) + sys.getsizeof([])


def test_size_sees_the_values_of_arrays_and_models():
    array, proto = np.zeros(250_000, np.float32), builders.mlp()
    for value in (array, array.reshape(500, 500), (torch.zeros(250_000),), torch.nn.Linear(500, 500, bias=False)):
        assert 1_000_000 < get_size(value) < 1_020_000
    assert proto.ByteSize() < get_size(proto) < proto.ByteSize() + 1000


def test_dicts_are_compared_on_some_keys():
    first, second = {"a": 1, "ab": {"c": 2}}, {"a": 1, "ab": {"c": 3}}
    assert equal_dicts(first, dict(first)) and not equal_dicts(first, second)
    assert equal_dicts(first, second, compare_keys=["a"]) and not equal_dicts(first, second, compare_keys=["ab"])
    assert equal_dicts(first, second, ignore_keys=["ab"]) and not equal_dicts(first, second, ignore_keys=["c"])
    assert not equal_dicts(first, {"a": 2}, ignore_keys="ab")
    assert not equal_dicts(first, {}, compare_keys=["a"])
    with pytest.raises(AssertionError, match="not both"):
        equal_dicts(first, second, ["a"], ["ab"])


def test_modes():
    assert {mode.name: mode.value for mode in MODE} == {"QUANTIZATION": 1, "BENCHMARK": 2, "PRUNING": 3}
    assert GLOBAL_STATE.STATE is MODE.QUANTIZATION

import subprocess
import sys
import threading
from collections import namedtuple
from itertools import islice

import numpy as np
import pytest
import torch

from featherweight import InputError, PostTrainingQuantConfig, quantization, set_random_seed
from featherweight.config import options
from featherweight.config.frameworks import FRAMEWORKS
from featherweight.data import DATALOADERS, DataLoader, Datasets
from tests.doors import builders

both = pytest.mark.parametrize("framework", ["pytorch", "onnxruntime"])
dummy, dummy_v2 = Datasets("pytorch")["dummy"], Datasets("onnxruntime")["dummy_v2"]
FIVE = [0, 1, 2, 3, 4]
Pair = namedtuple("Pair", "left right")


class Stream:
    def __iter__(self):
        return iter(FIVE)


class TorchStream(Stream, torch.utils.data.IterableDataset):
    def __len__(self):
        return len(FIVE)


def read(loader):
    return [batch.tolist() for batch in loader]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_every_framework_gets_its_kind_of_array(framework):
    loader = DataLoader(framework, Datasets(framework)["dummy"]((5, 3)), 2)
    inputs, labels = next(iter(loader))
    kind = torch.Tensor if framework.startswith("pytorch") else np.ndarray
    assert isinstance(inputs, kind) and isinstance(labels, kind) and type(loader) is DATALOADERS[framework]
    assert isinstance(loader, torch.utils.data.DataLoader) == (kind is torch.Tensor)
    assert (inputs.shape, labels.tolist(), loader.batch_size, len(loader)) == ((2, 3), [0, 0], 2, 3)


@both
@pytest.mark.parametrize("dataset", [FIVE, Stream(), TorchStream()])
@pytest.mark.parametrize(("last_batch", "rest"), [("rollover", [[4]]), ("discard", [])])
def test_batches_come_again_on_each_pass(framework, dataset, last_batch, rest):
    loader = DataLoader(framework, dataset, 2, last_batch=last_batch)
    assert read(loader) == read(loader) == [[0, 1], [2, 3], *rest]
    if hasattr(dataset, "__len__"):
        assert len(loader) == 2 + len(rest)


@both
def test_samplers_and_collate_fn_are_obeyed(framework):
    assert read(DataLoader(framework, FIVE, 2, sampler=[4, 0, 4])) == [[4, 0], [4]]
    assert read(DataLoader(framework, {"a": 1, "b": 2}, sampler=["b", "a"])) == [[2], [1]]
    assert list(DataLoader(framework, FIVE, 2, sum)) == [1, 5, 4]
    loader = DataLoader(framework, FIVE, batch_sampler=torch.utils.data.BatchSampler([3, 1, 2], 2, False))
    assert (read(loader), loader.batch_size, len(loader)) == ([[3, 1], [2]], 2, 2)
    assert DataLoader(framework, FIVE, batch_sampler=[[0, 1], [2]]).batch_size == 1


@both
def test_each_pass_is_shuffled_anew(framework):
    loader = DataLoader(framework, range(50), 50, shuffle=True)
    (first,), (second,) = read(loader), read(loader)
    assert first != second and sorted(first) == sorted(second) == list(range(50))


@both
@pytest.mark.parametrize("dataset", [FIVE, Stream()])
def test_workers_keep_the_order_and_repeat_nothing(framework, dataset):
    assert read(DataLoader(framework, dataset, 2, num_workers=2)) == [[0, 1], [2, 3], [4]]


def test_worker_threads_do_the_work_pass_on_errors_and_end():
    before = set(threading.enumerate())
    loader = DataLoader("mxnet", dummy_v2((2,)), collate_fn=lambda _: threading.current_thread(), num_workers=2)
    assert not before & set(islice(loader, 3))
    with pytest.raises(IndexError):
        list(DataLoader("mxnet", FIVE, sampler=[0, 9], num_workers=2))
    assert set(threading.enumerate()) <= before


@both
def test_nested_samples_keep_their_structure(framework):
    samples = [({"x": np.full(3, i), "pair": Pair(torch.ones(2), i / 2)}, (i, f"row {i}")) for i in range(2)]
    ((inputs, (numbers, names)),) = DataLoader(framework, samples, 2)
    assert inputs["x"].tolist() == [[0, 0, 0], [1, 1, 1]] and type(inputs["pair"].left) is type(inputs["x"])
    assert (inputs["pair"].right.tolist(), numbers.tolist(), list(names)) == ([0, 0.5], [0, 1], ["row 0", "row 1"])


def test_numpy_batches_stack_lists_of_numbers_and_leave_ragged_parts():
    samples = [([1, 2, 3], np.zeros((1, 4)), ["cat"]), ([4, 5, 6], np.zeros((2, 4)), ["cat", "dog"])]
    ((ids, boxes, names),) = DataLoader("onnxruntime", samples, 2)
    assert ids.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert ([len(x) for x in boxes], names) == ([1, 2], [["cat"], ["cat", "dog"]])
    for unlike in [{"a": 1}, {"b": 1}], [(1, 2), (1,)]:
        with pytest.raises(InputError, match="collate_fn"):
            list(DataLoader("onnxruntime", unlike, 2))


@both
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"last_batch": "keep"}, "last_batch"),
        ({"collate_fn": "rollover"}, "collate_fn"),
        ({"shuffle": True, "sampler": [0]}, "only one"),
        ({"batch_sampler": [[0]], "batch_size": 2}, "Leave out batch_size"),
        ({"dataset": Stream(), "shuffle": True}, "only be iterated"),
        ({"dataset": iter(FIVE)}, "only once"),
        ({"dataset": "images/"}, "dataset"),
        ({"distributed": True}, "init_process_group"),
    ],
)
def test_bad_arguments_are_explained(framework, arguments, message):
    with pytest.raises(AssertionError, match=message):
        DataLoader(framework, **{"dataset": FIVE} | arguments)


RANK = """
import sys, torch
from featherweight.data import DataLoader
rank = int(sys.argv[1])
torch.distributed.init_process_group("gloo", store=torch.distributed.FileStore(sys.argv[2], 2), rank=rank, world_size=2)
class Stream:
    def __iter__(self):
        return iter(range(5))
for framework in "pytorch", "onnxruntime":
    def load(dataset, **arguments):
        return DataLoader(framework, dataset, collate_fn=list, distributed=True, **arguments)
    own = [[0, 2, 4], [1, 3, 4]][rank]
    assert list(load(range(5), batch_size=3)) == list(load(Stream(), batch_size=3)) == [own]
    assert len(load(range(5))) == 3
    assert list(load(range(5), batch_sampler=[[0, 1], [2, 3]])) == [[[0, 1], [2, 3]][rank]]
    split = torch.utils.data.DistributedSampler(range(4), shuffle=False)
    assert list(load(range(4), batch_size=4, sampler=split)) == [own[:2]]
    shuffled = load(range(20), batch_size=10, shuffle=True)
    print(*next(iter(shuffled)))
    print(*next(iter(shuffled)))
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""


def test_two_processes_split_the_samples(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    commands = [[sys.executable, "-c", RANK, rank, tmp_path / "store"] for rank in "01"]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    try:
        first, second = (rank.communicate(timeout=120)[0].splitlines()[-4:] for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0] and first[0] != first[1]
    for parts in zip(first, second, strict=True):
        assert sorted(map(int, " ".join(parts).split())) == list(range(20))


def test_numpy_loaders_need_no_torch_and_experimental_has_the_same_objects():
    script = """
import sys
from featherweight import data, metric
from featherweight.experimental import data as other_data, metric as other_metric
assert len(list(data.DataLoader("onnxrt_qdq", data.Datasets("onnxrt_qdq")["dummy"]((4, 2)), shuffle=True))) == 4
assert "pytorch" in data.DATALOADERS and "torch" not in sys.modules
assert all(getattr(other_metric, name) is getattr(metric, name) for name in metric.__all__)
assert all(getattr(other_data, name) is getattr(data, name) for name in data.__all__ if name != "dataloaders")
assert other_data.dataloaders.pytorch_dataloader.PyTorchDataLoader is data.DATALOADERS["pytorch_fx"]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_dummy_data_is_seeded_without_the_global_state():
    before = np.random.get_state()  # noqa: NPY002
    expected = np.random.RandomState(9527).uniform(-128, 127, (4, 3)).astype(np.float32)
    np.testing.assert_array_equal(list(dummy((4, 3), label=False)), expected)
    endless = dummy_v2((3,))
    for _ in range(2):
        np.testing.assert_array_equal(list(islice(endless, 4)), expected)
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


def test_dummy_data_has_a_range_and_a_type_for_each_shape():
    (floats, bytes_), label = dummy([(2, 99), (2, 9, 9)], low=[3, -128], high=[4, 9], dtype=["float16", "uint8"])[1]
    assert (floats.dtype, bytes_.dtype, bytes_.shape, label) == (np.float16, np.uint8, (9, 9), 0)
    assert 3 <= floats.min() < floats.max() <= 4 and bytes_.max() == 8
    (first, second), label = next(iter(dummy_v2([(2,), (3,)], (1,), dtype=["float32", "bool", "int64"])))
    assert (first.shape, second.dtype, label.shape, label.dtype) == ((2,), bool, (1,), np.int64)


@pytest.mark.parametrize(
    ("name", "value"),
    [("shape", 4), ("shape", ()), ("shape", [(2, 1), (3, 1)]), ("low", [0, 1]), ("low", 200), ("dtype", "int4")],
)
def test_bad_dummy_arguments_are_refused_by_name(name, value):
    with pytest.raises(AssertionError, match=name):
        dummy(**{"shape": (2, 2), name: value})


@both
@pytest.mark.parametrize("label_shape", [None, (1,)])
def test_fit_calibrates_on_endless_data_and_evaluates_on_a_loader(framework, label_shape):
    model, rows = builders.mlp(), dummy((40, builders.WIDTH), -1, 1, label=False)
    labelled = list(zip(rows, builders.run(model, np.stack(list(rows))).argmax(axis=1), strict=True))
    conf = PostTrainingQuantConfig()
    conf.accuracy_criterion.absolute = 0.1
    result = quantization.fit(
        model,
        conf,
        calib_dataloader=DataLoader(framework, dummy_v2((builders.WIDTH,), label_shape, -1, 1), 8),
        eval_dataloader=DataLoader(framework, labelled, 16, shuffle=True),
        eval_metric={"topk": 1},
    )
    assert not builders.in_float(result.model) and builders.sqnr(model, result.model, np.stack(list(rows))) > 20


@both
def test_a_seed_set_later_starts_the_shuffling_over(framework, monkeypatch):
    monkeypatch.setitem(vars(options), "random_seed", 0)  # so that no seed outlives the test
    loader = DataLoader(framework, list(range(50)), batch_size=50, shuffle=True)

    def two_passes(seed):
        set_random_seed(seed)
        return [next(iter(loader)).tolist() for _ in range(2)]

    first = two_passes(1)
    assert first[0] != first[1]
    assert two_passes(1) == first != two_passes(2)


def test_an_assigned_batch_size_counts():
    loader = DataLoader("onnxruntime", FIVE, batch_size=4)
    loader.batch_size = 2
    assert [batch.tolist() for batch in loader] == [[0, 1], [2, 3], [4]]
    assert len(loader) == 3
    loader = DataLoader("onnxruntime", FIVE, batch_sampler=[[0, 1]])
    loader.batch_size = 3
    with pytest.raises(InputError, match="batch_sampler"):
        iter(loader)


@both
def test_a_subclass_whose_batches_would_be_ignored_is_refused(framework):
    with pytest.raises(InputError, match="_generate_dataloader, which is never called"):
        type("Mine", (DATALOADERS[framework],), {"_generate_dataloader": lambda self: []})

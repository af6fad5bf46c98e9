"""What the back end writes, run by MXNet alone."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from featherweight.engine.backends.mxnet.model import MXNetFormat, kernel_target
from featherweight.engine.backends.mxnet.native import as_triple, network_of
from featherweight.engine.backends.mxnet.network import Network
from featherweight.engine.backends.mxnet.runtime import MXNetRuntime
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.core.store import TensorStore
from featherweight.engine.methods.calibration import Batches
from featherweight.engine.methods.planner import Planner
from featherweight.engine.tuning.space import Space
from tests.frameworks.mxnet import networks
from tests.frameworks.mxnet.networks import SHAPES, answers, exact, images, integer_layers, mx, operators, sqnr, triple

BATCHES = [{"data": images(seed)} for seed in range(4)]


class Bench:
    def __init__(self, model, folder, headroom=True):
        self.model = MXNetFormat.load(network_of(model), {"data": images(0).shape}, folder, headroom)
        self.store, batches = TensorStore(folder / "store"), Batches(len(BATCHES), lambda: BATCHES)
        self.planner = Planner(self.model, "", batches, kernel_target(), self.store, Progress())

    def recipe(self, *modes):
        return Space(modes, observers=("minmax",)).first_recipe(self.model.graph, Recipe())

    def write(self, recipe):
        return self.planner.stage(recipe).model.write(self.planner.plan(recipe), self.store).path

    def quantized(self, recipe):
        return as_triple(Network.read(self.write(recipe)))


@pytest.mark.parametrize("shape", SHAPES)
def test_every_mode_keeps_the_outputs_and_their_names(shape, tmp_path):
    model, rows = triple(shape), images(1)
    bench = Bench(model, tmp_path)
    for modes, least_db in (((), 100), (("weight_only",), 35), (("static",), 24)):
        quantized = bench.quantized(bench.recipe(*modes))
        assert sqnr(exact(model, rows), answers(quantized, rows)) > least_db
        assert quantized[0].list_outputs() == model[0].list_outputs()
    assert set(integer_layers(quantized)) == {x.name for x in bench.model.graph.layers.values() if not x.restriction}


@pytest.mark.parametrize("shape", SHAPES)
def test_any_layers_can_stay_in_float(shape, tmp_path):
    model, rng = triple(shape), np.random.default_rng(0)
    bench, expected = Bench(model, tmp_path), exact(model, images(1))
    for _ in range(3):
        spared = {name: rng.choice(["float", "weight_only"]) for name in bench.model.graph.layers if rng.random() < 0.4}
        path = bench.write(replace(bench.recipe("static").with_modes(spared), correct_bias=True))
        assert sqnr(expected, MXNetRuntime().open(path).run(BATCHES[1]).values()) > 24, spared


def test_a_signed_addend_is_summed_rightly_in_the_same_kernels_that_mxnet_gets_wrong(tmp_path):
    model, rows = triple(networks.projected_shortcut), images(1)
    model[1]["shortcut_bn_beta"][:] = np.linspace(-10, 10, 16)  # MXNet cuts off the upper half of the sum's range
    data = mx.io.NDArrayIter(np.concatenate([batch["data"] for batch in BATCHES]), batch_size=8)
    own = mx.contrib.quantization.quantize_model_mkldnn(
        *model, label_names=(), calib_mode="naive", calib_data=data, quantized_dtype="auto"
    )
    bench = Bench(model, tmp_path)
    ours = bench.quantized(bench.recipe("static"))
    assert sqnr(exact(model, rows), answers(own, rows)) < 22
    assert sqnr(exact(model, rows), answers(ours, rows)) > 28
    assert sorted(node["op"] for node in operators(ours)) == sorted(node["op"] for node in operators(own))
    assert [node["attrs"].get("with_sum") for node in operators(ours) if "subgraphs" in node].count("true") == 1


def test_a_signed_addend_with_other_readers_is_still_summed_in_the_kernel(tmp_path):
    bench = Bench(triple(networks.shared_signed_addend), tmp_path)
    found = [node["op"] for node in operators(bench.quantized(bench.recipe("static")))][1:-1]
    assert found == [*["_sg_mkldnn_conv"] * 3, "_contrib_quantized_act", "_sg_mkldnn_conv"]


def test_the_kernels_get_the_planned_integers(tmp_path):
    bench = Bench(triple(networks.projected_shortcut), tmp_path)
    recipe = replace(bench.recipe("static"), rounding="feedback")
    stored = Network.read(bench.write(recipe)).params["tail_weight"].transpose(0, 2, 3, 1).reshape(16, -1)
    loaded = np.rint(127 * stored / np.abs(stored).max(1, keepdims=True))
    planned = bench.store.get(bench.planner.plan(recipe).weights["tail"])["integers"][0]
    assert (loaded != planned).sum(1).max() <= 1
    assert np.abs(loaded - planned).max() <= 3


def test_dead_and_negated_channels(tmp_path):
    model = _, args, _ = triple(networks.projected_shortcut)
    args["main_weight"][0], args["stem_weight"][1], args["stem_weight"][2] = 0, 0, args["stem_weight"][2] * 1e-12
    args["main_bn_gamma"][1:4] = [0, 1e-20, -1]
    bench = Bench(model, tmp_path)
    assert sqnr(exact(model, images(1)), answers(bench.quantized(bench.recipe("static")), images(1))) > 27


def test_layers_without_a_sound_kernel_say_why(tmp_path):
    grouped = Bench(triple(networks.branches), tmp_path).model.graph.layers["left"]
    line = Bench(triple(networks.other_ranks), tmp_path).model.graph.layers["line"]
    assert ("groups" in grouped.restriction, "one dimension" in line.restriction) == (True, True)
    assert grouped.modes == line.modes == ("weight_only", "float")


def test_the_runtime_is_right_where_a_bind_fuses_wrongly(tmp_path):
    model = triple(networks.pre_activation)
    found = MXNetRuntime().open(network_of(model).write(tmp_path).path).run(BATCHES[0])
    assert sqnr(exact(model, images(0)), answers(model, images(0))) < 20
    assert sqnr(exact(model, images(0)), found.values()) > 100


def test_a_file_depends_on_the_model_alone(tmp_path):
    def content(seed):
        bench = Bench(triple(networks.tied, seed), tmp_path)
        return bench.write(bench.recipe("static")).read_bytes()

    assert content(0) == content(0) != content(1)


def test_what_is_written_by_default_does_not_saturate_without_vnni(tmp_path):
    """Bright images and weights of one sign are the worst case, and a signed input is a dense layer's."""
    bright, signed = (
        triple(lambda x: networks.conv(networks.conv(abs(x) + 3, "first"), "last")),
        triple(networks.perceptron),
    )
    bright[1]["first_weight"][:] = bright[1]["first_weight"].abs() + 1
    models, cases = {"bright": bright, "signed": signed}, {}
    for name, model in models.items():
        for headroom in (False, True):
            bench = Bench(model, tmp_path, headroom)
            cases[f"{name} {headroom}"] = str(bench.write(bench.recipe("static")))
    program = (
        "import json, sys; from featherweight.engine.backends.mxnet.runtime import MXNetRuntime;"
        "from tests.frameworks.mxnet.networks import images;"
        "run = lambda path: [x.tolist() for x in MXNetRuntime().open(path).run({'data': images(1)}).values()];"
        "print(json.dumps({name: run(path) for name, path in json.loads(sys.argv[1]).items()}))"
    )
    environment = os.environ | {"DNNL_MAX_CPU_ISA": "AVX2"}
    printed = subprocess.check_output(
        [sys.executable, "-c", program, json.dumps(cases)], env=environment, cwd=networks.ROOT
    )
    found = {name: sqnr(exact(models[name.split()[0]], images(1)), x) for name, x in json.loads(printed).items()}
    for name in models:
        assert found[f"{name} True"] > 28 > found[f"{name} False"], found

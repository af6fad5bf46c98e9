"""Distillation of small cut models, by hand."""

import math
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from featherweight.engine.backends.torch.tutoring import school
from featherweight.engine.backends.torch.tutoring.school import TorchSchool
from featherweight.engine.backends.torch.tutoring.syllabus import Syllabus
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.core.target import resolve_target
from featherweight.engine.core.tuition import Lessons
from featherweight.engine.data import splicing
from featherweight.engine.data.readers import open_dataset
from featherweight.engine.methods import tutor
from featherweight.engine.methods.tutor import Tutor
from featherweight.engine.tuning.samples import choose_samples
from tests import graphs


def tutored(lab, case):
    """The lab's case has the held-out rows alone."""
    lab, batches = lab(case, batch=32), case.batches(32)
    lessons = Lessons(len(batches) - 4, lambda index: batches[4 + index])
    lab.case = replace(case, rows={name: x[:128] for name, x in case.rows.items()})
    open_school = lambda teacher: TorchSchool(teacher, lessons, batches[:4], lab.store)  # noqa: E731
    lab.planner.tutor = Tutor(open_school, resolve_target(None), lab.store, Progress())
    return lab


def gain_db(lab, recipe, steps):
    plain, distilled = (lab.case.sqnr_of(lab.write(replace(recipe, distilled=x)), 32) for x in (0, steps))
    return distilled - plain


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_same_settings_repair_a_model_of_any_scale(lab, scale):
    case = graphs.changed(graphs.mlp(rows=1600), lambda x: x * np.float32(scale), "w1", "b1", "w3", "b3")
    lab = tutored(lab, graphs.changed(case, lambda x: x / np.float32(scale), "w2"))
    assert gain_db(lab, Recipe(cuts={"second": 24}), 120) > 0.3


@pytest.mark.parametrize(
    ("case", "cuts", "mode"),
    [(graphs.encoder, {"attended": 2, "down": 16}, "dynamic"), (graphs.residual_convnet, {"outer": 8}, "static")],
)
def test_a_quantized_cut_comes_closer_on_rows_that_it_never_saw(lab, case, cuts, mode):
    lab = tutored(lab, case(960))
    assert gain_db(lab, replace(lab.recipe(mode), cuts=cuts), 60) > 0.3


def test_merged_tokens_and_low_ranks_are_trained_through(lab):
    lab = tutored(lab, graphs.encoder(800, select="token = ReduceMean <keepdims = 0> (out, axis1)"))
    dials = lab.planner.dials(Recipe()).by_name.values()
    cuts = {x.name: x.widths[len(x.widths) // 2] for x in dials if x.kind == "tokens" or x.layers == ("up",)}
    assert len(cuts) == 2
    assert gain_db(lab, Recipe(cuts=cuts), 60) > 0.5


def test_weights_that_got_worse_are_not_kept(lab, monkeypatch):
    monkeypatch.setattr(school, "_RATE", 1000)
    lab = tutored(lab, graphs.mlp(rows=640))
    recipe = Recipe(cuts={"second": 24}, distilled=60)
    assert lab.planner.tutor.hurried(recipe, math.inf, lab.planner.stage).distilled == 0
    assert lab.planner.stage(recipe) is lab.planner.stage(replace(recipe, distilled=0))


@pytest.mark.parametrize(
    ("after", "is_dropped"),
    [
        ([0.5, 0.5, 0.5, 0.5, 0], False),
        ([0.9, 0.9, 0.9, 3.0, 0], False),  # one flipped answer
        ([1.1, 1.1, 1.1, 1.2, 0], True),
        ([0.9, 0.9, 0.9, 100, 0], True),
        ([0.5, 0.5, 0.5, math.nan, 0], True),
    ],
)
def test_a_rise_that_may_be_chance_does_not_cost_the_training(after, is_dropped):
    assert school._is_clearly_worse(np.array([1, 1, 1, 1, math.nan]), np.array(after)) == is_dropped


def test_a_deadline_ends_the_training_and_its_result_is_not_trained_again(lab, monkeypatch):
    lab, ticks = tutored(lab, graphs.mlp(rows=640)), count()
    monkeypatch.setattr(tutor, "time", type("Clock", (), {"monotonic": staticmethod(lambda: next(ticks))}))
    asked = Recipe(rescaling="smooth", cuts={"second": 24}, distilled=10_000)
    recipe = lab.planner.tutor.hurried(asked, 81, lab.planner.stage)
    assert recipe.distilled == 80
    assert [x.name for x in lab.planner.stage(recipe).rewrites[:3]] == ["cut", "refit", "refit"]
    assert next(ticks) == 82


@pytest.mark.parametrize(("room", "passes"), [(1e9, 4 + 16), (1, 4 + 48)])
def test_the_teacher_runs_once_on_each_batch_that_the_cache_has_room_for(lab, monkeypatch, room, passes):
    calls, answers = [], Syllabus.answers
    monkeypatch.setattr(Syllabus, "answers", lambda *given: calls.append(given) or answers(*given))
    monkeypatch.setattr(school, "_CACHE_BYTES", room)
    lab = tutored(lab, graphs.mlp(rows=640))
    for width in 16, 24:
        lab.planner.stage(Recipe(cuts={"second": width}, distilled=24))
    assert len(calls) == passes


@pytest.mark.parametrize("rows", [100, 900])
def test_no_lesson_is_made_from_a_row_that_is_probed_spare_or_scored(lab, tmp_path, monkeypatch, rows):
    monkeypatch.setattr(splicing, "_PLAIN_EVERY", 1)
    case, signature = graphs.encoder(rows), lab(graphs.encoder()).model.signature
    twice = {name: np.concatenate([x, x[:40]]) for name, x in case.rows.items()}
    data, scored = (open_dataset(x, signature, scratch=tmp_path) for x in (twice, case.batches(30)[0]))
    samples = choose_samples(data, scored, signature, 1, case.batches(2)[0], 1000, 20, for_cuts=True)

    def texts(batches):
        return {tuple(row[row > 0]) for batch in batches for row in batch["input_ids"]}

    lessons = samples.lessons()
    batches = list(filter(None, map(lessons.read, range(lessons.count))))
    assert texts(samples.spare)
    assert texts(batches) == texts([case.rows]) - texts([*samples.probe, *samples.spare, case.batches(30)[0]])
    assert np.mean([batch["attention_mask"].mean() for batch in batches]) > (0.95 if rows > 100 else 0.7)


def test_a_rare_row_without_a_gradient_does_not_cost_the_training(lab):
    text = """g (float[batch, 24] x, float[batch, 1] present) => (float[batch, 8] y) {
        a = MatMul (x, w1) \n b = Relu (a) \n second = MatMul (b, w2) \n d = Mul (second, present)
        e = Mul (d, d) \n f = ReduceSum (e, last) \n length = Sqrt (f) \n y = Add (d, length)
    }"""
    constants = {"w1": (24, 64), "w2": (64, 8), "last": [-1]}
    case = graphs.make(text, constants, {"x": (1600, 24), "present": (1600, 1)})
    case.rows["present"][:] = 1
    case.rows["present"][900] = 0  # the slope of its square root is infinite
    assert gain_db(tutored(lab, case), Recipe(cuts={"second": 24}), 120) > 0.3

"""Whole searches on a real scheduler and two worker processes, against the same in this process."""

import json
import re
from dataclasses import replace

import numpy as np
import onnx
import pytest

import featherweight
from featherweight.engine.core.executor import Outcome
from featherweight.engine.tuning.workbench import Workbench
from tests import graphs
from tests.faults.searches import Watcher, passed, path_of, stopped

pytest.importorskip("distributed")

from featherweight.engine.backends.dask import errands
from featherweight.engine.backends.dask.cluster import Cluster
from featherweight.engine.backends.dask.member import Member


def measured(result):
    trials = [replace(trial, seconds=0) for trial in result.report.trials]
    return trials, result.report.layers, result.report.changed_rows, result.model.SerializeToString()


def tasks_done(result):
    """By how many workers, on them, and in all."""
    found = re.search(r"(\d+) Dask workers? did ([\d,]+) of ([\d,]+) tasks", " ".join(result.report.notes))
    return [int(number.replace(",", "")) for number in found.groups()]


def test_every_trial_is_as_in_process_though_a_worker_is_killed_and_another_joins(rig, disk, monkeypatch):
    case = graphs.encoder(rows=400)
    labels = graphs.run(case.proto, [case.rows])[0]["logits"].argmax(1)
    options = {"eval_data": case.rows | {"label": labels}, "goal": "size", "max_drop": 0, "batch": 3}
    alone = featherweight.compress(case.proto, case.rows, **options)
    assert sum(trial.score is not None for trial in alone.report.trials) > 2
    assert any("stepped back" in trial.description for trial in alone.report.trials)

    (name, victim), _ = rig.workers.items()
    address, orders, busy = rig.addresses[name], [], []

    def run(self, order, run=Member.run):
        reply = run(self, order)
        orders.append(self.address)
        if self.address == address and orders.count(address) == 40:  # among the rows of a trial
            victim.kill()
            victim.wait()
            rig.fill()
        return reply

    def race(self, *artifacts, race=Workbench.race, **options):
        busy.extend(task for tasks in rig.client.processing().values() for task in tasks)
        return race(self, *artifacts, **options)

    monkeypatch.setattr(Member, "run", run)
    monkeypatch.setattr(Workbench, "race", race)
    spread = featherweight.compress(case.proto, case.rows, scheduler=rig.address, **options)
    assert measured(spread) == measured(alone)
    workers, there, in_all = tasks_done(spread)
    assert (workers, there) == (3, in_all)
    assert f"The worker {address} was lost" in spread.report.notes[-1]
    assert not busy
    assert not rig.leftovers()


def test_external_weights_and_a_metric_that_only_this_machine_has(rig, disk, monkeypatch):
    case = graphs.residual_convnet(rows=40)
    model = disk / "model.onnx"
    onnx.save(onnx.ModelProto.FromString(case.proto.SerializeToString()), model, save_as_external_data=True)
    np.savez(disk / "rows.npz", **case.rows)
    (disk / "own_metric.py").write_text("def spread(outputs, labels):\n    return outputs['y'].cumsum(0).std()")
    monkeypatch.chdir(disk)
    monkeypatch.syspath_prepend(disk)
    options = {"metric": "own_metric:spread", "goal": "size", "max_drop": "5%"}
    spread = featherweight.compress("model.onnx", "rows.npz", scheduler=rig.address, **options)
    assert spread.report.compressed
    assert measured(spread) == measured(featherweight.compress("model.onnx", "rows.npz", **options))
    workers, there, in_all = tasks_done(spread)
    assert (workers, there) == (2, in_all)


def test_a_pass_on_another_cpu_is_verified_here_and_a_resumed_run_says_so(rig, tmp_path, monkeypatch):
    case, options = graphs.outlier_channels(rows=24), {"goal": "size", "min_score": 38}
    options["eval_data"] = case.rows
    exact = graphs.run(case.proto, case.batches())

    def outcome(self, ticket, outcome=Cluster._outcome):
        """These CPUs flatter every candidate: they give the original's outputs."""
        found, shard = outcome(self, ticket), ticket.task.shard
        if found and found.other_cpu and shard.batches.count == len(exact):
            rows = (case.rows["x"][:, 0, 0].tolist().index(x.inputs["x"][0, 0, 0]) for (x,) in shard.read())
            return Outcome([exact[row] for row in rows], found.other_cpu)
        return found

    monkeypatch.setattr(errands, "processor", lambda: ("", "flags that the workers lack"))
    monkeypatch.setattr(Cluster, "_outcome", outcome)
    earlier = stopped(case, tmp_path, lambda trial: trial.score is not None, scheduler=rig.address, **options)
    assert not rig.leftovers()
    assert json.loads(earlier[-1])["outcome"] == "over_budget"
    history = stopped(case, tmp_path, passed, scheduler=rig.address, **options)
    assert path_of(history)[: len(earlier)] == path_of(earlier)

    report = featherweight.compress(case.proto, case.rows, out=tmp_path, resume=True, **options).report
    assert 38 <= report.result.score == pytest.approx(case.sqnr_of(tmp_path / "model.onnx"), abs=0.01)
    note = next(note for note in report.notes if "another CPU" in note)
    assert f"verified again on this machine: {report.result.score:.4g}, and 200 there" in note


def test_the_time_limit_ends_a_search_on_workers(rig):
    case, progress = graphs.mlp(rows=16), Watcher()
    result = featherweight.compress(case.proto, case.rows, scheduler=rig.address, time_limit=0.001, progress=progress)
    assert result.report.stopped == "the time limit was reached"
    assert progress.tasks[0] == f"Connecting to {rig.address}"
    assert not rig.leftovers()

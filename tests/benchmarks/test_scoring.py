"""With a stand-in referee, whose model files list the answers they give."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.race import rules, scoring, timing
from benchmarks.race.judge import Judge
from benchmarks.race.results import Entry, Result
from benchmarks.race.workload import Workload

ROWS = 450
PEERS = {"ruined": (4.0, 2), "lossy": (3.0, 25), "good": (2.0, 100), "spare": (1.5, 0), "slow": (0.2, 0)}


def write_model(path, speedup, wrong_every):
    answers = [int(bool(wrong_every) and row % wrong_every == 0) for row in range(ROWS)]
    path.write_text(json.dumps({"speedup": speedup, "answers": answers}))
    return str(path)


@pytest.fixture
def race(tmp_path):
    np.savez(tmp_path / "test.npz", x=np.arange(ROWS), label=np.zeros(ROWS, int))
    write_model(tmp_path / "model.onnx", 1.0, 0)
    paths = {name: write_model(tmp_path / f"{name}.onnx", *traits) for name, traits in PEERS.items()}

    def run():
        asked = []

        def predict(session, data, _batch):
            asked.append(data["x"].item())
            return [np.eye(2)[[session["answers"][data["x"].item()]]]]

        referee = SimpleNamespace(
            open_session=lambda path, _threads: json.loads(path.read_text()),
            predict=predict,
            speedups=lambda sessions, *_: [session["speedup"] for session in sessions],
            megabytes=lambda _: 1.0,
            count_kernels=lambda _: (1, 0),
        )
        judge = Judge(Workload(tmp_path, tmp_path / "work"), referee)
        result = Result("toy", ROWS, judge.original, [Entry(name, path=path) for name, path in paths.items()])
        scoring.screen(judge, result, full=False)
        timing.measure(judge, result, rounds=51)
        scoring.settle(judge, result)
        return result, len(asked)

    return run


def test_peers_are_scored_and_timed_only_as_far_as_needed(race):
    result, asked = race()
    assert rules.best_peer(result).label == "good"
    assert [peer.score.rows for peer in result.peers] == [100, ROWS, ROWS, 100, 100]
    assert [peer.rounds for peer in result.peers] == [3, 51, 51, 51, 3]
    assert asked == sum(entry.score.rows for entry in result.entries)


def test_only_a_changed_file_is_scored_again(race, tmp_path):
    first, _ = race()
    assert race() == (first, 0)
    write_model(tmp_path / "slow.onnx", 0.25, 0)
    assert race()[1] == 100


def test_a_file_that_does_not_load_is_a_failed_row(race, tmp_path):
    (tmp_path / "good.onnx").write_text("broken")
    result, _ = race()
    assert result.peers[2].error.startswith("does not run")
    assert rules.best_peer(result).label == "spare"

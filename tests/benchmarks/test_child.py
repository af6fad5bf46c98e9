import sys

from benchmarks.race.child import run_child

MB = 1_000_000


def run(code, folder, **options):
    return run_child([sys.executable, "-c", code], folder / "child.log", **options)


def test_peak_memory_is_the_childs_alone(tmp_path):
    ballast = b"x" * (300 * MB)
    cost, error = run(f"b'x' * {60 * MB}", tmp_path)
    assert error is None
    assert 60 * MB < cost.peak_bytes < len(ballast) / 2


def test_a_failure_comes_back_with_its_error(tmp_path):
    assert run("raise ValueError('bad graph')", tmp_path)[1] == "ValueError: bad graph"


def test_the_time_cap_stops_the_child(tmp_path):
    cost, error = run("import time; time.sleep(60)", tmp_path, time_cap=0.2)
    assert error == "no result within 0.2 s"
    assert cost.seconds < 30

import pytest

from benchmarks.race.page import END, START, rewrite
from benchmarks.race.results import Cost, Entry, Result, Score
from benchmarks.race.tables import render


@pytest.fixture
def result():
    cost = Cost(95.0, 180.0, 1_200_000_000)
    return Result(
        "toy",
        1000,
        Entry("Float", score=Score(1000, 900), speedup=1.0, rounds=51, megabytes=100.0),
        [
            Entry("Ruined", cost=cost, score=Score(100, 50, broken=40), speedup=4.0, rounds=3, kernels=[9, 0]),
            Entry("Good", cost=cost, score=Score(1000, 890, broken=10), speedup=2.0, rounds=51),
            Entry("Broken", cost=cost, error="cannot load\n/home/someone/work/model.onnx: a | b"),
        ],
        Entry("featherweight", cost=cost, score=Score(1000, 895, broken=5), speedup=2.5, rounds=51, megabytes=25.0),
        tune=[91.0, 90.5],
        machine="a CPU",
    )


def line(result, first_cell):
    return next(line for line in render([result]).splitlines() if line.startswith(f"| {first_cell} |"))


def test_the_headline(result):
    assert line(result, "toy") == (
        "| toy | 91.00, 90.00 | 90.50, 89.50 | yes | 2.50× | Good | 2.00× | **1.25×** | 100 → 25 | 95 | 1200 (1500) |"
    )


def test_a_missed_budget_is_shown(result):
    result.tune = [91.0, 90.0]
    assert "**no**" in line(result, "toy")


def test_a_short_score_and_a_short_timing_say_so(result):
    assert "| 4.00× | 3 | 50.00 | −40.00 | 100 |" in line(result, "Ruined")


def test_an_error_fits_in_its_cell_and_names_no_folder(result):
    assert line(result, "Broken").endswith(r"| failed: cannot load model.onnx: a \| b |")


@pytest.mark.parametrize(("ours", "state"), [(None, "not run"), (Entry("featherweight", error="no"), "failed")])
def test_peers_are_shown_without_our_result(result, ours, state):
    whole = line(result, "toy")
    result.ours, result.tune = ours, None
    assert f"| {state} |" in line(result, "toy")
    assert line(result, "toy").count("|") == whole.count("|")


def test_a_result_survives_its_file(result, tmp_path):
    result.save(tmp_path / "result.json")
    assert Result.load(tmp_path / "result.json") == result


def test_rewriting_keeps_the_prose(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"Before.\n{START}\nold\n{END}\nAfter.\n")
    for _ in range(2):
        rewrite(page, r"new \1")
        assert page.read_text() == f"Before.\n{START}\n\nnew \\1\n\n{END}\nAfter.\n"


def test_a_missing_page_is_made(tmp_path):
    page = tmp_path / "docs" / "page.md"
    rewrite(page, "new")
    assert page.read_text() == f"# Benchmarks\n\n{START}\n\nnew\n\n{END}\n"


@pytest.mark.parametrize("text", [f"{START} prose", f"prose {END}", f"{END} prose {START}"])
def test_a_page_with_broken_markers_is_left_alone(tmp_path, text):
    page = tmp_path / "page.md"
    page.write_text(text)
    with pytest.raises(SystemExit):
        rewrite(page, "new")
    assert page.read_text() == text

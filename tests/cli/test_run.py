"""`featherweight run` is held to what python itself does with the same script."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

DESCRIBE = """
import atexit, pickle, sys
class Own: pass
print(__name__, sys.argv, sys.path, __file__, __package__, __spec__ and __spec__.name, sorted(globals()), input())
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Own()))) is Own))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, source):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(textwrap.dedent(source), "utf-8")


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], input="typed\n", capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout, done.stderr


def run(*arguments):
    return python("-m", "featherweight", "run", *arguments)


@pytest.mark.parametrize("program", [["my app/main.py"], ["link.py"], ["-m", "pack.main"], ["-mpack"], ["pack"]])
def test_a_script_sees_what_python_shows_it(program):
    for name in ("my app/main.py", "pack/main.py", "pack/__main__.py"):
        write(name, f"\ufeff{DESCRIBE}")
    Path("link.py").symlink_to("my app/main.py")
    arguments = [*program, "--help", "--", "-m", "a b", "--version"]
    expected = python(*arguments)
    assert expected[0] == 0 and expected[1].endswith("typed\nTrue\n")
    assert run(*arguments) == expected


@pytest.mark.parametrize(
    "source",
    [
        "raise SystemExit(3)",
        "raise SystemExit('why')",
        "def f():\n    raise EOFError\nf()",
        "raise KeyboardInterrupt",
        "x = (",
        "import sys\nsys.excepthook = lambda *x: print(x[2].tb_lineno)\n1 / 0",
    ],
)
def test_a_script_fails_as_it_does_with_python(source):
    write("script.py", source)
    expected = python("script.py")
    assert expected[0] != 0
    assert run("script.py") == expected


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["absent.py"], "Cannot open"), (["-m"], "module's name"), (["--fast", "x.py"], "go after")],
)
def test_bad_arguments(cli, arguments, words):
    cli("run", *arguments).assert_refused(words)


def test_help(cli):
    assert "neural_compressor" in cli("run", "--help").stdout


def test_children_resolve_the_names_but_other_programs_do_not():
    write(
        "script.py",
        """
        import multiprocessing, subprocess, sys
        from neural_compressor.config import TuningCriterion

        class Answer(str):
            pass

        def work():
            return Answer(TuningCriterion.__module__)

        if __name__ == "__main__":
            for method in multiprocessing.get_all_start_methods():
                with multiprocessing.get_context(method).Pool(1) as pool:
                    assert pool.apply_async(work).get(60) == "featherweight.config.criteria"
            subprocess.run([sys.executable, "-c", "import sys; print('featherweight' in sys.modules)"])
        """,
    )
    assert run("script.py") == (0, "False\n", "")


def test_the_workers_of_a_data_loader_resolve_the_names():
    write(
        "script.py",
        """
        from neural_compressor.utils.constant import FP32
        from torch.utils.data import DataLoader

        def collate(rows):
            return FP32["weight"]["dtype"] + rows

        if __name__ == "__main__":
            print(*DataLoader([7], collate_fn=collate, num_workers=1, multiprocessing_context="spawn"))
        """,
    )
    assert run("script.py")[:2] == (0, "['fp32', 7]\n")

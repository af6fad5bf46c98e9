"""Installs the project in new environments, and does a job in each. `make check-installs` runs this; CI does not.

PYTHONS names other interpreters to try. Only what is committed reaches the install from git.
"""

import os
import sys

import pytest

from tests.frameworks.wheels import installable
from tests.install.environments import PROJECT, ROOT, TORCH, Environment, built, lowest, run

EXTRAS = PROJECT["optional-dependencies"]
FOR_USERS = [name for name in EXTRAS if name not in ("dev", "frameworks-dev", "bench")]
WITH_TORCH = [name for name in FOR_USERS if "featherweight[torch]" in EXTRAS[name]]
OLD_FRAMEWORKS = "mxnet", "mindspore"
OTHER_PYTHONS = os.environ.get("PYTHONS", "").split()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return built(tmp_path_factory.mktemp("dist"))[1]


@pytest.fixture(scope="module")
def base(wheel, tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("base")).install(wheel)


@pytest.fixture(scope="module")
def with_torch(base, tmp_path_factory):
    """Has torch and not the rest of its extra, as the environments of most who train do."""
    return Environment(tmp_path_factory.mktemp("torch"), over=base).install(TORCH)


def show(environment):
    named = ["numpy", "onnx", "onnx-ir", "onnx_ir", "onnxruntime", "typer", "torch", "transformers"]
    versions = [f"{name} {version}" for name, version in environment.versions.items() if name in named + FOR_USERS]
    print("\nPython", environment.says("import platform; print(platform.python_version())"), *versions, sep=", ")


def test_the_wheel_compresses_without_torch(base, tmp_path):
    show(base)
    assert "torch" not in base.versions
    base.do("base", tmp_path)


@pytest.mark.parametrize("python", [sys.executable, *OTHER_PYTHONS])
def test_a_git_url_installs_and_compresses(python, tmp_path):
    commit = run(["git", "rev-parse", "HEAD"], ROOT).stdout.strip()
    environment = Environment(tmp_path, python).install(f"git+{ROOT.as_uri()}@{commit}")
    show(environment)
    environment.do("base", tmp_path / "work")


@pytest.mark.parametrize("extra", FOR_USERS)
def test_the_command_that_a_missing_extra_gives_makes_it_work(extra, base, wheel, tmp_path, request):
    if extra in OLD_FRAMEWORKS and extra not in installable():
        pytest.skip(f"{extra} has no wheel for this machine and Python.")
    under = request.getfixturevalue("with_torch") if extra in ("torch", *WITH_TORCH) else base
    environment = Environment(tmp_path, over=under)
    refusal = environment.do(extra, tmp_path / "before", check=False).stderr.splitlines()[-1]
    run(refusal.partition(f"featherweight[{extra}] with: ")[2] or pytest.fail(refusal), tmp_path)
    show(environment)
    environment.do(extra, tmp_path / "after")
    # The extra itself asks for nothing more.
    environment.install("--dry-run", "--no-index", f"{wheel}[{extra}]")


@pytest.fixture(scope="module")
def oldest(wheel, tmp_path_factory):
    if sys.version_info[:2] != (3, 11):
        pytest.skip("The lowest releases have wheels for Python 3.11.")
    return Environment(tmp_path_factory.mktemp("oldest")).install(wheel, *lowest(PROJECT["dependencies"]))


def test_the_lowest_releases_compress(oldest, tmp_path):
    show(oldest)
    oldest.do("base", tmp_path)


def test_the_lowest_releases_pass_the_tests_of_onnx_and_the_commands(oldest, tmp_path):
    environment = Environment(tmp_path, over=oldest).install("pytest", "hypothesis", "onnxruntime-extensions")
    tests = "tests/engine/backends/onnx", "tests/cli", "--ignore", "tests/cli/test_openvino.py"
    # The first needs torch. The others have no search to get round the faults of an old runtime's optimizer.
    left_out = "workers_of_a_data_loader", *(f"in_float_and_in_int8[{seed}]" for seed in (3, 19, 26, 31))
    tests += "-k", f"not ({' or '.join(left_out)})"
    run([environment.python, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *tests], ROOT)


@pytest.mark.parametrize("extra", [name for name in FOR_USERS if name not in OLD_FRAMEWORKS])
def test_an_extra_works_at_its_lowest_releases(extra, base, wheel, tmp_path, request):
    under = request.getfixturevalue("with_torch") if extra in ("torch", *WITH_TORCH) else base
    environment = Environment(tmp_path, over=under).install(f"{wheel}[{extra}]", *lowest(EXTRAS[extra]))
    show(environment)
    environment.do(extra, tmp_path / "work")

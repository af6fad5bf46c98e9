import tarfile
import zipfile

import pytest

from tests.install.environments import ROOT, built


@pytest.fixture(scope="module")
def distributions(tmp_path_factory):
    return built(tmp_path_factory.mktemp("dist"))


def files_in(folder):
    found = (x for x in (ROOT / folder).rglob("*") if x.is_file() and "__pycache__" not in x.parts)
    return {x.relative_to(ROOT).as_posix() for x in found}


def test_the_wheel_has_every_file_of_the_package_and_the_command(distributions):
    with zipfile.ZipFile(distributions[1]) as wheel:
        packaged = {f"src/{name}" for name in wheel.namelist() if ".dist-info/" not in name}
        entry_points = wheel.read(next(x for x in wheel.namelist() if x.endswith("entry_points.txt"))).decode()
    assert packaged == files_in("src/featherweight")
    assert "src/featherweight/engine/report/templates/page.css" in packaged
    assert "featherweight = featherweight.cli:main" in entry_points


def test_the_sdist_has_the_licence_the_docs_and_the_stored_files(distributions):
    with tarfile.open(distributions[0]) as sdist:
        packaged = {name.partition("/")[2] for name in sdist.getnames()}
    assert packaged >= {"LICENSE", "README.md", "Makefile", *files_in("docs"), *files_in("tests/stored")}

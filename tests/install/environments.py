"""Virtual environments that know nothing of the checkout."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
# A range would take the newest release, which on Linux brings several GB of CUDA.
TORCH = "torch==2.13.0"
_VARIABLES = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
_VARIABLES |= {"PIP_NO_COMPILE": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}  # pip reads a "no" option's 0 as "no"


def run(command, folder, check=True):
    finished = subprocess.run(
        command, cwd=folder, env=_VARIABLES, shell=isinstance(command, str), capture_output=True, text=True
    )
    assert not check or finished.returncode == 0, f"{command}\n{finished.stdout[-2000:]}\n{finished.stderr[-6000:]}"
    return finished


def built(folder):
    """The sdist, and the wheel that is built from it."""

    def build(kind, source):
        run([sys.executable, "-m", "hatchling", "build", "--target", kind, "--directory", folder], source)

    build("sdist", ROOT)
    sdist = next(folder.glob("*.tar.gz"))
    run([sys.executable, "-m", "tarfile", "--extract", sdist, "unpacked"], folder)
    build("wheel", next((folder / "unpacked").iterdir()))
    return sdist, next(folder.glob("*.whl"))


def lowest(requirements):
    """Pins each of another project's packages to the lowest release that its requirement allows."""
    parsed = [Requirement(text) for text in requirements if not text.startswith("featherweight")]
    return [f"{x.name}=={bound.version}" for x in parsed for bound in x.specifier if bound.operator == ">="]


class Environment:
    def __init__(self, folder, python=sys.executable, over=None):
        """One that is `over` another sees that one's packages, and installs its own apart."""
        run([over.python if over else python, "-m", "venv", *["--without-pip"] * bool(over), "env"], folder)
        self.folder = folder
        self.python = folder / "env" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
        self.sites = [Path(self.says("import sysconfig; print(sysconfig.get_path('purelib'))"))]
        if over:
            (self.sites[0] / "under.pth").write_text("\n".join(map(str, over.sites)), "utf-8")
            self.sites += over.sites

    def says(self, code):
        return run([self.python, "-c", code], self.folder).stdout.strip()

    def install(self, *requirements):
        run([self.python, "-m", "pip", "install", *requirements], self.folder)
        return self

    @property
    def versions(self):
        lines = run([self.python, "-m", "pip", "list", "--format", "freeze"], self.folder).stdout.lower().split()
        return dict(line.split("==") for line in lines)

    def do(self, job, folder, check=True):
        folder.mkdir(exist_ok=True)
        return run([self.python, "-I", Path(__file__).with_name("jobs.py"), job], folder, check)

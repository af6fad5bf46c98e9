import dataclasses
import shutil

import pytest

from featherweight.engine.backends.huggingface.language.export import export_skeleton
from featherweight.engine.pipeline.language import findings, job
from tests.cli.conftest import cli  # noqa: F401
from tests.language import models


@pytest.fixture(scope="session")
def skeleton_of(tmp_path_factory):
    """The real export, made once for each architecture. It takes seconds, and holds no weights."""
    made = {}

    def export(model, path=None):
        if (kind := type(model)) not in made:
            made[kind] = export_skeleton(model, tmp_path_factory.mktemp("skeleton") / "skeleton.onnx")
        return dataclasses.replace(made[kind], path=shutil.copy(made[kind].path, path)) if path else made[kind]

    return export


@pytest.fixture(scope="module")
def quick(skeleton_of):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job, "export_skeleton", skeleton_of)
        patch.setattr(findings, "_RACE_SECONDS", 0.01)
        yield


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "wiki.raw"
    path.write_text("\n".join(models.sentences(130, seed=2)))
    return path


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return models.save(models.trained("llama"), tmp_path_factory.mktemp("llama"))

"""`--resume` of models that are exported first."""

import shutil

import pytest

from tests import graphs
from tests.faults.searches import Watcher, compress, lines, passed, stopped

torch = pytest.importorskip("torch")


def test_a_hugging_face_model_is_exported_once_and_a_new_revision_is_noticed(tmp_path, monkeypatch):
    from huggingface_hub import constants

    from featherweight.engine.backends.huggingface.revision import revision_of
    from tests.engine.backends.huggingface.test_pretrained import save_bert

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    (repository := tmp_path / "models--someone--tiny/refs").mkdir(parents=True)
    (snapshot := repository.parent / "snapshots" / ("a" * 40)).mkdir(parents=True)
    (repository / "main").write_text(snapshot.name)
    save_bert(snapshot)
    (texts := tmp_path / "texts.txt").write_text("good film\nnot a bad film\nbad\na good good film\n" * 8)
    case, options = graphs.mlp(), {"model": "someone/tiny", "data": texts, "min_score": 5}
    with monkeypatch.context() as patch:
        # The exporter is another process, which reads its settings afresh.
        patch.setenv("HF_HUB_CACHE", str(tmp_path))
        patch.setenv("HF_HUB_OFFLINE", "1")
        seen = stopped(case, tmp_path / "out", passed, **options)
        compress(case, tmp_path / "out", progress=(watcher := Watcher()), **options)
    assert lines(tmp_path / "out")[: len(seen)] == seen
    assert "Exporting to ONNX" not in watcher.tasks

    before = revision_of("someone/tiny"), revision_of(str(snapshot))
    newer = shutil.copytree(snapshot, snapshot.with_name("b" * 40))
    (repository / "main").write_text(newer.name)
    assert revision_of("someone/tiny") != before[0] and revision_of(str(newer)) == before[1]
    (newer / "model.safetensors").write_bytes(b"retrained")
    assert revision_of(str(newer)) != before[1]


def test_a_live_module_is_known_by_its_export(tmp_path):
    module = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 8))
    case = graphs.mlp()
    seen = stopped(case, tmp_path, passed, model=module, data=case.rows["x"])
    compress(case, tmp_path, model=module, data=case.rows["x"])
    assert lines(tmp_path)[: len(seen)] == seen

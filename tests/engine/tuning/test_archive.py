import numpy as np
import pytest

from featherweight.engine.core import pieces
from featherweight.engine.core.roles import Artifact
from featherweight.engine.core.store import TensorStore
from featherweight.engine.tuning import archive

RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(0, 20, 6_000_000).astype(np.int8).tobytes()


@pytest.mark.parametrize("content", [b"", b"abc", bytes(300_000), WEIGHTS[:1_000_001]], ids=len)
def test_files_come_back_as_they_were(tmp_path, monkeypatch, content):
    monkeypatch.setattr(pieces, "_BLOCK", 100_003)
    (tmp_path / "main").write_bytes(content)
    (tmp_path / "side").write_bytes(content[::-1])
    store = TensorStore(tmp_path / "store")
    back = archive.rebuild(
        archive.keep(Artifact(tmp_path / "main", (tmp_path / "side",)), store), store, tmp_path / "b"
    )
    assert [(file.name, file.read_bytes()) for file in back.files] == [("main", content), ("side", content[::-1])]


def test_weights_that_only_moved_are_stored_once(tmp_path):
    store = TensorStore(tmp_path / "store")
    for content in (WEIGHTS, b"a longer header" + WEIGHTS[:3_000_000] + b"new" + WEIGHTS[3_000_000:]):
        (tmp_path / "model").write_bytes(content)
        archive.keep(Artifact(tmp_path / "model"), store)
    assert sum(file.stat().st_size for file in store.folder.iterdir()) < 1.25 * len(WEIGHTS)

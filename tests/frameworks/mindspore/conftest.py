import mindspore as ms
import pytest

ms.runtime.launch_blocking()


@pytest.fixture(autouse=True)
def leaves_nothing_behind(tmp_path_factory, monkeypatch):
    """Every test runs in an empty working directory, which must stay so."""
    monkeypatch.chdir(folder := tmp_path_factory.mktemp("working"))
    ms.set_seed(0)
    yield
    ms.set_context(mode=ms.PYNATIVE_MODE)
    assert not list(folder.iterdir())


@pytest.fixture(params=[ms.PYNATIVE_MODE, ms.GRAPH_MODE], ids=["pynative", "graph"])
def either_mode(request):
    ms.set_context(mode=request.param)

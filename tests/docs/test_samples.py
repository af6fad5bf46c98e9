import pytest
import torch

from tests.docs.pages import PAGES
from tests.docs.running import run_page
from tests.docs.settings import SETTINGS, Usual

# tests/frameworks runs these, where their frameworks are installed.
ELSEWHERE = "docs/mindspore.md", "docs/mxnet.md"


@pytest.mark.parametrize("page", [page for page in PAGES if page not in ELSEWHERE])
def test_the_samples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    run_page(page, SETTINGS.get(page, Usual))

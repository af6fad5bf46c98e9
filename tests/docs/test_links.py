from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import PAGES, ROOT, anchors, links


def targets(page):
    for link in links(page):
        if not (parts := urlsplit(link)).scheme:
            path = (ROOT / page).parent / unquote(parts.path) if parts.path else ROOT / page
            yield link, path.resolve(), unquote(parts.fragment)


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = [link for link, path, name in targets(page) if not path.exists() or (name and name not in anchors(path))]
    assert not broken


def test_the_readme_links_every_page():
    linked = {path for _, path, _ in targets("README.md")}
    assert not [page for page in PAGES[1:] if (ROOT / page).resolve() not in linked]

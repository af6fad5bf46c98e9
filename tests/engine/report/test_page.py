"""The page in a real browser."""

import os
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from featherweight.engine.report.page import to_html
from tests.engine.report import samples

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
REPORTS = [samples.typical, samples.unchanged, samples.unlabelled, samples.lower_is_better, samples.hostile]
REPORTS += [samples.with_cuts]
BOXES = "elements => elements.map(element => element.getBoundingClientRect().toJSON())"


@pytest.fixture(scope="module")
def browser():
    executable = next(filter(None, map(shutil.which, BROWSERS)), None)
    if executable is None:
        (pytest.fail if "CI" in os.environ else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report from a file. The test fails if the page complains or asks for anything else."""
    file = tmp_path / "report.html"
    page = browser.new_page()
    problems, requests = [], []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))

    def show(report):
        file.write_text(to_html(report), encoding="utf-8")
        page.goto(file.as_uri())
        return page

    yield show
    page.close()
    assert problems == []
    assert requests == [file.as_uri()]


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


@pytest.mark.parametrize("report", REPORTS)
def test_fits_every_screen(show, report):
    page = show(report())
    for width in (400, 910, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        overflow = "elements => elements.map(element => element.scrollWidth - element.clientWidth)"
        assert set(page.locator("html, .scroll").evaluate_all(overflow)) == {0}
        for area in page.locator("#plot-area").evaluate_all(BOXES):
            for point in page.locator(".point").evaluate_all(BOXES):
                assert area["left"] <= point["left"] < point["right"] <= area["right"]
                assert area["top"] <= point["top"] < point["bottom"] <= area["bottom"]
        assert all(0 <= box["left"] < box["right"] <= width for box in page.locator("#plot text").evaluate_all(BOXES))


def test_shows_the_whole_report(show):
    page = show(samples.typical())
    assert texts(page, "h1") == ["3.15× faster and 3.97× smaller, within budget"]
    assert texts(page, ".card .value") == ["91.06% → 90.71%", "41.2 ms → 13.1 ms", "268 MB → 67.4 MB"]
    assert (page.locator(".point").count(), page.locator(".whisker").count()) == (6, 4)
    assert page.locator(".point.chosen title").text_content() == (
        "Trial 5, static int8, smoothed, 2 layers in float: 90.71% at 13.1 ms, within budget"
    )
    assert texts(page, "#trials tbody tr")[0] == "1 static int8, min-max ranges probed – 4.3 dB – – 67.4 MB 5.2 s"
    assert texts(page, "#layers tbody tr")[0].endswith("qkv/MatMul MatMul static int8 1,769,472 41.5 dB 3.8%")
    assert texts(page, "#float h3") == ["int8 costs too much accuracy"]
    assert texts(page, "#float code") == [f"/distilbert/transformer/layer.{n}/ffn/lin2/MatMul" for n in (1, 2)]
    assert texts(page, "#classes tbody tr")[0] == "negative 428 89.02% 87.85% −1.17 points"
    assert texts(page, "#rows .changed") == ["positive"]
    assert "onnxruntime 1.22, numpy 2.1" in texts(page, "#environment dd")


def test_says_what_was_cut_and_which_files_hold_the_other_points(show):
    page = show(samples.with_cuts())
    assert texts(page, "#cuts tbody tr") == ["layer.0.out heads 9 of 12 75.0%", "layer.0.down neurons 0 of 3,072 0.0%"]
    assert "distilled from the original for 1,200 steps" in texts(page, "#cuts p")[0]
    assert texts(page, "#frontier td code") == ["frontier/trial-4.onnx", "model.onnx", "frontier/trial-3.onnx"]
    assert texts(page, "#frontier .word") == ["within budget", "chosen", "over budget"]


def test_the_original_returned(show):
    page = show(samples.unchanged())
    assert texts(page, "h1, .callout") == ["Not compressed: the result is the original model", "Nothing was faster."]
    assert texts(page, "section h2") == ["Trials", "Measured on"]
    assert page.locator("#plot").count() == 0


def test_without_labels_or_layer_times(show):
    report = samples.unlabelled()
    page = show(replace(report, layers=[replace(report.layers[0], time_share=0.0)]))
    assert texts(page, "#rows tr") == ["Row SQNR", "row 7 12.5 dB"]
    assert texts(page, "#float p") == ["None: every layer runs on an integer kernel."]


def test_names_stay_text(show):
    page = show(samples.hostile())
    assert page.locator("script, img").count() == 0
    for selector in ("#layers code", "#float h3", "#classes .name", "#rows .name", ".methods li", ".callout"):
        assert texts(page, selector)[-1] == samples.HOSTILE_SHOWN
    assert page.title().startswith(samples.HOSTILE_SHOWN)


def test_dark_on_screen_but_light_and_complete_on_paper(show):
    page = show(samples.hostile())
    background = "getComputedStyle(document.body).backgroundColor"
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) == "rgb(17, 21, 27)"
    page.emulate_media(media="print")
    assert page.evaluate(background) == "rgb(255, 255, 255)"
    assert page.locator("#layers .scroll").evaluate("box => box.scrollHeight - box.clientHeight") == 0

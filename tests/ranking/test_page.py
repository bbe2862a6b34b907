import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from aezoo import write_report
from aezoo.errors import AezooError

AWKWARD = '<img src=x onerror="document.title=1">'
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture(scope="module")
def report(module_runs, tmp_path_factory):
    runs, classes = module_runs, ["</svg><b>", "a&b", "自"]
    runs.all_rounder(AWKWARD, (8, 8, 1), classes=classes, seconds=100, settings={"a": AWKWARD})
    runs.classifier("quick", range(60), n=120, classes=classes, seconds=9)
    runs.classifier("middling", range(30), n=120, classes=classes, seconds=20)
    runs.add("wild", status="failed", reason=AWKWARD)
    return write_report(runs.store, tmp_path_factory.mktemp("page") / "report.html")


@pytest.fixture
def page(browser, report):
    page = browser.new_page(offline=True)
    trouble = []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda request: request.url == report.as_uri() or trouble.append(request))
    page.goto(report.as_uri())
    yield page
    page.close()
    assert trouble == []


def test_a_heading_sorts_by_number_and_then_back(page):
    table = page.locator("table").first
    names = table.locator("td:nth-child(2)")
    assert names.all_inner_texts() == [AWKWARD, "middling", "quick"]
    table.get_by_role("button", name="Fit").click()
    assert names.all_inner_texts() == ["quick", "middling", AWKWARD]
    table.get_by_role("button", name="Fit").press("Enter")
    assert names.all_inner_texts() == [AWKWARD, "middling", "quick"]


def test_names_stay_text(page):
    assert page.locator("img, b").count() == 0
    assert "</svg><b>" in page.locator("svg text").all_text_contents()
    assert AWKWARD in page.locator("#not-ranked").inner_text()


def test_nothing_overflows_a_phone_and_figures_stay_legible(page):
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    heights = page.eval_on_selector_all(
        "svg text", "texts => texts.map(text => text.getBoundingClientRect().height)"
    )
    assert min(heights) >= 7


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_contrast_figures_too(page, scheme):
    def luminance(colour):
        channels = [int(part) / 255 for part in colour[4:-1].split(",")]
        linear = [((channel + 0.055) / 1.055) ** 2.4 for channel in channels]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]

    def colours(selector, style):
        read = f"all => all.map(one => getComputedStyle(one).{style})"
        return set(page.eval_on_selector_all(selector, read))

    page.emulate_media(color_scheme=scheme)
    (paper,) = map(luminance, colours("figure", "backgroundColor"))
    assert (paper > 0.5) == (scheme == "light")
    for ink in map(luminance, colours("svg text", "fill") | colours("td, small, a", "color")):
        assert (max(ink, paper) + 0.05) / (min(ink, paper) + 0.05) >= 4.5


def test_a_folder_is_refused_as_the_page(runs, tmp_path):
    with pytest.raises(AezooError, match="is a folder"):
        write_report(runs.store, tmp_path)


def test_a_store_of_failures_still_gets_a_page(runs, tmp_path):
    runs.add("wild", status="failed", reason="the loss diverged")
    assert "the loss diverged" in write_report(runs.store, tmp_path / "r.html").read_text("utf-8")

"""The page in headless Chromium. Without one on PATH these are skipped, unless TREB_NEED_BROWSER is set."""

import os
import shutil
from contextlib import contextmanager
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.report.pages import HOSTILE, hostile_table, people, report
from tests.support import evaluation_of, simple_imputer, subject_of
from treb.evaluation import Setup
from treb.report import evaluation_report, render

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
PHONE, DESKTOP = 360, 1280


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        (pytest.fail if os.environ.get("TREB_NEED_BROWSER") else pytest.skip)("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="module", params=["fills", "evaluation"])
def hostile(request):
    imputer, table = simple_imputer(), hostile_table()
    if request.param == "fills":
        return render(replace(subject_of(imputer.fit(table), table), title=HOSTILE[0] + HOSTILE[4]))
    evaluation = evaluation_of(table, imputer, Setup(against=()))
    return evaluation_report(evaluation, title=HOSTILE[0] + HOSTILE[4])


@contextmanager
def opened(browser, path, width=DESKTOP):
    """A tab that is offline, and must neither ask for anything else nor complain."""
    with browser.new_context(viewport={"width": width, "height": 800}, offline=True) as context:
        tab, requests, complaints = context.new_page(), [], []
        tab.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            tab.on(event, lambda found: complaints.append(str(found)))
        tab.goto(path.as_uri())
        yield tab
        assert (requests, complaints) == ([path.as_uri()], [])


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_the_page_fits_and_hostile_names_stay_text(browser, hostile, tmp_path, width):
    hostile.save(tmp_path / "report.html")
    with opened(browser, tmp_path / "report.html", width) as tab:
        assert tab.evaluate("document.documentElement.scrollWidth") == width
        assert tab.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert tab.locator("img").count() > 10
        assert tab.locator("script, [onerror]").count() == 0
        for text in (*HOSTILE[:4], r"line\nbreak\x1b[31m\u202eturned"):
            assert text in tab.locator("h3 .name").all_inner_texts()
            assert text in tab.locator("#profiles .labels th").all_inner_texts()


def test_in_a_notebook_it_keeps_to_its_frame(browser, tmp_path):
    def looks(tab):
        return tab.evaluate("[...document.querySelectorAll('body, h1')].map(e => getComputedStyle(e).font)")

    cell, notebook = "<!DOCTYPE html><meta charset=utf-8><h1>Notebook</h1>", tmp_path / "notebook.html"
    notebook.write_text(cell)
    with opened(browser, notebook) as tab:
        before = looks(tab)
    notebook.write_text(cell + report(people(60))._repr_html_(), encoding="utf-8")
    with opened(browser, notebook) as tab:
        assert looks(tab) == before
        frame = tab.frame_locator("iframe")
        frame.get_by_role("link", name="Methods").click()
        expect(frame.get_by_role("heading", name="Methods")).to_be_in_viewport()

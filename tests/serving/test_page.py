"""The page in headless Chromium, which must be on PATH."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import gmh_jax as gmh
from gmh_jax.data.readers.verdicts import read_verdicts
from tests.serving.test_api import TOKEN

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"
TIMEOUT_MILLISECONDS = 120_000


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    """A page that must raise no script error, and request nothing from another host."""
    problems = []
    with browser.new_page() as page:
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or problems.append(request.url))
        yield page
    assert not problems


def test_entity_is_found_and_its_paths_are_drawn_as_text(page, drug_run, start_server):
    reasoner = gmh.load(drug_run, labels={"Gene::0": MARKUP}).with_path_relations("binds,associates")
    page.goto(start_server(reasoner, records_verdicts=False))
    expect(page.get_by_text("Ask about anything")).to_be_visible()
    page.get_by_label("Find an entity").fill("no such name")
    expect(page.get_by_text("Nothing has this name.")).to_be_visible()
    page.get_by_label("Find an entity").fill("disease 0")
    expect(page.get_by_role("option", name="disease 0")).to_be_visible()
    page.keyboard.press("Enter")
    path = page.locator(".path", has_text=MARKUP)
    expect(path.locator(".node")).to_have_text(["drug 0", MARKUP, "disease 0"])
    expect(path.locator(".edge")).to_have_text(["bindscitation: PMID:0", "associates"])
    expect(path.locator(".edge.inverse")).to_have_text(["associates"])
    expect(page.get_by_text("To record verdicts")).to_be_visible()
    assert page.locator("main img").count() == 0


def test_keyboard_accepts_rejects_and_undoes(page, drug_reasoner, start_server, verdict_path):
    page.goto(start_server(drug_reasoner) + "/#review")
    expect(page.locator("#proposals .progress")).to_have_text("6 facts")
    heads = [text.replace("drug ", "Compound::") for text in page.locator(".facts .head").all_inner_texts()]
    for key in "arau":
        page.keyboard.press(key)
    expect(page.locator("#notice")).to_contain_text("Undone")
    assert [[fact[0] for fact in facts] for facts in read_verdicts(verdict_path)] == [heads[:1], heads[1:2]]
    page.get_by_role("button", name="Update the list").click()
    expect(page.locator("#proposals .progress")).to_have_text("4 facts")


def test_failures_are_shown_and_an_unsaved_verdict_is_withdrawn(page, drug_reasoner, start_server):
    page.route("**/api/complete", lambda route: route.abort(), times=1)
    page.route("**/api/verdicts", lambda route: route.abort())
    page.goto(start_server(drug_reasoner, token=TOKEN) + "/#review")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("The server does not respond")
    page.get_by_role("button", name="Try again").click()
    page.get_by_role("button", name="Accept").click(timeout=TIMEOUT_MILLISECONDS)
    expect(page.locator("#notice")).to_contain_text("Not saved")
    expect(page.locator("#proposals .progress")).to_have_text("6 facts")

"""The pages in headless Chromium, used as a person would use them."""

import shlex

import pytest

pytest.importorskip("playwright", reason="needs the dev extra")

from playwright.sync_api import expect

from autofuse.store.catalog import compiler_version
from autofuse.store.store import Store
from benchmarks.browser import CHROMIUM, chromium, serving
from tests.store.history import MARKUP, fill
from tests.store.samples import problem, trial

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, private_database):
    """Any script error, refused resource or request to another server fails the test."""
    with serving(private_database) as site, browser.new_page(base_url=site) as page:
        complaints = []
        page.on("pageerror", complaints.append)
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        page.on("request", lambda request: request.url.startswith(site) or complaints.append(request.url))
        yield page
        assert complaints == []


@pytest.fixture
def filled(private_database):
    return fill(private_database)


def ids(page):
    return page.locator("tbody td:first-child")


def test_an_empty_database_says_what_to_run_and_is_not_created(page, private_database):
    page.goto("/")
    assert shlex.split(page.inner_text(".shell")) == ["autofuse", "tune", "workload.py", "--db", str(private_database)]
    page.get_by_role("link", name="Models").click()
    expect(page.locator("main")).to_contain_text("af.model(")
    assert not private_database.exists()


def test_the_overview_sorts_filters_and_marks(page, filled):
    page.goto("/")
    expect(ids(page)).to_have_text(["2", "3", "1", "4"])
    expect(page.locator("tbody .badge")).to_have_text(["stale", "missed"])
    expect(page.locator("tbody tr").nth(2)).to_contain_text("2.00×")

    page.get_by_role("link", name="Gain", exact=True).click()
    expect(ids(page)).to_have_text(["1", "2", "3", "4"])
    page.get_by_role("link", name="Gain").click()
    expect(ids(page)).to_have_text(["3", "2", "1", "4"])
    page.get_by_label("Filter").fill("centre h100")
    page.get_by_label("Filter").press("Enter")
    expect(ids(page)).to_have_text(["2", "1", "4"])
    page.get_by_label("State").select_option("Missed")
    expect(ids(page)).to_have_text(["4"])


def test_from_the_overview_to_why_a_schedule_won(page, filled):
    page.goto("/")
    page.get_by_role("link", name="centre").first.click()
    expect(page.locator(".graph")).to_contain_text("subtract(")
    expect(page.locator(".point:not(.hollow)")).to_have_count(2)

    page.get_by_role("link", name="float32[64, 256]", exact=True).click()
    expect(page.locator(".point")).to_have_count(6)
    expect(page.locator(".knobs .chosen").first).to_contain_text("10.0 µs")
    expect(page.locator("tr:has(.badge.good) td").first).to_have_text("3")
    expect(page.locator("#failures")).to_contain_text("crashed")

    page.locator(".point").nth(3).click()
    expect(page.locator(".listing h2")).to_have_text(["Steps", "Loop nest", "Source"])
    expect(page.locator(".tiles")).to_contain_text("2 KiB")
    expect(page.locator("#reproduce")).to_contain_text("autofuse bench --trial 4")
    assert page.locator(".listing").last.locator(".k").count() > 0

    page.get_by_label("Compared with").select_option("best")
    expect(page.locator(".diff").last.locator("th")).to_have_text(["Trial 4 · 12.0 µs", "Stored schedule · 10.0 µs"])
    expect(page.locator(".diff :is(.ours, .theirs)").first).to_be_visible()


def test_the_search_page_follows_a_running_search(page):
    store = Store()
    search = store.begin_search(problem(), compiler_version())
    page.goto("/")
    page.locator(".running a").click()
    expect(page.locator("h2 .badge.live")).to_be_visible()

    store.add_trials(search, [trial(30.0), trial(20.0)], 1.0)
    expect(page.locator(".point")).to_have_count(2)
    store.add_trials(search, [trial(10.0)], 2.0, "budget")
    expect(page.locator(".point")).to_have_count(3)
    expect(page.locator(".badge.live")).to_have_count(0)
    page.goto("/")
    expect(page.locator(".running")).to_have_count(0)


def test_a_models_fusions_are_ranked_by_their_share_of_the_step(page, filled):
    page.goto("/models")
    page.locator("a.name").click()
    expect(page.locator("tbody td:nth-child(3)")).to_have_text(["30%", "10%"])


def test_text_from_the_database_stays_text(page, filled):
    filled.offer(problem(name=MARKUP, reducer="sum"), filled.best(problem(64)))  # a second device: a legend
    for path in ("/", "/shapes/3/search", "/shapes/1/schedule?trial=7", "/models", "/models/1", "/workloads/2"):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator("main img")).to_have_count(0)
    expect(page.locator(".legend span").first).to_have_text(f"GPU {MARKUP}: tuned")

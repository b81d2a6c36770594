"""The pool browser, in real Chromium."""

import shutil

import httpx
import pytest
from playwright.sync_api import expect

from fedfill import Pool
from tests.helpers import HOSTILE, browsing, page_at

expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def served(marked_run, tmp_path_factory):
    run = shutil.copytree(marked_run, tmp_path_factory.mktemp("browsed") / "<i>run")
    with browsing(run) as address:
        yield Pool(run), address


@pytest.fixture
def pool(served):
    return served[0]


@pytest.fixture
def page(served):
    with page_at(served[1]) as page:
        yield page


def expect_tiles(place, images):
    expect(place.locator(".tile")).to_have_count(len(images))
    for each in images["id"]:
        expect(place.locator(f'[data-id="{each}"]')).to_be_visible()


def choose(page, menu, option):
    page.get_by_label(menu, exact=True).click()
    page.get_by_role("option", name=option, exact=True).click()


def slide_to_the_start(page, name):
    page.get_by_role("slider", name=name, exact=True).click(position={"x": 1, "y": 12})


def test_nothing_is_served_without_the_token(served):
    address = served[1].partition("?")[0]
    for url in (address, f"{address}?token=é&page=2", f"{address}_nicegui_ws/socket.io/"):
        assert httpx.get(url, timeout=60).status_code == 403


def test_the_slider_filters_and_search_choose_the_tiles(page, pool):
    expect_tiles(page, pool.images())
    assert all(page.eval_on_selector_all(".tile img", "all => all.map(i => i.naturalWidth)"))
    slide_to_the_start(page, "Round")
    expect_tiles(page, pool.images(1))
    page.get_by_label("Search", exact=True).fill("seven")
    expect_tiles(page, pool.images(1, label="seven"))
    page.goto(page.url.partition("?")[0])
    page.get_by_text("With those that left").click()
    choose(page, "Class", "one")
    expect_tiles(page, pool.images(everything=True, label="one"))
    client = pool.images(label="one")["clients"].iloc[-1][0]
    choose(page, "Client", client)
    expect_tiles(page, pool.images(everything=True, label="one", client=client))


def test_two_versions_side_by_side(page, pool):
    page.get_by_role("tab", name="Side by side").click()
    expect(page.locator(".version")).to_have_count(2)
    slide_to_the_start(page, "Compare with round")
    change = pool.diff(1, 3)
    for side, number, apart in ((0, 1, change.removed), (1, 3, change.added)):
        version = page.locator(".version").nth(side)
        expect(version).to_contain_text(f"After round {number}: {len(apart)} only here")
        expect_tiles(version, pool.images(number))


def test_the_lineage_shows_a_hostile_caption_as_text_and_the_button_bans(page, pool):
    image = pool.images().query("prompt_author == 'model'")["id"].iloc[0]
    page.locator(f'[data-id="{image}"]').click()
    expect(page.locator(".detail")).to_contain_text(HOSTILE)
    page.get_by_role("button", name="Ban", exact=True).click()
    page.get_by_label("Reason").fill("unreadable")
    page.get_by_role("button", name="Confirm").click()
    expect(page.locator(f'[data-id="{image}"]')).to_contain_text("banned")
    page.locator(f'[data-id="{image}"]').click()
    expect(page.locator(".detail")).to_contain_text("banned from the next round on")
    assert pool.bans()[["images", "reason"]].to_numpy().tolist() == [[[image], "unreadable"]]
    assert page.locator("img[src=x]").count() == 0
    assert page.evaluate("window.hacked") is None
    expect(page.get_by_text("<i>run")).to_be_attached()

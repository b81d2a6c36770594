"""Auditing, selecting, banning and lifting, in real Chromium."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from fedfill import Pool
from fedfill.apps.inspection.flags import FLAGS
from fedfill.data.parquet import write_parquet
from fedfill.methods.flick.client import TRAIN
from fedfill.modalities.image.decoding import decode
from fedfill.modalities.registry import IMAGE
from tests.helpers import HOSTILE, answering, browsing, page_at
from tests.test_audit import OTHER
from tests.test_browser import choose, slide_to_the_start
from tests.test_recipes import retouched

POINTS = '.map svg path[fill-opacity="0.8"][transform^="matrix(4.5"]'


@pytest.fixture(scope="module")
def served(train, digits, tmp_path_factory):
    """A pool of three pages, with wrong labels. Clients hold more, which the cap has dropped."""
    home = tmp_path_factory.mktemp("curated")
    entries = [
        replace(e, content=retouched(e.content), label=e.label if row % 4 else OTHER[e.label])
        for row, e in enumerate(digits)
    ]
    write_parquet(entries, home / "gallery.parquet", IMAGE)
    settings = [f"generator.gallery={home / 'gallery.parquet'}", "history.enabled=false"]
    settings += ["clients.count=4", "clients.per_round=4", "clients.partition=iid"]
    settings += ["flick.images_per_class=24", "flick.pool_per_class=41"]
    settings += ["flick.retrieval_threshold=1", "flick.accuracy_threshold=1"]
    train(run := home / "run", *settings)
    truth = {decode(e.content).tobytes(): d.label for e, d in zip(entries, digits, strict=True)}
    with browsing(run) as address:
        yield SimpleNamespace(run=run, settings=settings, address=address, truth=truth)


@pytest.fixture
def pool(served):
    shutil.rmtree(served.run / "bans", ignore_errors=True)
    return Pool(served.run)


@pytest.fixture
def page(served, pool):
    with page_at(served.address) as page:
        expect(page.locator(".count")).to_have_text("123 images")
        yield page


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def shown(page):
    return page.eval_on_selector_all(".tile", "all => all.map(tile => tile.dataset.id)")


def confirm(page, sentence, reason=""):
    expect(dialog := page.locator(".confirmation")).to_contain_text(sentence)
    dialog.get_by_label("Reason").fill(reason)
    press(dialog, "Confirm")
    expect(dialog).to_be_hidden()


def test_an_audit_counts_and_explains_each_flag_and_its_filter_hides_none(page, pool, served):
    shutil.rmtree(served.run / "inspection", ignore_errors=True)
    choose(page, "Audit flag", "wrong_label")
    expect(page.locator(".problem")).to_contain_text("not been audited")
    press(page, "Audit now")
    expect(page.get_by_text("Audited after round 2")).to_be_visible()
    for row, (flag, meaning) in enumerate(FLAGS.items()):
        count = len(pool.images(flag=flag, everything=True))
        expect(page.locator(".flag").nth(row)).to_have_text(f"{flag}{meaning}{count}")
    suspects = pool.images(flag="wrong_label", everything=True)
    assert 0 < suspects["in_pool"].sum() < len(suspects)
    expect(page.locator(".count")).to_have_text(f"{len(suspects)} images")
    assert set(shown(page)) == set(suspects["id"])
    texts = {each: page.locator(f'[data-id="{each}"]').inner_text() for each in suspects["id"]}
    truths = {each: served.truth[pool.show(each).picture.tobytes()] for each in texts}
    assert sum(f"it looks like {truths[each]}." in texts[each] for each in texts) > 0.7 * len(texts)
    page.locator(".flag", has_text="clip_disagrees").click()
    expect(page.get_by_label("Audit flag")).to_have_value("clip_disagrees")
    expect(page.locator(".tile").first).to_contain_text("The scorer sees")


def test_the_commands_list_and_ban_the_same_suspects(pool, served, fedfill):
    if not (served.run / "inspection/flags.json").exists():
        pool.audit()
    listed = json.loads(fedfill("pool", "list", served.run, "--flag", "wrong_label", "--json")[1])
    banned = json.loads(fedfill("pool", "ban", served.run, "--flag", "wrong_label", "--json")[1])
    assert banned["images"] == [each["id"] for each in listed]
    assert {each["in_pool"] for each in listed} == {True, False}


def test_a_client_shows_all_that_it_trains_on_and_what_is_hidden_is_counted(page, pool):
    drawn, held = (len(pool.images(everything=True, client=each)) for each in (None, "client-00"))
    expect(more := page.get_by_text(f"Show {drawn - 123} more that left the pool")).to_be_visible()
    choose(page, "Client", "client-00")
    expect(page.locator(".count")).to_have_text(f"{held} images")
    assert held > pool.images(client="client-00")["in_pool"].sum()
    expect(more).to_be_hidden()
    page.goto(page.url.partition("?")[0])
    more.click()
    expect(page.locator(".count")).to_have_text(f"{drawn} images")


def test_a_prompts_ban_is_counted_beforehand_and_a_double_click_makes_one(page, pool):
    count = len(pool.images(everything=True, label=pool.show(shown(page)[0]).facts["label"]))
    page.locator(".tile").first.click()
    press(page.locator(".detail"), "Ban")
    expect(dialog := page.locator(".confirmation")).to_contain_text("bans 1 image.")
    dialog.get_by_text("Also ban its prompt").click()
    expect(dialog).to_contain_text(f"bans {count} images and the prompt")
    dialog.get_by_role("button", name="Confirm").evaluate("it => { it.click(); it.click() }")
    expect(page.locator(".tile").first).to_contain_text("banned")
    assert pool.bans()["images"].map(len).tolist() == [count] > [41]


def test_the_view_outlasts_a_ban_and_a_reload_and_lives_in_the_address(page, pool, served):
    held = len(pool.images(client="client-01"))
    choose(page, "Client", "client-01")
    expect(page.locator(".count")).to_have_text(f"{held} images")
    page.locator(".q-pagination").get_by_text("3", exact=True).click()
    expect(page.locator(".tile")).to_have_count(held - 120)
    before = shown(page)
    page.locator(".tile").first.click()
    press(page.locator(".detail"), "Ban")
    confirm(page, "bans 1 image.")
    assert page.url.endswith("/?client=client-01&page=3")
    link = f"{served.address}&client=client-01&page=3"
    for step in (lambda: None, page.reload, lambda: page.goto(link)):
        step()
        expect(page.locator(".tile").first).to_contain_text("banned")
        expect(page.get_by_label("Client", exact=True)).to_have_value("client-01")
        assert shown(page) == before
    page.goto(f"{served.address}&page=9&round=x&label=cat")
    expect(page.locator(".tile")).to_have_count(3)
    expect(page.get_by_text("There is no such")).to_have_count(2)


def test_search_takes_whole_words_and_an_image_has_the_facts_of_its_round(page, pool):
    for text, count in (("seven", 41), ("even", 0), ("SEVEN digit", 41), ("7", 0)):
        page.get_by_label("Search", exact=True).fill(text)
        expect(page.locator(".count")).to_have_text(f"{count} images")
    dropped = pool.images(everything=True).query("not in_pool")["id"].iloc[0]
    page.get_by_label("Search", exact=True).fill(dropped)
    slide_to_the_start(page, "Round")
    page.locator(f'[data-id="{dropped}"]').click()
    expect(detail := page.locator(".detail")).to_contain_text("as ofround 1")
    expect(detail).to_contain_text("statusin the pool")
    assert "left the pool in round 2" in repr(pool.show(dropped))


def test_many_are_banned_at_once_reviewed_and_lifted(page, pool):
    first = shown(page)
    page.get_by_label(f"Select {first[1]}").click()
    page.get_by_label(f"Select {first[5]}").click(modifiers=["Shift"])
    page.get_by_label(f"Select {first[3]}").click()
    expect(bar := page.locator(".selection")).to_contain_text("4 selected")
    expect(page.get_by_role("checkbox", checked=True)).to_have_count(4)
    press(bar, "Ban")
    confirm(page, "bans 4 images.", HOSTILE)
    expect(bar).to_be_hidden()
    assert pool.bans()["images"].tolist() == [[first[row] for row in (1, 2, 4, 5)]]

    page.get_by_role("tab", name="Bans").click()
    expect(card := page.locator(".ban")).to_contain_text(HOSTILE)
    expect(card).to_contain_text("4 images, from the next round on")
    press(card, "Show")
    expect(page.locator(".count")).to_have_text("4 images")
    page.get_by_label(f"Select {first[2]}").click()
    press(bar, "Lift")
    confirm(page, "lets 1 image back", "it was fine")
    page.get_by_role("tab", name="Bans").click()
    expect(card).to_contain_text("Lifted in part from the next round on: it was fine")
    press(card, "Lift")
    confirm(page, "lets 3 images back")
    expect(card).to_contain_text("Lifted wholly")
    assert not pool.images()["banned"].any()
    assert page.evaluate("window.hacked") is None


def test_a_lasso_on_the_map_selects_the_points_inside(page, pool):
    page.get_by_role("tab", name="Map").click()
    expect(points := page.locator(POINTS)).to_have_count(123)
    points.last.click(force=True)
    expect(page.locator(".detail")).to_contain_text("gallery")
    press(page, "Close")
    page.get_by_text("Select with a lasso").click()
    expect(page.locator(".detail")).to_be_hidden()
    centres = "all => all.map(p => p.getBoundingClientRect()).map(r => r.x + r.width / 2)"
    across, box = sorted(points.evaluate_all(centres)), page.locator(".map").bounding_box()
    inside = max(range(30, 90), key=lambda row: across[row] - across[row - 1])
    left, right = box["x"] + 3, (across[inside] + across[inside - 1]) / 2
    top, bottom = box["y"] + 32, box["y"] + box["height"] - 3
    page.mouse.move(right, top)
    page.mouse.down()
    for corner in ((right, bottom), (left, bottom), (left, top), (right - 1, top)):
        page.mouse.move(*corner, steps=3)
    page.mouse.up()
    expect(bar := page.locator(".selection")).to_contain_text(f"{inside} selected")
    expect(page.locator('.map svg path[transform^="matrix(7"]')).to_have_count(inside)
    press(bar, "Ban")
    confirm(page, f"bans {inside} images.")
    assert pool.images()["banned"].sum() == inside


def test_a_ban_in_the_browser_takes_effect_in_the_next_round(pool, served, train, copy_of):
    with page_at(f"{served.address}&label=one") as page:
        press(page, "Select all")
        press(page.locator(".selection"), "Ban")
        confirm(page, "bans 41 images.")
    trained_on = {}

    def counting(client, request):
        reply = TRAIN.answer(client, request)
        trained_on[client.name] = reply.count - len(client.data.train)
        return reply

    run = copy_of(served.run)
    train(run, *served.settings, "rounds=3", tamper=answering(train=counting))
    held = {client: pool.images(client=client)["banned"] for client in trained_on}
    assert trained_on == {client: (~banned).sum() for client, banned in held.items()}
    assert [banned.any() for banned in held.values()] == [True] * 4
    assert not set(pool.images(label="one")["id"]) & set(Pool(run).images()["id"])
    assert Pool(run).bans()["since_round"].tolist() == [3]

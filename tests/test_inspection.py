"""Reading a pool, from the command and from Python."""

import json
from dataclasses import replace

import pandas as pd
import pytest

from fedfill import InputError, Pool
from fedfill.data.parquet import write_parquet
from fedfill.data.sources import list_entries
from fedfill.modalities.registry import IMAGE
from fedfill.runs.run_folder import RunFolder
from tests.helpers import HOSTILE, snapshot


@pytest.fixture
def ask(fedfill):
    def ask(*arguments):
        status, output, complaint = fedfill("pool", *arguments, "--json")
        assert status == 0, complaint
        return json.loads(output)

    return ask


def test_provenance_agrees_with_the_manifests(flick_run, ask):
    changes = [manifest.pool for manifest in RunFolder(flick_run).manifests()]
    images = ask("list", flick_run, "--all")
    assert sum(image["reused"] for image in images) > 0
    for image in images:
        got = {c for change in changes for c, ids in change.delivered.items() if image["id"] in ids}
        left = [n for n, change in enumerate(changes, start=1) if image["id"] in change.dropped]
        assert set(image["clients"]) == got
        assert image["reused"] == sum(image["id"] in change.reused for change in changes)
        assert [image["left_in_round"]] == (left or [None])
    assert [row["images"] for row in ask("versions", flick_run)] == [c.size for c in changes]
    facts = ask("show", flick_run, images[0]["id"][:6])
    assert facts["captions"][0]["client"] in RunFolder(flick_run).manifest(1).cohort
    assert (facts["prompt_author"], facts["steps"], facts["guidance"]) == ("model", 4, 2.0)
    assert all(facts[key] for key in ("prompt", "prompt_model", "model", "revision", "seed"))


def test_filters_and_word_search(marked_run, ask):
    client = RunFolder(marked_run).manifest(1).cohort[0]
    sent = RunFolder(marked_run).manifest(1).pool.delivered[client]
    assert {i["id"] for i in ask("list", marked_run, "--round", 1, "--client", client)} == set(sent)
    sevens = ask("list", marked_run, "--class", "seven")
    assert {image["label"] for image in sevens} == {"seven"}
    assert ask("search", marked_run, "SEVEN digit") == sevens
    assert ask("search", marked_run, "(.*") == []


def test_search_by_picture_finds_what_no_prompt_says(train, tmp_path, digits_file):
    train(tmp_path, f"generator.gallery={digits_file}", "flick.images_per_class=20", "rounds=1")
    pool, wish = Pool(tmp_path), "a blue digit on a yellow background"
    assert pool.search(wish, everything=True).empty
    best = pool.search(wish, everything=True, by_picture=True)["id"][:5]
    assert {pool.show(each).picture.getpixel((0, 0)) for each in best} == {(0xFA, 0xE6, 0x50)}
    assert pool.redraw(best[0]).largest_difference == 0


def test_diff_of_two_rounds_and_of_two_runs(marked_run, flick_run, ask):
    first, last = (set(Pool(marked_run).images(number)["id"]) for number in (1, 3))
    found = ask("diff", marked_run, 1, "round-3")
    assert {image["id"] for image in found["added"]} == last - first != set()
    assert {image["id"] for image in found["removed"]} == first - last != set()
    assert all(r["before"] + r["added"] - r["removed"] == r["after"] for r in found["by_class"])
    assert found == ask("diff", marked_run, 1)
    across = ask("diff", marked_run, flick_run)
    assert across["settings"]["flick.retrieval_threshold"][0] == 1
    assert across == ask("diff", marked_run, 3, f"{flick_run}@3")


def test_an_image_is_redrawn_from_its_record(flick_run, ask, tmp_path):
    image = Pool(flick_run).images()["id"][2]
    assert ask("redraw", flick_run, image, "--out", tmp_path / "again.png")["same"]
    assert (tmp_path / "again.png").exists()


def test_redraw_notices_another_seed_or_other_weights(flick_run, copy_of, fedfill):
    from fedfill.runs.pool.samples import read_table, write_table

    folder = RunFolder(copy_of(flick_run))
    table, image = read_table(folder, 1), Pool(flick_run).images(1)["id"][0]
    for column, value, status in (("seed", 1, 1), ("revision", "other", 2)):
        place = table.schema.get_field_index(column)
        write_table(folder, 1, table.set_column(place, column, [[value] * len(table)]))
        assert fedfill("pool", "redraw", folder.url, image)[0] == status


@pytest.mark.parametrize("layout", ["folders", "parquet"])
def test_exports_read_back_without_captions_or_banned_images(marked_run, copy_of, tmp_path, layout):
    pool = Pool(copy_of(marked_run))
    banned, *kept = pool.images()["id"]
    pool.ban([banned])
    assert pool.export(tmp_path / "out", format=layout) == len(kept)
    entries = list_entries(str(tmp_path / "out"), IMAGE)
    content = [e.content if layout == "parquet" else e.content.read_bytes() for e in entries]
    expected = [(pool.show(each).facts["label"], pool.show(each).content) for each in kept]
    assert sorted(zip((e.label for e in entries), content, strict=True)) == sorted(expected)
    assert f"{len(kept)} images" in (tmp_path / "out/README.md").read_text()

    def described(out):
        if layout == "parquet":
            return str(pd.read_parquet(out / "train.parquet").drop(columns="image").to_dict())
        return (out / "metadata.jsonl").read_text()

    pool.export(tmp_path / "private", format=layout, captions=True)
    assert "client-" in described(tmp_path / "private")
    assert "client-" not in described(tmp_path / "out")
    with pytest.raises(InputError, match="not empty"):
        pool.export(tmp_path / "out")


def test_hostile_class_names_stay_inside_an_export(train, tmp_path, digits):
    names = {"zero": "../../escape", "one": "..", "seven": "<b>|x"}
    write_parquet(
        [replace(e, label=names[e.label]) for e in digits], tmp_path / "data.parquet", IMAGE
    )
    train(tmp_path / "run", f"data.train={tmp_path / 'data.parquet'}", "rounds=1")
    out, before = tmp_path / "a/b/out", snapshot(tmp_path)
    count = Pool(tmp_path / "run").export(out)
    assert all(out in path.parents for path in snapshot(tmp_path).keys() - before.keys())
    assert len(list(out.glob("*/*.png"))) == count
    assert len([path for path in out.iterdir() if path.is_dir()]) == 3
    assert "<b>" not in (out / "README.md").read_text()


def test_hostile_captions_stay_text_in_terminals_and_notebooks(marked_run, fedfill):
    pool = Pool(marked_run)
    image = pool.images(everything=True).query("prompt_author == 'model'")["id"].iloc[0]
    assert HOSTILE in pool.show(image).facts["captions"][0]["text"]
    assert "\x1b" not in fedfill("pool", "show", marked_run, image)[1]
    assert "&lt;img src=x" in pool.show(image)._repr_html_()
    assert pool.pictures(pool.images(), most=4)._repr_html_().count("<img") == 4


@pytest.mark.parametrize("command", ["versions", "list", "diff 1 2", "search digit", "bans"])
def test_tables_print_for_runs_with_and_without_images(
    flick_run, train, tmp_path, fedfill, command
):
    train(tmp_path, recipe="fedavg")
    name, *rest = command.split()
    for run in (flick_run, tmp_path):
        status, output, _ = fedfill("pool", name, run, *rest)
        assert (status, "─" in output) == (0, True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("list --round 9", "has no round 9. It has rounds 1 to 3"),
        ("diff 0 1", "has no round 0"),
        ("diff nowhere", "neither a round's number nor a run folder"),
        ("list --class sevn", "Did you mean seven"),
        ("list --flag blank", "not been audited"),
        ("show zzz", "has no image zzz"),
        ("ban zzz", "has no image zzz"),
        ("ban", "Nothing to ban"),
        ("push", "Say where to push"),
        ("push --remote s3://key:word@bucket", "no password"),
    ],
)
def test_bad_requests_are_explained(flick_run, copy_of, fedfill, command, message):
    name, *rest = command.split()
    status, _, complaint = fedfill("pool", name, copy_of(flick_run), *rest)
    assert (status, message in complaint) == (2, True)

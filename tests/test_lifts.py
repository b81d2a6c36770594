"""Lifting a ban, by its effect on later rounds and on what is stored."""

import json

import dvc.api
import pytest

from fedfill import InputError, Pool
from fedfill.methods.flick.client import TRAIN
from fedfill.runs.copies import write_copy
from fedfill.runs.pool.ledger import Ledger
from fedfill.runs.pool.stock import take_stock
from fedfill.runs.run_folder import RunFolder
from fedfill.runs.stints import PLAN_FILE, Plan, Verdict, stint_file
from fedfill.storage.store import Store
from tests.consortium import OVER_SITES
from tests.helpers import SITES, answering, snapshot
from tests.test_curation import held_by_clients, holding


def stock_of(run, rewind_to=None):
    """What the next round would start from."""
    folder = RunFolder(run)
    return take_stock(folder, Ledger().advance(folder, folder.rounds_done()), rewind_to)


@pytest.fixture(scope="module")
def slipped(train, tmp_path_factory):
    """Two images are banned after round 1, and one of them is let back while round 2 runs."""
    run, trained_on = tmp_path_factory.mktemp("lifts") / "run", {}
    roomy = ["clients.per_round=8", "flick.pool_per_class=9", "workers=1", "sharing.captions=false"]
    train(run, *roomy, "rounds=1")
    pool = Pool(run)
    back, out = pool.images()["id"][:2]
    pool.ban([back, out], reason="smudged")

    def counting(client, request):
        if client.round == 2 and pool.bans()["lifted"].isna().all():
            pool.lift(back, reason="a private slip")
        reply = TRAIN.answer(client, request)
        trained_on[client.name, client.round] = reply.count - len(client.data.train)
        return reply

    train(run, *roomy, "rounds=3", tamper=answering(train=counting))
    return run, back, out, trained_on


def test_an_image_is_back_in_the_pool_and_in_training_from_the_next_round(slipped):
    run, back, out, trained_on = slipped
    pool = Pool(run)
    assert [back in set(pool.images(n)["id"]) for n in (1, 2, 3)] == [True, False, True]
    assert (back in held_by_clients(run), out in held_by_clients(run)) == (True, False)
    for (client, number), count in trained_on.items():
        sent = pool.images(number - 1, client=client, everything=True)
        assert count == len(sent) - {2: 2, 3: 1}[number]
    assert pool.versions()["images"].tolist() == [len(pool.images(n)) for n in (1, 2, 3)]
    (row,) = pool.bans().to_dict("records")
    assert (row["images"], row["covers"], row["lifted"]) == ([back, out], [out], "in part")
    assert (row["since_round"], row["lifted_since_round"]) == (2, 3)
    assert (row["reason"], row["lift_reason"]) == ("smudged", "a private slip")


def test_a_lift_is_versioned_verified_and_withheld_like_a_ban(slipped, copy_of, fedfill, tmp_path):
    run = copy_of(slipped[0])
    (record,) = run.glob("bans/lifted/*")
    versions = dvc.api.DVCFileSystem(str(run / "history"), rev="round-3")
    assert any(path.endswith(record.name) for path in versions.find("bans"))
    write_copy(RunFolder(run), Store(tmp_path / "copy"))
    assert holding(snapshot(tmp_path / "copy"), b"a private slip") == []
    assert Pool(tmp_path / "copy").bans()["covers"].tolist() == [[slipped[2]]]
    record.unlink()
    status, output, complaint = fedfill("verify", run)
    assert status != 0
    assert record.name in output + complaint
    assert fedfill("verify", run, "--repair")[0] == 0
    assert record.exists()


@pytest.mark.parametrize(("number", "banned"), [(1, 0), (2, 2), (3, 1)])
def test_a_fork_has_the_bans_and_lifts_of_its_round(slipped, fedfill, tmp_path, number, banned):
    options = ["--round", number, "--out", tmp_path / "fork", "--set", f"rounds={number}"]
    status, _, complaint = fedfill("fork", slipped[0], *options)
    assert status == 0, complaint
    assert Pool(tmp_path / "fork").images(everything=True)["banned"].sum() == banned
    assert len(stock_of(tmp_path / "fork").withdrawn) == banned


def test_the_command_lifts_a_ban_once_and_an_image_stays_out_under_another(
    slipped, copy_of, fedfill
):
    run, out = copy_of(slipped[0]), slipped[2]
    first, prompt = Pool(run).bans()["id"][0], Pool(run).show(out).facts["prompt"]
    second = json.loads(fedfill("pool", "ban", run, "--prompt", prompt, "--json")[1])
    assert "Lifted for 0 images" in fedfill("pool", "lift", run, first)[1]
    assert set(stock_of(run).withdrawn) == set(second["images"])
    assert (stock_of(run).returned, len(stock_of(run).banned_prompts)) == ([], 1)
    assert "which leaves 0 banned" in fedfill("pool", "lift", run, second["id"])[1]
    stock = stock_of(run)
    assert (stock.returned, stock.restored) == ([out], [out])
    assert stock.withdrawn == stock.banned_prompts == []
    assert fedfill("pool", "bans", run)[1].count("wholly") == 2
    for wrong, why in ((first, "already"), ("ban-0", "no ban ban-0"), (out, "No ban covers")):
        with pytest.raises(InputError, match=why):
            Pool(run).lift(wrong)


def test_what_the_cap_a_purge_or_a_rejected_stint_took_does_not_come_back(marked_run, copy_of):
    folder = RunFolder(run := copy_of(marked_run))
    images = (pool := Pool(run)).images(everything=True).set_index("id", drop=False)
    ban = pool.ban(images)
    stock, last = stock_of(run), folder.manifest(3)
    change = last.pool.model_validate({"withdrawn": stock.newly_withdrawn, "bans": stock.new_bans})
    folder.round(4).save("manifest.json", last.model_copy(update={"round": 4, "pool": change}))
    folder.write("rounds/0004/checkpoint.safetensors", folder.read("model/model.safetensors"))
    pool.lift(ban.id)
    assert stock_of(run).returned == sorted(images["id"])
    assert stock_of(run).restored == images.query("in_pool")["id"].tolist() != images["id"].tolist()

    promoted = Verdict(outcome="promoted", reason="", last_round=1)
    folder.save(stint_file(1, "verdict.json"), promoted)
    for number, (first, parent) in enumerate([(1, None), (2, 1), (4, 1)], start=1):
        folder.save(stint_file(number, PLAN_FILE), Plan(first_round=first, parent=parent))
    kept = images.query("round == 1")["id"]
    assert stock_of(run).returned == sorted(kept) != sorted(images["id"])

    captioned = (pool.show(each).facts["captions"] for each in kept)
    pool.purge(next(filter(None, captioned))[0]["client"])
    left = set(pool.images(everything=True)["id"])
    assert stock_of(run).returned == sorted(left & set(kept)) != sorted(kept)


def test_sites_that_stay_connected_get_the_image_again(consortium, train, digits, tmp_path):
    run, held = tmp_path / "run", {}

    def curating(respond, call, request):
        reply = respond(call, request)
        if call.operation == "train":
            inbox = consortium.home.glob(f"{SITES[0]}/runs/*/received/*")
            held[call.round] = b"".join(path.read_bytes() for path in inbox)
            if call.round == 2:
                held["ban"] = Pool(run).ban(Pool(run).images(client=SITES[0])[:1])
            if call.round == 3:
                Pool(run).lift(held["ban"].id)
        return reply

    consortium.site(SITES[0], consortium.data(SITES[0], digits), around=curating)
    consortium.site(SITES[1], consortium.data(SITES[1], digits))
    train(run, *OVER_SITES, "clients.per_round=2", "rounds=4", "flick.retrieval_threshold=1")
    (image,) = held["ban"].images
    assert [image.encode() in held[number] for number in (2, 3, 4)] == [True, False, True]
    assert RunFolder(run).manifest(4).pool.returned == [image]

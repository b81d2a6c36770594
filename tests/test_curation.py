"""Bans, purges and forks, by their effect on later rounds and on what is stored."""

import io
import json

import dvc.api
import pyarrow.parquet as pq
import pytest

from fedfill import InputError, Pool
from fedfill.methods.flick.client import TRAIN
from fedfill.runs.run_folder import RunFolder
from fedfill.storage.message import Message
from tests.helpers import MARKED, answering, call, git, mark, snapshot, weights_of


def held_by_clients(run):
    folder, deliveries = RunFolder(run), run.glob("clients/*/received/*")
    keys = (str(path.relative_to(run)) for path in deliveries)
    return [each for key in keys for each in Message.read(folder, key).fields["ids"]]


def holding(files, *needles):
    """The names of the files that hold any of these, even compressed inside Parquet."""

    def readable(content):
        if content.startswith(b"PAR1"):
            return repr(pq.read_table(io.BytesIO(content)).to_pylist()).encode()
        return content

    return [name for name, content in files.items() if any(n in readable(content) for n in needles)]


def test_a_banned_image_leaves_the_pool_and_the_training_of_the_next_round(train, tmp_path):
    everyone, trained_on = ["clients.per_round=8", "rounds=1"], {}
    train(tmp_path, *everyone)
    pool = Pool(tmp_path)
    before = pool.images()
    banned = before["id"][0]
    assert banned in held_by_clients(tmp_path)
    pool.ban(banned[:8], reason="smudged")
    assert pool.bans()["since_round"].isna().all()

    def counting(client, request):
        reply = TRAIN.answer(client, request)
        trained_on[client.name] = reply.count - len(client.data.train)
        return reply

    train(tmp_path, *everyone, "rounds=2", tamper=answering(train=counting))
    assert set(trained_on.values()) == {len(before) - 1}
    assert banned not in held_by_clients(tmp_path) + pool.images()["id"].tolist()
    assert banned in pool.images(1)["id"].tolist()
    assert pool.bans()[["since_round", "reason"]].to_numpy().tolist() == [[2, "smudged"]]
    assert pool.show(banned).facts["withdrawn_in_round"] == 2
    assert dvc.api.DVCFileSystem(str(tmp_path / "history"), rev="round-2").find("bans")


def test_a_ban_made_during_a_round_holds_from_the_next(train, tmp_path):
    def banning(client, request):
        if client.round == 2 and not (tmp_path / "bans").exists():
            Pool(tmp_path).ban(prompt="A handwritten  DIGIT one")
        return TRAIN.answer(client, request)

    train(tmp_path, "rounds=4", "workers=1", "clients.per_round=8", tamper=answering(train=banning))
    ones = Pool(tmp_path).images(everything=True, label="one")
    assert set(ones["round"]) == {1, 2}
    assert ones["banned"].all()
    assert set(ones["withdrawn_in_round"]) == {3}
    assert set(Pool(tmp_path).images()["label"]) == {"zero", "seven"}


def test_the_language_model_cannot_bring_a_banned_prompt_back(flick_run, train, tmp_path):
    script = json.loads((flick_run / "rounds/0002/prompts.json").read_text())
    coming = {prompt["text"] for prompt in script["prompts"]}  # in round 2, if nothing is banned
    train(tmp_path, "rounds=1", "prompts.writer=transformers")
    for prompt in coming:
        Pool(tmp_path).ban(prompt=prompt)
    summary = train(tmp_path, "rounds=2", "prompts.writer=transformers")
    assert summary["prompt_faults"]["banned"] >= len(coming) > 0
    assert len(Pool(tmp_path).images()) > 0
    assert coming.isdisjoint(Pool(tmp_path).images()["prompt"])


def test_a_purge_reaches_the_run_its_history_the_project_and_every_remote(
    marked_run, copy_of, tmp_path, s3, train, fedfill
):
    project, published = tmp_path / "project", tmp_path / "published.git"
    run = copy_of(marked_run, "project/run")
    git("init", cwd=project)
    git("init", "--bare", published, cwd=tmp_path)
    call("dvc", "init", cwd=project)
    call("dvc", "remote", "add", "-d", "own", tmp_path / "projects-remote", cwd=project)
    call("dvc", "add", "run", cwd=project)
    call("dvc", "push", cwd=project)
    pool = Pool(run)
    images = pool.images(everything=True)
    lineages = [pool.show(each) for each in images["id"]]
    client = next(each for each in lineages if each.facts["captions"]).facts["captions"][0][
        "client"
    ]
    derived = [e for e in lineages if any(c["client"] == client for c in e.facts["captions"])]
    pool.ban(prompt=derived[0].facts["prompt"])
    pool.push(remote=str(tmp_path / "former-remote"))
    pool.push(remote="s3://pools/purged", endpoint_url=s3.url, git=str(published))
    Pool.pull(tmp_path / "colleague", git=str(published))
    call("dvc", "checkout", cwd=run / "history")

    def everywhere():
        return snapshot(tmp_path) | s3.files.cat(s3.files.find("pools/purged"))

    needles = [mark(client).encode(), *(repr(each.content)[2:-1].encode() for each in derived)]
    found = " ".join(map(str, holding(everywhere(), *needles)))
    for place in ("project/.dvc", "projects-remote", "former-remote", "pools/", "history/pool"):
        assert place in found
    before = snapshot(run)
    assert pool.purge(client, dry_run=True).images == [each.facts["id"] for each in derived]
    assert snapshot(run) == before

    status, output, _ = fedfill("pool", "purge", run, client, "--json")
    report = json.loads(output)
    Pool.pull(tmp_path / "colleague")
    assert (status, holding(everywhere(), *needles)) == (0, [])
    assert report["checkpoints_influenced"] == [1, 2, 3]
    assert set(report["images"]).isdisjoint(held_by_clients(run))
    assert pool.bans()["prompt"].isna().all()
    others = set(images["id"]) - set(report["images"])
    assert set(pool.images(everything=True)["id"]) == others != set()
    assert holding(everywhere(), b"secret")
    assert pool.purge(client).images == report["images"]

    call("dvc", "get", published.as_uri(), "pool", "--rev", "round-1", "-o", "got", cwd=tmp_path)
    first = set(pq.read_table(tmp_path / "got")["id"].to_pylist())
    assert first == set(pool.images(1, everything=True)["id"])

    train(run, *MARKED, "rounds=7")
    later = [n for n in range(4, 8) if client in RunFolder(run).manifest(n).cohort]
    assert later
    assert client not in (run / f"rounds/{later[0]:04}/prompts.json").read_text()


def test_a_purge_that_cannot_reach_a_remote_says_so_and_can_be_finished(
    marked_run, copy_of, tmp_path
):
    run, published = copy_of(marked_run), tmp_path / "published.git"
    client = RunFolder(run).manifest(1).cohort[0]
    git("init", "--bare", published, cwd=tmp_path)
    Pool(run).push(remote=str(tmp_path / "remote"), git=str(published))
    away = published.rename(tmp_path / "away.git")
    with pytest.raises(InputError, match="purge is not complete"):
        Pool(run).purge(client)
    assert not holding(snapshot(tmp_path), mark(client).encode())
    away.rename(published)
    Pool(run).purge(client)
    assert Pool.pull(tmp_path / "new", git=str(published)).images(1).equals(Pool(run).images(1))


def test_a_purge_waits_for_the_run_and_knows_its_clients(train, tmp_path):
    def purging(_):
        with pytest.raises(InputError, match="Another run is writing"):
            Pool(tmp_path).purge("client-00")

    train(tmp_path, recipe="fedavg", tamper=purging)
    with pytest.raises(InputError, match="Did you mean client-01"):
        Pool(tmp_path).purge("Client_01")
    assert Pool(tmp_path).purge("client-01").checkpoints_influenced == []


def test_a_fork_repeats_its_parent_unless_a_setting_differs(
    prefect_api, flick_run, copy_of, tmp_path, fedfill
):
    parent = copy_of(flick_run)
    Pool(parent).ban(Pool(parent).images(1))  # made after the fork's round, so not inherited
    before = snapshot(parent)
    fork = ["fork", parent, "--round", 1, "--out"]
    assert fedfill(*fork, tmp_path / "same")[0] == 0
    assert fedfill(*fork, tmp_path / "other", "--set", "flick.fine_tune=false")[0] == 0
    assert weights_of(parent) == weights_of(tmp_path / "same") != weights_of(tmp_path / "other")
    assert Pool(parent).diff(1, 1, other=Pool(tmp_path / "other")).added.empty
    assert fedfill(*fork, tmp_path / "plain", "--preset", "fedavg")[0] == 0
    assert fedfill(*fork, tmp_path / "plain", "--preset", "fedavg", "--set", "rounds=4")[0] == 0
    assert Pool(tmp_path / "plain").versions()["added"].tolist()[1:] == [0, 0, 0]
    assert snapshot(parent) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--round", 9], "has no round 9. It has rounds 1 to 3"),
        (["--round", 1], "checkpoint of round 1 was not kept. Rounds that have one: 2, 3"),
        (["--round", 2, "--set", "model.image_size=16"], "must stay as they were"),
    ],
)
def test_an_impossible_fork_is_refused(train, tmp_path, fedfill, options, message):
    train(tmp_path / "run", "rounds=3", "history.keep_checkpoints=2", recipe="fedavg")
    status, _, complaint = fedfill("fork", tmp_path / "run", "--out", tmp_path / "fork", *options)
    assert (status, message in complaint) == (2, True)
    assert not (tmp_path / "fork").exists()

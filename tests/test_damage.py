"""No command builds on, records or erases a damaged run, and one command makes it whole again."""

import json
import random
import re
import shutil

import pytest

from fedfill import InputError, Pool
from fedfill.storage.store import Store
from tests.helpers import as_options, git, snapshot, weights_of

TINY = ("model.image_size=8", "flick.fine_tune_steps=2", "generator.steps=1")
TINY += ("flick.images_per_class=1", "flick.retrieval_threshold=1")


def cut(content, chance):
    return content[: len(content) // 2]


def zeroed(content, chance):
    start = chance.randrange(max(1, len(content) - 4096))
    return content[:start] + bytes(len(content[start : start + 4096])) + content[start + 4096 :]


def edited(content, chance):
    """Another digit in a text, or another bit in anything else, so that it still parses."""
    digits = [found.start() for found in re.finditer(rb"(?<=[ .])[2-9]", content)]
    is_text = digits and b"\0" not in content
    place = chance.choice(digits) if is_text else chance.randrange(len(content) // 2, len(content))
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


def deleted(content, chance):
    return None


HARMS = (deleted, cut, zeroed, edited)


def harm(path, how, seed=0):
    before = path.read_bytes()
    path.unlink()  # Git's objects are read-only
    if (content := how(before, random.Random(f"{seed} {path.name}"))) is not None:
        assert content != before
        path.write_bytes(content)


def contents(run):
    files = {str(path.relative_to(run)): content for path, content in snapshot(run).items()}
    return {key: content for key, content in files.items() if "/.dvc/tmp/" not in key}


@pytest.fixture(scope="module")
def sound(train, tmp_path_factory):
    """Three rounds, of which the last applied a ban."""
    out = tmp_path_factory.mktemp("sound") / "run"
    train(out, *TINY)
    Pool(out).ban(Pool(out).images()["id"][:1].tolist())
    train(out, *TINY, "rounds=3")
    return out


@pytest.fixture
def resume(fedfill, prefect_api, small):
    def resume(run, *assignments):
        options = as_options([*small, *TINY, "rounds=4", *assignments])
        return fedfill("run", "--preset", "demo", *options, "--out", run)

    return resume


@pytest.fixture
def commands(fedfill, resume, sound, digits_file):
    """By name: how to call it on a run, with a place for its output, and what came of it."""
    image = Pool(sound).images()["id"].iloc[-1]
    client = json.loads((sound / "rounds/0001/manifest.json").read_text())["cohort"][0]

    def printed(run, out, output):
        return output.replace(str(run), "RUN").replace(str(out), "OUT")

    def images(run, out, output):
        return Pool(run).images(everything=True).to_json()

    return {
        "run": (lambda run, out: resume(run), lambda run, *_: weights_of(run)),
        "fork": (
            lambda run, out: fedfill("fork", run, "--round", 3, "--out", out),
            lambda run, out, _: weights_of(out),
        ),
        "report": (
            lambda run, out: fedfill("report", run, "--out", out),
            lambda run, out, _: (out / "metrics.json").read_text(),
        ),
        "evaluate": (lambda run, out: fedfill("evaluate", run, digits_file, "--json"), printed),
        "versions": (lambda run, out: fedfill("pool", "versions", run, "--json"), printed),
        "list": (lambda run, out: fedfill("pool", "list", run, "--all", "--json"), printed),
        "export": (
            lambda run, out: fedfill("pool", "export", run, out),
            lambda run, out, _: {path.name: png for path, png in pictures(out)},
        ),
        "ban": (
            lambda run, out: fedfill("pool", "ban", run, image, "--json"),
            lambda run, out, output: json.loads(output)["images"],
        ),
        "purge": (lambda run, out: fedfill("pool", "purge", run, client), images),
        "push": (
            lambda run, out: fedfill("pool", "push", run, "--remote", out, "--json"),
            lambda run, out, output: json.loads(output)["files"],
        ),
        "pull": (lambda run, out: fedfill("pool", "pull", run), lambda run, *_: essentials(run)),
    }


def pictures(folder):
    return ((path, path.read_bytes()) for path in folder.rglob("*.png"))


def essentials(run):
    made_again = ("history/", "damaged/", "live/", "report.html", "costs.csv")
    made_again += ("inspection/private-report.html",)
    return {
        key: content
        for key, content in contents(run).items()
        if not key.startswith(made_again) and "/received/" not in key
    }


FILES = (
    "run.json",
    "settings.yaml",
    "summary.json",
    "model/model.json",
    "model/model.safetensors",
    "pool/round-0001.parquet",
    "rounds/0002/manifest.json",
    "rounds/0003/manifest.json",
    "rounds/0001/prompts.json",
    "rounds/0003/checkpoint.safetensors",
    "bans/*.json",
    "clients/*/received/*",
)
RESULTS_WHEN_SOUND = {}


@pytest.mark.parametrize("pattern", FILES)
def test_each_command_gives_the_right_result_or_names_the_damaged_file(
    sound, commands, fedfill, tmp_path, pattern
):
    """Every command meets every kind of file, under harms that take turns."""
    file, run, out = (
        str(min(sound.glob(pattern)).relative_to(sound)),
        tmp_path / "run",
        tmp_path / "out",
    )

    def fresh():
        for folder in (run, out):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(sound, run)

    for turn, (name, (call, result)) in enumerate(commands.items(), start=FILES.index(pattern)):
        if name not in RESULTS_WHEN_SOUND:
            fresh()
            status, output, complaint = call(run, out)
            assert status == 0, complaint
            RESULTS_WHEN_SOUND[name] = result(run, out, output)
        fresh()
        harm(run / file, how := HARMS[turn % len(HARMS)], turn)
        before = contents(run)
        status, output, complaint = call(run, out)
        case = f"{name}, {how.__name__}: {complaint}"
        if status == 0:
            assert result(run, out, output) == RESULTS_WHEN_SOUND[name], case
        else:
            assert (status, file in complaint, "--repair" in complaint) == (2, True, True), case
            assert contents(run) == before, case
            assert not list(out.glob("*")), case

    for how in HARMS:
        fresh()
        harm(run / file, how)
        left = contents(run).get(file)
        if left is not None or "received" not in file:
            status, output, _ = fedfill("verify", run, "--json")
            assert (status, [f["path"] for f in json.loads(output)["faults"]]) == (2, [file]), how
        assert fedfill("verify", run, "--repair")[0] == 0, how
        assert essentials(run) == essentials(sound), how
        assert [path.read_bytes() for path in run.glob(f"damaged/*/{file}")] == [left] * bool(left)


def history_files(run):
    cache = run / "history/.dvc/cache/files/md5"
    copies = {path.read_bytes(): path for path in cache.glob("*/*")}
    return {
        "git objects": [path for path in run.glob("history/.git/objects/**/*") if path.is_file()],
        "git branch": [run / "history/.git/refs/heads/main"],
        "listings": list(cache.glob("*/*.dir")),
        "a copy": [copies[(run / "pool/round-0001.parquet").read_bytes()]],
    }


@pytest.mark.parametrize("part", ["git objects", "git branch", "listings", "a copy"])
def test_a_damaged_history_is_named_and_rebuilt_from_the_folder(
    sound, copy_of, fedfill, tmp_path, part
):
    run = copy_of(sound)
    for path in history_files(run)[part]:
        harm(path, lambda *_: b"")
    before = contents(run)
    for command in (("pool", "push", run, "--remote", tmp_path / "remote"), ("verify", run)):
        status, _, complaint = fedfill(*command)
        assert (status, "history" in complaint, "--repair" in complaint) == (2, True, True)
    assert contents(run) == before
    assert fedfill("verify", run, "--repair")[0] == 0
    assert Pool(run).versions().equals(Pool(sound).versions())  # with every checkpoint
    assert essentials(run) == essentials(sound)


@pytest.mark.parametrize("pattern", [".git/objects/*/*", ".dvc/config", ".dvc/outbox.json"])
def test_a_repaired_history_is_pushed_where_it_was(sound, copy_of, fedfill, tmp_path, pattern):
    run, published = copy_of(sound), tmp_path / "published.git"
    git("init", "--bare", published, cwd=tmp_path)
    Pool(run).push(remote=str(tmp_path / "remote"), git=str(published))
    for path in run.glob(f"history/{pattern}"):
        harm(path, lambda *_: b"[")
    assert fedfill("verify", run)[0] == 2
    assert fedfill("verify", run, "--repair")[0] == 0
    assert Pool(run).push().published
    assert len(Pool.pull(tmp_path / "pulled", git=str(published)).images())
    assert fedfill("verify", tmp_path / "pulled")[0] == 0


def test_an_old_checkpoint_without_a_copy_is_given_up(sound, copy_of, fedfill, tmp_path):
    run = copy_of(sound)
    seal = json.loads((run / "rounds/0001/manifest.json").read_text())["checkpoint"].encode()
    (copy,) = (p for p in run.glob("history/.dvc/cache/*/*/*/*") if seal in p.read_bytes()[:200])
    harm(copy, zeroed)
    status, _, complaint = fedfill("fork", run, "--round", 1, "--out", tmp_path / "fork")
    assert (status, "checkpoint of round 1" in complaint) == (2, True)
    status, output, _ = fedfill("verify", run, "--repair")
    assert (status, "lost" in output) == (0, True)
    assert Pool(run).versions()["checkpoint"].tolist() == [False, True, True]


def test_a_file_that_folder_and_history_have_lost_comes_from_the_remote(
    sound, copy_of, fedfill, tmp_path
):
    run, weights = copy_of(sound), weights_of(sound)
    Pool(run).push(remote=str(tmp_path / "remote"))
    for path, content in snapshot(run).items():
        if content == weights:
            harm(path, cut)
    assert fedfill("verify", run, "--repair")[0] == 0
    assert weights_of(run) == weights


def test_a_repair_brings_back_and_keeps_nothing_that_a_purge_erased(sound, copy_of, fedfill):
    run, file = copy_of(sound), "rounds/0001/prompts.json"
    client = json.loads((run / file).read_text())["captions"][0]["client"]
    harm(run / file, edited)
    assert fedfill("verify", run, "--repair")[0] == 0
    Pool(run).purge(client)
    purged = (run / file).read_bytes()
    shutil.copy(sound / file, run / file)  # as from an old backup
    assert fedfill("verify", run, "--repair")[0] == 0
    assert (run / file).read_bytes() == purged
    assert not list(run.glob("damaged/**/*.json"))


@pytest.mark.parametrize("pattern", FILES[:-1])
def test_damage_is_found_without_a_history(sound, copy_of, fedfill, resume, pattern):
    run = copy_of(sound)
    shutil.rmtree(run / "history")
    path = min(run.glob(pattern))
    file, intact = str(path.relative_to(run)), path.read_bytes()
    # Without its summary, a run is merely unfinished.
    for how in HARMS[file == "summary.json" :]:
        harm(path, how)
        for status, _, complaint in (fedfill("verify", run), resume(run, "history.enabled=false")):
            assert (status, file in complaint) == (2, True), how
        path.write_bytes(intact)


def test_without_a_history_a_model_is_exported_again(sound, copy_of, fedfill, resume):
    run = copy_of(sound)
    shutil.rmtree(run / "history")
    harm(run / "model/model.safetensors", zeroed)
    assert fedfill("verify", run, "--repair")[0] == 0
    assert resume(run, "rounds=3", "history.enabled=false")[0] == 0
    assert weights_of(run) == weights_of(sound)

    harm(run / "rounds/0002/manifest.json", deleted)
    status, _, complaint = fedfill("verify", run, "--repair")
    assert (status, "rounds/0002/manifest.json is missing" in complaint) == (2, True)


def test_plug_ins_are_restored_and_a_clients_memory_begins_afresh(
    train, fedfill, digits_file, tmp_path
):
    run, recipe = tmp_path / "run", "fedavg scaffold hpfl"
    train(run, *TINY, "clients.per_round=8", recipe=recipe)
    whole = essentials(run)
    plug_in, memory = map(min, map(run.glob, ("model/plugins/*.safetensors", "*/*/memory/2.*")))
    for how in HARMS:
        harm(plug_in, how)
        status, _, complaint = fedfill("evaluate", run, digits_file)
        assert (status, plug_in.name in complaint) == (2, True), how
        assert fedfill("verify", run, "--repair")[0] == 0
        assert essentials(run) == whole
    harm(memory, zeroed)
    with pytest.raises(InputError, match=str(memory.relative_to(run))):
        train(run, *TINY, "rounds=3", "clients.per_round=8", recipe=recipe)
    assert "begins afresh" in fedfill("verify", run, "--repair")[1]
    train(run, *TINY, "rounds=3", "clients.per_round=8", recipe=recipe)
    assert "begin afresh" in (run / "rounds/0003/manifest.json").read_text()


def test_a_fork_that_was_cut_short_is_made_again(sound, fedfill, resume, tmp_path, monkeypatch):
    def full(store, key, content, write=Store.write):
        if key == "rounds/0001/manifest.json":
            raise OSError("No space left on device")
        write(store, key, content)

    command = ("fork", sound, "--round", 3, "--out", tmp_path / "fork")
    with monkeypatch.context() as patch:
        patch.setattr(Store, "write", full)
        assert fedfill(*command)[0] == 1
    assert "Repeat `fedfill fork`" in resume(tmp_path / "fork")[2]
    assert fedfill(*command)[0] == 0
    assert weights_of(tmp_path / "fork") == weights_of(sound)


def test_lost_settings_let_no_other_settings_in(sound, copy_of, resume):
    (run := copy_of(sound)).joinpath("settings.yaml").unlink()
    status, _, complaint = resume(run, "training.learning_rate=0.5")
    assert (status, "training.learning_rate was" in complaint) == (2, True)


def test_the_last_manifest_of_an_unfinished_run_is_missed(sound, copy_of, fedfill):
    run = copy_of(sound)
    (run / "summary.json").unlink()
    (run / "rounds/0003/manifest.json").unlink()
    status, _, complaint = fedfill("pool", "list", run)
    assert (status, "rounds/0003/manifest.json is missing" in complaint) == (2, True)


def test_damage_during_a_run_is_not_recorded(train, tmp_path, monkeypatch):
    def spoiling(store, key, content, write=Store.write):
        spoilt = store.url.endswith("0002") and key == "checkpoint.safetensors"
        write(store, key, content[:-4096] + bytes(4096) if spoilt else content)

    monkeypatch.setattr(Store, "write", spoiling)
    for history in ("true", "false"):
        with pytest.raises(InputError, match=r"0002/checkpoint\.safetensors is damaged"):
            train(tmp_path / history, *TINY, f"history.enabled={history}", recipe="fedavg")
        assert (tmp_path / history / "rounds/0001/checkpoint.safetensors").exists()


def test_a_summary_that_is_a_list_is_named(sound, copy_of, fedfill, tmp_path):
    (run := copy_of(sound)).joinpath("summary.json").write_text("[]")
    status, _, complaint = fedfill("report", run, "--out", tmp_path / "results")
    assert (status, "summary.json is damaged" in complaint) == (2, True)


def test_half_a_received_file_does_not_block_resuming(sound, copy_of, resume):
    whole, run = copy_of(sound, "whole"), copy_of(sound)
    for path in run.glob("clients/*/received/*"):
        harm(path, cut)
    assert (resume(run)[0], resume(whole)[0]) == (0, 0)
    assert weights_of(run) == weights_of(whole)


@pytest.mark.parametrize("how", [deleted, lambda *_: b""], ids=["deleted", "emptied"])
def test_resuming_from_lost_settings_names_the_repair(sound, copy_of, fedfill, how):
    harm((run := copy_of(sound)) / "settings.yaml", how)
    status, _, complaint = fedfill("run", "--params", run / "settings.yaml", "--out", run)
    assert (status, "settings.yaml" in complaint, "--repair" in complaint) == (2, True, True)
    assert fedfill("verify", run, "--repair")[0] == 0
    assert essentials(run) == essentials(sound)

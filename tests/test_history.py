"""A run's versions, as plain Git and DVC see them."""

import io
import shutil

import dvc.api
import pandas as pd
import pytest
from filelock import FileLock

from fedfill import InputError, Pool
from tests.conftest import free_port
from tests.helpers import MARKED, call, git, snapshot, weights_of


def stored_bytes(run):
    return sum(map(len, snapshot(run / "history/.dvc/cache").values()))


def test_every_round_is_a_version_that_dvc_reads(flick_run):
    history, pool = flick_run / "history", Pool(flick_run)
    assert pool.versions()["tag"].tolist() == ["round-1", "round-2", "round-3"]
    checkpoints = set()
    for number, tag in enumerate(pool.versions()["tag"], start=1):
        files = dvc.api.DVCFileSystem(str(history), rev=tag)
        drawn = pd.concat(
            pd.read_parquet(io.BytesIO(files.cat_file(f))) for f in files.find("pool")
        )
        assert set(drawn["id"]) == set(pool.images(number, everything=True)["id"])
        assert files.read_text("members.txt").split() == pool.images(number)["id"].tolist()
        checkpoints.add(dvc.api.read("checkpoint.safetensors", str(history), tag, mode="rb"))
    assert len(checkpoints) == 3
    assert (flick_run / "rounds/0003/checkpoint.safetensors").read_bytes() in checkpoints
    model = dvc.api.read("model/model.safetensors", str(history), "main", mode="rb")
    assert model == weights_of(flick_run)


def test_the_users_repository_is_left_alone(train, tmp_path, monkeypatch):
    git("init", cwd=tmp_path)
    (tmp_path / ".gitignore").write_text("/runs/\n")
    git("add", "-A", cwd=tmp_path)
    git("commit", "-m", "Start", cwd=tmp_path)
    before = snapshot(tmp_path / ".git")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_DIR", str(tmp_path / ".git"))  # as inside one of Git's hooks
    monkeypatch.setenv("GIT_INDEX_FILE", str(tmp_path / ".git/index"))
    train(tmp_path / "runs/plain", recipe="fedavg")
    assert Pool("runs/plain").versions()["tag"].notna().all()
    assert snapshot(tmp_path / ".git") == before


def test_rounds_without_new_images_do_not_store_the_pool_again(train, tmp_path):
    once = ["flick.accuracy_threshold=0", "flick.images_per_class=50", "flick.pool_per_class=50"]
    train(tmp_path, *once, "history.keep_checkpoints=1", "rounds=2")
    before, pool = stored_bytes(tmp_path), (tmp_path / "pool/round-0001.parquet").stat().st_size
    train(tmp_path, *once, "history.keep_checkpoints=1", "rounds=12")
    model = len(weights_of(tmp_path))  # each finish exports one
    assert stored_bytes(tmp_path) - before - model < pool / 2


def test_only_the_latest_checkpoints_are_kept(train, tmp_path):
    train(tmp_path, "rounds=4", "history.keep_checkpoints=2", recipe="fedavg")
    assert Pool(tmp_path).versions()["checkpoint"].tolist() == [False, False, True, True]
    assert len(list(tmp_path.glob("rounds/*/checkpoint.safetensors"))) == 1
    assert Pool(tmp_path).push(remote=str(tmp_path.with_suffix(".remote"))).rounds == 4


def test_a_locked_history_costs_no_training_and_catches_up(train, tmp_path, monkeypatch, caplog):
    train(tmp_path, "rounds=1", recipe="fedavg")
    monkeypatch.setattr("fedfill.runs.history.repository.LOCK_SECONDS", 0)
    with FileLock(tmp_path / "history/.lock"):
        assert train(tmp_path, "rounds=3", recipe="fedavg")["rounds"] == 3
    assert "history is behind" in caplog.text
    assert Pool(tmp_path).versions()["tag"].isna().tolist() == [False, True, True]
    (tmp_path / "history/.git/index.lock").touch()  # as a kill leaves it
    train(tmp_path, "rounds=3", recipe="fedavg")
    versions = Pool(tmp_path).versions()
    assert versions["tag"].notna().all()
    assert versions["checkpoint"].all()


def test_a_colleague_gets_any_version_from_git_and_s3(marked_run, copy_of, tmp_path, s3, train):
    run, published = copy_of(marked_run), tmp_path / "published.git"
    git("init", "--bare", published, cwd=tmp_path)
    sent = Pool(run).push(remote="s3://pools/shared", endpoint_url=s3.url, git=str(published))
    assert sent.files == len(s3.files.find("pools/shared")) > 0
    assert Pool(run).push().files == 0
    assert "secret" not in git("log", "--all", "-p", cwd=published)
    expected, url = Pool(run).images(2), published.as_uri()
    run = run.rename(tmp_path / "elsewhere")

    call("dvc", "get", url, "pool", "--rev", "round-2", "-o", "got", cwd=tmp_path)
    assert set(expected["id"]) <= set(pd.read_parquet(tmp_path / "got").query("round <= 2")["id"])
    assert not (tmp_path / "got/round-0003.parquet").exists()
    first = dvc.api.read("pool/round-0001.parquet", url, "round-1", mode="rb")
    assert first == (run / "pool/round-0001.parquet").read_bytes()

    git("clone", url, "clone", cwd=tmp_path)
    call("dvc", "pull", cwd=tmp_path / "clone")
    assert Pool(tmp_path / "clone").images(2).equals(expected)

    pulled = Pool.pull(tmp_path / "pulled", git=url)
    assert pulled.images(2).equals(expected)
    assert weights_of(tmp_path / "pulled") == weights_of(run)
    assert (tmp_path / "pulled/report.html").exists()

    longer = [*MARKED, "rounds=4"]
    train(run, *longer)
    Pool(run).push()
    follower = shutil.copytree(tmp_path / "pulled", tmp_path / "follower")
    assert len(Pool.pull(follower).versions()) == 4
    train(tmp_path / "pulled", *longer)
    assert weights_of(tmp_path / "pulled") == weights_of(run) == weights_of(follower)
    with pytest.raises(InputError, match="did not put there"):
        Pool(tmp_path / "pulled").push(remote="s3://pools/shared", git=url)


def test_a_remote_that_is_down_is_named_and_the_push_can_be_repeated(
    flick_run, copy_of, s3, monkeypatch, tmp_path
):
    pool = Pool(copy_of(flick_run))
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with pytest.raises(InputError, match="s3://pools/later cannot be used"):
        pool.push(remote="s3://pools/later", endpoint_url=f"http://127.0.0.1:{free_port()}")
    with pytest.raises(InputError, match="Cannot read the Git remote"):
        pool.push(remote="s3://pools/later", endpoint_url=s3.url, git=str(tmp_path / "none.git"))
    git("init", "--bare", "none.git", cwd=tmp_path)
    assert pool.push().published
    with pytest.raises(InputError, match="Cannot read the Git remote"):
        Pool.pull(tmp_path / "new", git=str(tmp_path / "missing.git"))
    assert not list((tmp_path / "new").iterdir())


def test_a_repository_of_other_work_is_neither_overwritten_nor_pulled(flick_run, copy_of, tmp_path):
    git("init", "--initial-branch=main", "work", cwd=tmp_path)
    git("commit", "--allow-empty", "-m", "Mine", cwd=tmp_path / "work")
    before = snapshot(tmp_path / "work")
    with pytest.raises(InputError, match="did not put there"):
        Pool(copy_of(flick_run)).push(remote=str(tmp_path / "files"), git=str(tmp_path / "work"))
    with pytest.raises(InputError, match="not the history of a fedfill run"):
        Pool.pull(tmp_path / "new", git=str(tmp_path / "work"))
    assert snapshot(tmp_path / "work") == before


@pytest.mark.parametrize("file", ["pool/round-{:04}.parquet", "rounds/{:04}/manifest.json"])
def test_damage_is_named_spares_earlier_versions_and_is_mended(marked_run, copy_of, fedfill, file):
    run, last = copy_of(marked_run), Pool(marked_run).images()["round"].max()
    file = file.format(last)  # the last round may have needed no image
    intact = (run / file).read_bytes()
    (run / file).write_bytes(intact[: len(intact) // 2])
    status, _, complaint = fedfill("pool", "list", run)
    assert (status, f"{file} is damaged" in complaint, "verify RUN --repair" in complaint) == (
        2,
        True,
        True,
    )
    assert Pool(run).images(last - 1).equals(Pool(marked_run).images(last - 1))
    assert fedfill("pool", "pull", run)[0] == 0
    assert (run / file).read_bytes() == intact

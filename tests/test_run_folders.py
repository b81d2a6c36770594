"""Where a run may lie, who may read it, and which history is its own."""

import os
import shutil
import signal
import stat
import subprocess

import pytest
from filelock import FileLock

from fedfill import Pool
from tests.conftest import eventually
from tests.helpers import as_options, call, git, program, snapshot, weights_of

TINY = ("model.image_size=8",)


@pytest.fixture
def arguments(prefect_api, small):
    def arguments(out, *assignments):
        options = as_options([*small, *TINY, *assignments])
        return ["run", "--preset", "demo", "--preset", "fedavg", *options, "--out", str(out)]

    return arguments


@pytest.fixture
def project(tmp_path, fedfill, arguments):
    """A DVC project, whose `commit` trains into runs/a and returns a way to check that out."""
    git("init", cwd=tmp_path)
    call("dvc", "init", "--quiet", cwd=tmp_path)
    (tmp_path / ".dvcignore").write_text("/runs/*/history/\n")

    def commit(*assignments):
        from dvc.repo import Repo

        assert fedfill(*arguments(tmp_path / "runs/a", *assignments), "--set-aside")[0] == 0
        with Repo(str(tmp_path)) as repository:
            repository.add(str(tmp_path / "runs/a"))
        pointer = (tmp_path / "runs/a.dvc").read_text()

        def check_out():
            (tmp_path / "runs/a.dvc").write_text(pointer)
            with Repo(str(tmp_path)) as repository:
                repository.checkout(force=True)

        return check_out

    return commit


def kept_files(project):
    return {path.name for path in project.glob("runs/**/history/.dvc/cache/*/*/*/*")}


def test_after_dvc_checkout_a_run_has_its_own_history(project, tmp_path, fedfill):
    run = tmp_path / "runs/a"

    def forked(name):
        assert fedfill("fork", run, "--round", 1, "--out", tmp_path / name)[0] == 0
        return weights_of(tmp_path / name)

    first, weights = project(), weights_of(run)
    second, other_weights = project("seed=1"), weights_of(run)
    kept = kept_files(tmp_path)
    first()
    before = snapshot(tmp_path / "runs")
    assert forked("fork") == weights != other_weights
    assert snapshot(tmp_path / "runs") == before

    for check_out, expected in ((first, weights), (second, other_weights)):
        check_out()
        assert fedfill("pool", "pull", run)[0] == 0
        assert weights_of(run) == expected
        assert Pool(run).versions()["checkpoint"].all()
        assert fedfill("verify", run)[0] == 0
    assert kept_files(tmp_path) == kept


def test_a_run_whose_history_is_gone_gets_a_new_one(project, tmp_path, fedfill, arguments):
    run, first = tmp_path / "runs/a", project()
    project("seed=1")
    other_weights = weights_of(run)
    shutil.rmtree(tmp_path / "runs/earlier")
    first()
    status, _, complaint = fedfill("fork", run, "--round", 1, "--out", tmp_path / "fork")
    assert (status, "was not kept" in complaint) == (2, True)
    assert fedfill(*arguments(run, "rounds=3"))[0] == 0
    assert Pool(run).versions()["checkpoint"].tolist() == [False, True, True]
    (other,) = (tmp_path / "runs/earlier").glob("a-*")
    assert fedfill("verify", other, "--repair")[0] == 0
    assert weights_of(other) == other_weights


def test_an_earlier_state_of_a_run_goes_on_without_its_later_rounds(
    project, tmp_path, fedfill, arguments
):
    run, shorter = tmp_path / "runs/a", project()
    project("rounds=4")
    longer = weights_of(run)
    shorter()
    assert fedfill("verify", run)[0] == 0
    assert fedfill(*arguments(run, "rounds=3"))[0] == 0
    assert git("tag", cwd=run / "history").split() == ["round-1", "round-2", "round-3"]
    assert fedfill("verify", run)[0] == 0
    (later,) = (tmp_path / "runs/earlier").glob("a-*")
    assert weights_of(Pool.pull(later) and later) == longer


def test_runs_are_their_owners_alone_and_no_part_of_git(tmp_path, fedfill, arguments, small):
    git("init", "project", cwd=tmp_path)
    git("init", "--bare", "published.git", cwd=tmp_path)
    runs = tmp_path / "project"
    (runs / "a").mkdir(mode=0o755)
    assert fedfill(*arguments(runs / "a"))[0] == 0
    assert fedfill(*arguments(runs / "a", "seed=1"), "--set-aside")[0] == 0
    assert fedfill("fork", runs / "a", "--round", 2, "--out", runs / "fork")[0] == 0
    Pool(runs / "a").push(remote=str(tmp_path / "files"), git=str(tmp_path / "published.git"))
    Pool.pull(runs / "pulled", git=str(tmp_path / "published.git"))
    for folder in ("a", "earlier", "fork", "pulled"):
        assert stat.S_IMODE((runs / folder).stat().st_mode) == 0o700
    git("add", "-A", cwd=runs)
    assert [name for name in git("ls-files", cwd=runs).split() if "/" in name] == []


def test_another_accounts_folder_is_refused_while_it_is_open_to_all(
    tmp_path, fedfill, arguments, monkeypatch
):
    def not_ours(path, mode):
        if path == volume:
            raise PermissionError
        os.chmod(path, mode)  # noqa: PTH101

    (volume := tmp_path / "volume").mkdir()
    volume.chmod(0o777)
    monkeypatch.setattr("pathlib.Path.chmod", not_ours)
    status, _, complaint = fedfill(*arguments(volume))
    assert (status, "open to everyone" in complaint) == (2, True)
    assert {path.name for path in volume.iterdir()} <= {".lock"}
    assert fedfill(*arguments(volume / "run", "rounds=1"))[0] == 0
    assert stat.S_IMODE((volume / "run").stat().st_mode) == 0o700


def test_an_odd_name_is_a_plain_folder(tmp_path, fedfill, arguments, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert fedfill(*arguments("b::new"))[0] == 0
    assert (tmp_path / "b::new/summary.json").exists()
    assert fedfill("verify", "b::new")[0] == 0
    status, _, complaint = fedfill(*arguments("gs://bucket/run"))
    assert (status, "s3://" in complaint) == (2, True)


@pytest.mark.parametrize("text", ["[" * 3000, "{a: " * 3000 + "}" * 3000], ids=["lists", "maps"])
def test_deep_yaml_is_refused(tmp_path, fedfill, text):
    (tmp_path / "deep.yaml").write_text(text)
    status, _, complaint = fedfill("check", "--params", tmp_path / "deep.yaml")
    assert (status, "nested too deeply" in complaint) == (2, True)


def test_a_folder_in_a_read_only_parent_is_locked_and_trained_in(tmp_path, arguments):
    (out := tmp_path / "volume").mkdir()
    tmp_path.chmod(0o555)
    # Root writes anywhere, unless it gives that power up.
    plain = [program("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    assert subprocess.run([*plain, "touch", tmp_path / "beside"], check=False).returncode
    command = [*plain, "fedfill", *arguments(out)]
    with FileLock(out / ".lock"):
        refused = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (refused.returncode, "Another run is writing" in refused.stderr) == (2, True)
    call(*command)
    assert (out / "summary.json").exists()


def test_ctrl_c_says_how_to_go_on(tmp_path, arguments, fedfill):
    out = tmp_path / "run"
    command = ["fedfill", *arguments(out, "rounds=5000")]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        eventually((out / "rounds/0002/manifest.json").exists, 300)
        process.send_signal(signal.SIGINT)
        _, complaint = process.communicate()
    assert process.returncode == 130
    assert "Traceback" not in complaint
    assert "the same command goes on" in complaint.splitlines()[-1]
    done = len(list(out.glob("rounds/*/manifest.json")))
    assert fedfill(*arguments(out, f"rounds={done + 1}"))[0] == 0

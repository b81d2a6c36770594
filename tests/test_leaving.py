"""Nothing leaves unasked: marks are planted, and every byte that has left is searched for them."""

import base64
import io
import json
import re
import shutil
import subprocess
import tarfile
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from fedfill import InputError, Pool
from fedfill.methods.flick.client import SUMMARISE
from fedfill.settings import dump_yaml, parse_yaml, resolve
from tests.helpers import answering, as_options, call, git, snapshot, weights_of, write_folders
from tests.test_fedtextgrad import Scripted
from tests.test_released import IMAGE

CAPTION, PATH, NAME = "tattooed", "ward9path", "mrn4401"
MARKS = {CAPTION, PATH, NAME}
CLIENT = "MRN4401_chalk"
PRIVATE = (
    "sharing.captions=false",
    "sharing.names=false",
    "data.upper_folders=sites",
    "clients.partition=natural",
    "clients.per_round=3",
    "flick.commonsense=false",  # prompts then repeat captions word for word
    "flick.retrieval_threshold=1",
    "training.control=1",  # which puts clients' names into checkpoints
)


def readable(content):
    if content.startswith(b"PAR1"):
        return repr(pq.read_table(io.BytesIO(content)).to_pylist()).encode()
    charts = re.findall(rb"image/svg\+xml;base64,([^\"]+)", content)
    return content + b"".join(map(base64.b64decode, charts))


def marks_in(*places, marks=MARKS):
    """In files, their names, and all objects of Git repositories."""
    texts = []
    for place in places:
        files = snapshot(place) if place.is_dir() else {place: place.read_bytes()}
        texts += [str(path.relative_to(place)).encode() for path in files]
        texts += map(readable, files.values())
        if place.suffix == ".git":
            command = ["git", "cat-file", "--batch-all-objects", "--batch"]
            texts.append(subprocess.run(command, cwd=place, capture_output=True, check=True).stdout)
    return {mark for mark in marks if any(mark.encode() in text.lower() for text in texts)}


def of(client):
    return f"{CAPTION}{client.partition('_')[2]}"


@pytest.fixture(scope="module")
def own_data(digits, tmp_path_factory):
    entries = [replace(each, domain=f"MRN4401_{each.domain}") for each in digits]
    root = write_folders(tmp_path_factory.mktemp("data") / PATH, entries, domains=True)
    return [f"data.train={root}", *PRIVATE]


@pytest.fixture(scope="module")
def private_run(train, own_data, tmp_path_factory):
    def marking(client, request):
        reply = SUMMARISE.answer(client, request)
        return reply.but(captions=[f"{text} {of(client.name)}" for text in reply.captions])

    out = tmp_path_factory.mktemp("runs") / "private"
    train(out, *own_data, tamper=answering(summarise=marking))
    assert marks_in(out / "pool") == {CAPTION, NAME}
    assert marks_in(out / "settings.yaml") == {PATH}
    assert marks_in(out / "rounds/0002/checkpoint.safetensors") == {NAME}
    return out


@pytest.fixture
def remotes(tmp_path):
    git("init", "--bare", "published.git", cwd=tmp_path)
    return tmp_path / "files", tmp_path / "published.git"


def push(run, remotes, **options):
    return Pool(run).push(remote=str(remotes[0]), git=str(remotes[1]), **options)


def test_a_push_withholds_them_and_the_pool_still_opens(
    private_run, copy_of, remotes, tmp_path, fedfill, own_data, train
):
    run = copy_of(private_run)
    prompt = Pool(run).images()["prompt"][0]
    Pool(run).ban(prompt=prompt, reason=f"it says {prompt}")
    status, said, told = fedfill("pool", "push", run, "--remote", remotes[0], "--git", remotes[1])
    assert (status, "--captions sends" in said, str(remotes[1]) in told) == (0, True, True)
    assert marks_in(*remotes) == set()
    assert Pool(run).push().files == 0

    pulled = Pool.pull(tmp_path / "pulled", git=str(remotes[1]))
    assert marks_in(tmp_path / "pulled") == set()
    ours, theirs = Pool(run).images(everything=True), pulled.images(everything=True)
    assert theirs[["id", "label", "seed", "banned"]].equals(ours[["id", "label", "seed", "banned"]])
    lineage = pulled.show(ours["id"][0])
    assert lineage.content == Pool(run).show(lineage.facts["id"]).content
    assert lineage.facts["captions"][0]["client"].startswith("domain-")
    assert weights_of(tmp_path / "pulled") == weights_of(run)
    with pytest.raises(InputError, match="was withheld"):
        pulled.redraw(lineage.facts["id"])
    with pytest.raises(InputError, match="withheld"):
        train(tmp_path / "pulled", *own_data, "rounds=3")

    whole = snapshot(run / "pool")
    (run / "pool/round-0001.parquet").unlink()
    Pool.pull(run)
    assert snapshot(run / "pool") == whole


def test_each_goes_when_asked_for_and_is_taken_back_when_not(private_run, copy_of, remotes):
    run = copy_of(private_run)
    push(run, remotes, captions=True)
    assert marks_in(*remotes) == {CAPTION}
    push(run, remotes, names=True)
    assert marks_in(*remotes) == {PATH, NAME}
    push(run, remotes)
    assert marks_in(*remotes) == set()


def test_a_colleagues_push_never_replaces_whole_files(private_run, copy_of, remotes, tmp_path):
    run = copy_of(private_run)
    push(run, remotes)
    pulled = Pool.pull(tmp_path / "pulled", git=str(remotes[1]))
    pulled.ban(pulled.images()[:1])
    with pytest.raises(InputError, match="Say where to push"):
        pulled.push()
    push(tmp_path / "pulled", remotes)
    whole = snapshot(run / "pool")
    with pytest.raises(InputError, match="Pull into a new folder"):
        Pool.pull(run)
    assert snapshot(run / "pool") == whole


def test_a_run_shared_without_names_is_not_extended_but_forks(
    private_run, copy_of, remotes, tmp_path, fedfill, own_data, train
):
    push(copy_of(private_run), remotes, captions=True)
    Pool.pull(pulled := tmp_path / "pulled", git=str(remotes[1]))
    before = snapshot(pulled)
    for set_aside in (False, True):
        with pytest.raises(InputError, match=r"cannot be extended.*--names"):
            train(pulled, *own_data, "rounds=3", set_aside=set_aside)
    assert snapshot(pulled) == before
    fork = "fork", pulled, "--round", 2, "--set", own_data[0], "--out", tmp_path / "fork"
    status, _, complaint = fedfill(*fork)
    assert status == 0, complaint


@pytest.mark.parametrize("preset", ["demo", "images", "speech"])
def test_no_task_shares_ones_own_data(preset):
    sharing = resolve([preset], assignments=["data.train=mine"]).sharing
    assert (sharing.captions, sharing.names) == (False, False)


def test_a_pulled_run_sends_nothing_to_its_author(train, small, remotes, tmp_path, fedfill):
    theirs = [f"history.remote={remotes[0]}", f"history.git={remotes[1]}"]
    train(tmp_path / "run", *theirs, "rounds=1", recipe="fedavg")
    pulled = tmp_path / "pulled"
    Pool.pull(pulled, git=str(remotes[1]))
    before = [snapshot(each) for each in remotes]
    go_on = ["run", "--params", pulled / "settings.yaml", "--out", pulled]
    assert fedfill(*go_on, "--set", "rounds=2")[0] == 0
    assert fedfill(*go_on, *as_options(["rounds=3", f"history.remote={tmp_path / 'mine'}"]))[0] == 0
    Pool(pulled).purge("client-00")
    assert snapshot(tmp_path / "mine")
    assert [snapshot(each) for each in remotes] == before


def test_what_the_first_release_pushed_is_replaced(remotes, tmp_path):
    with tarfile.open(Path(__file__).with_name("released") / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    history = (run := tmp_path / "flick") / "history"
    # It sent its whole cache and its own commits.
    call("dvc", "remote", "add", "-d", "storage", remotes[0], cwd=history)
    shutil.copytree(history / ".dvc/cache", remotes[0])
    git("config", "remote.origin.url", remotes[1], cwd=history)
    git("push", "--tags", "origin", "main", cwd=history)
    git("update-ref", "refs/remotes/origin/main", "main", cwd=history)
    captions = {each["text"] for each in Pool(run).show(IMAGE).facts["captions"]}
    assert marks_in(remotes[0], marks=captions)
    assert Pool(run).push().published
    assert not marks_in(*remotes, marks=captions)
    assert len(Pool.pull(tmp_path / "pulled", git=str(remotes[1])).images(1)) > 0
    assert marks_in(run / "pool", marks=captions)


@pytest.mark.parametrize("option", ["--git", "--endpoint-url"])
def test_plain_http_to_another_machine_is_refused(
    private_run, copy_of, fedfill, monkeypatch, httpserver, option
):
    monkeypatch.setattr("fedfill.base.hosts.is_loopback", lambda host: False)
    run = copy_of(private_run)
    status, _, err = fedfill(
        "pool", "push", run, "--remote", "s3://b/f", option, httpserver.url_for("/")
    )
    assert (status, "plain HTTP" in err, httpserver.log) == (2, True, [])


def test_the_tags_of_plug_ins_are_pushed(train, remotes, tmp_path, own_data):
    train(tmp_path / "run", *own_data, "training.control=0", "rounds=1", recipe="hpfl")
    push(tmp_path / "run", remotes)
    assert git("tag", cwd=remotes[1]).split() == ["plugins-1", "round-1"]
    assert marks_in(*remotes, tmp_path / "run/report.html") == set()


def test_reports_are_safe_to_send_and_the_owner_has_the_key(
    private_run, copy_of, fedfill, tmp_path
):
    run, twin = copy_of(private_run), copy_of(private_run, f"{PATH}/run")
    status, _, told = fedfill("report", run, "--baseline", twin, "--out", tmp_path / "results")
    assert status == 0
    assert marks_in(run / "report.html", tmp_path / "results") == set()
    assert "domain-01" in (run / "report.html").read_text()
    private = run / "inspection/private-report.html"
    assert str(private) in told.replace("\n", "")
    assert f"<th>domain-01</th><td>{CLIENT}</td>" in private.read_text()
    assert CAPTION in private.read_text()
    assert len(Pool(tmp_path / "results/shared/run (2)").images()) == len(Pool(run).images())
    assert fedfill("report", run, "--out", tmp_path / "results")[0] == 0


def test_a_comparison_and_prefects_artifacts_hold_no_name(
    prefect_api, small, own_data, fedfill, tmp_path
):
    from prefect.client.orchestration import get_client

    def artifacts():
        with get_client(sync_client=True) as client:
            return {each.id: str(each.data) for each in client.read_artifacts(sort="CREATED_DESC")}

    options = as_options([*small, *own_data[1:], "rounds=1", "subflows=true"])
    options += ["--vary", own_data[0], "--recipe", "flick", "--seed", 0]
    before = artifacts()
    assert fedfill("compare", "--preset", "demo", *options, "--out", tmp_path)[0] == 0
    files = [tmp_path / name for name in ("report.html", "comparison.json", "comparison.csv")]
    assert marks_in(*files) == set()
    assert "domain-01" in files[0].read_text()
    shown = " ".join(text for key, text in artifacts().items() if key not in before)
    assert ("domain&#45;01" in shown, "MRN4401" in shown) == (True, False)


def test_folders_named_like_fields_and_classes_spoil_no_record(train, digits, fedfill, tmp_path):
    names = dict(zip(sorted({e.domain for e in digits}), ("domains", "one", "count"), strict=False))
    entries = [replace(each, domain=names.get(each.domain, "accuracy")) for each in digits]
    data = write_folders(tmp_path / "data", entries, domains=True)
    summary = train(tmp_path / "run", f"data.train={data}", *PRIVATE, "rounds=1")
    assert fedfill("report", tmp_path / "run", "--out", tmp_path / "results")[0] == 0
    copy = tmp_path / "results/shared/run"
    shared = json.loads((copy / "summary.json").read_text())
    assert (shared["by_class"], shared["count"]) == (summary["by_class"], summary["count"])
    assert all(name.startswith("domain-") for name in (*shared["by_domain"], *shared["by_client"]))
    assert Pool(copy).images()["label"].equals(Pool(tmp_path / "run").images()["label"])


def test_an_export_has_captions_only_when_asked_and_then_for_its_owner(private_run, tmp_path):
    Pool(private_run).export(tmp_path / "plain")
    assert marks_in(tmp_path / "plain") == set()
    Pool(private_run).export(tmp_path / "whole", captions=True)
    assert marks_in(tmp_path / "whole") == {CAPTION}
    assert (tmp_path / "whole").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("report RUN --out .", "metrics.json"),
        ("report RUN --out .", "report.html"),
        ("report RUN --out .", "accuracy.csv"),
        ("report RUN --out .", "shared/notes.txt"),
        ("pool show RUN ID --out mine.png", "mine.png"),
        ("pool redraw RUN ID --out mine.png", "mine.png"),
        ("compare --preset demo --out .", "report.html"),
        ("compare --preset demo --out .", "comparison.csv"),
        ("demo-data .", "test.parquet"),
        ("leakage --preset demo --data . --out mine.html", "mine.html"),
    ],
)
def test_a_users_own_file_is_not_replaced(
    private_run, fedfill, tmp_path, monkeypatch, command, file
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("round,my own figures")
    before = snapshot(tmp_path)
    given = {"RUN": private_run, "ID": Pool(private_run).images()["id"][0]}
    status, _, err = fedfill(*(given.get(word, word) for word in command.split()))
    assert (status, file in err, snapshot(tmp_path)) == (2, True, before)


@pytest.fixture
def project(fedfill, tmp_path, digits, monkeypatch):
    """As `init` makes it, but each stage copies a finished run instead of training one."""
    study = tmp_path / "study"
    assert fedfill("init", study, "--train", write_folders(study / "images", digits[:9]))[0] == 0
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.org")
    return study


def with_one_stage(project, run):
    pipeline = parse_yaml((project / "dvc.yaml").read_text(), "")
    stages = pipeline["stages"]
    stages["train-flick"] = parse_yaml(
        dump_yaml(stages["train-best"]).replace("runs/best", "runs/flick"), ""
    )
    stages["train-flick"]["cmd"] = f"mkdir -p runs/flick && cp -r {run}/. runs/flick"
    stages["report"] |= {"cmd": "fedfill report runs/flick --out results", "deps": ["runs/flick"]}
    pipeline["stages"] = {name: stages[name] for name in ("train-flick", "report")}
    (project / "dvc.yaml").write_text(dump_yaml(pipeline))


def test_a_projects_git_and_dvc_remote_get_none_of_it(project, private_run, tmp_path):
    with_one_stage(project, private_run)
    shutil.copytree(private_run, project / "first-try")
    shutil.copytree(project / "images", project / "later/images")
    for name in (
        "leakage.html",
        "probe.png",
        "site-a/preview.html",
        "notebooks/compare-runs.ipynb",
    ):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(CAPTION)
    call("dvc", "remote", "add", "-d", "own", tmp_path / "files", cwd=project)
    git("add", "-A", cwd=project)
    git("commit", "-m", "Start the project", cwd=project)
    call("dvc", "exp", "run", cwd=project)
    git("add", "-A", cwd=project)
    git("commit", "-m", "Run", cwd=project)
    assert set(git("log", "--all", "--name-only", "--format=", cwd=project).split()) == {
        ".dvc/.gitignore", ".dvc/config", ".dvcignore", ".gitignore",
        "dvc.lock", "dvc.yaml", "params.yaml",
    }  # fmt: skip
    call("dvc", "push", "--run-cache", cwd=project)
    assert marks_in(tmp_path / "files") == set()
    git("clone", project, "clone", cwd=tmp_path)
    call("dvc", "pull", "results", cwd=tmp_path / "clone")
    copy = tmp_path / "clone/results/shared/flick"
    assert Pool(copy).images()["id"].equals(Pool(private_run).images()["id"])
    assert weights_of(copy) == weights_of(private_run)


def test_init_keeps_a_repositorys_code_visible_and_its_rules(fedfill, tmp_path, digits):
    def write(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / name).write_text("secrets.py\n")

    write(".gitignore", "my src/old.py")
    images = write_folders(tmp_path / "my src/images", digits[:3])
    git("init", cwd=tmp_path)
    git("add", "-A", cwd=tmp_path)
    status, _, err = fedfill("init", tmp_path, "--train", images)
    assert (status, "git rm -r --cached 'my src/images'" in err) == (2, True)
    git("rm", "-r", "--cached", "my src/images", cwd=tmp_path)
    assert fedfill("init", tmp_path, "--train", images)[0] == 0
    write("my src/deep/new.py", "secrets.py", "my src/scan")
    git("add", "-A", cwd=tmp_path)
    tracked = [name for name in git("ls-files", cwd=tmp_path).splitlines() if name[0] != "."]
    assert tracked == ["dvc.yaml", "my src/deep/new.py", "my src/old.py", "params.yaml"]


def test_a_run_stops_before_an_output_that_dvc_would_push(project, train, own_data):
    pipeline = project / "dvc.yaml"
    protected = pipeline.read_text()
    pipeline.write_text(protected.replace(", push: false", ""))  # as the first release wrote it
    with pytest.raises(InputError, match=r"- runs/frozen: \{persist: true, push: false\}"):
        train(project / "runs/frozen", *own_data, recipe="fedavg")
    assert not (project / "runs/frozen").exists()
    pipeline.write_text(protected)
    train(project / "runs/frozen", *own_data, "rounds=1", recipe="fedavg")


def test_a_purge_asks_and_reaches_the_whole_project(
    project, private_run, tmp_path, fedfill, monkeypatch, remotes
):
    with_one_stage(project, private_run)
    pipeline = project / "dvc.yaml"
    pipeline.write_text(pipeline.read_text().replace("push: false", "push: true"))
    call("dvc", "remote", "add", "-d", "own", tmp_path / "projects-remote", cwd=project)
    call("dvc", "repro", cwd=project)
    call("dvc", "push", cwd=project)
    run = project / "runs/flick"
    for name in ("runs/earlier/flick-1", "comparison/runs/flick-0"):
        shutil.copytree(private_run, project / name)
    shutil.copytree(private_run / "history", project / "runs/earlier/flick-2/history")
    push(project / "comparison/runs/flick-0", remotes)
    lineage = Pool(run).show(Pool(run).images()["id"][0])
    client = lineage.facts["captions"][0]["client"]
    marks = {of(client), repr(lineage.content)[2:-1].lower()}
    assert marks_in(tmp_path / "projects-remote", marks=marks) == marks
    assert marks_in(project / "results", marks=marks)
    assert marks_in(remotes[0], marks=marks)

    def stored():
        files = snapshot(tmp_path).items()
        return {p: c for p, c in files if p.suffix != ".lock" and "/.dvc/tmp/" not in str(p)}

    lost = project / "runs/earlier/flick-1/rounds/0001/manifest.json"
    manifest = lost.read_bytes()
    lost.unlink()
    before = stored()
    status, _, err = fedfill("pool", "purge", run, client)
    assert (status, "rounds/0001/manifest.json" in err, stored() == before) == (2, True, True)
    lost.write_bytes(manifest)

    def at_a_terminal(answer):
        monkeypatch.setattr("sys.stdin", typed := io.StringIO(answer))
        typed.isatty = lambda: True
        return fedfill("pool", "purge", run, client)

    before = stored()
    status, _, asked = at_a_terminal("n\n")
    assert (status, stored() == before) == (2, True)
    for place in (
        "earlier/flick-1",
        "earlier/flick-2",
        "comparison/runs/flick-0",
        "results/shared/flick",
    ):
        assert place in asked
    assert at_a_terminal("y\n")[0] == 0
    assert marks_in(tmp_path, marks=marks) == set()
    assert marks_in(run / "rounds") == {CAPTION, NAME}
    assert marks_in(project / "results", *remotes) == set()


def test_fedtextgrads_uploads_are_withheld_and_can_be_purged(
    prefect_api, fedfill, tmp_path, monkeypatch, remotes
):
    model, run = Scripted(), tmp_path / "run"
    model.rewrite = lambda serial: f"<prompt>{CAPTION} {serial}.</prompt>"
    monkeypatch.setattr("fedfill.synthesis.backends.Backends.language_model", lambda *_: model)
    rows = [{"input": f"What is the sum of {n} and 1000?", "target": n + 1000} for n in range(200)]
    (data := tmp_path / "sums.jsonl").write_text("\n".join(map(json.dumps, rows)))
    given = [f"data.train={data}", "data.validation_fraction=0.2", "rounds=1", "subflows=false"]
    given += ["fedtextgrad.merge=concatenate", "fedtextgrad.steps=1", *PRIVATE[:2]]
    assert fedfill("run", "--preset", "bbh", *as_options(given), "--out", run)[0] == 0
    push(run, remotes)
    assert marks_in(*remotes, run / "report.html") == set()
    Pool.pull(bare := tmp_path / "bare", git=str(remotes[1]))
    for command in (
        ("run", "--preset", "bbh", *as_options(given), "--out", bare),
        ("fork", bare, "--round", 1, "--set", given[0], "--out", tmp_path / "fork"),
    ):
        status, _, complaint = fedfill(*command)
        assert (status, "push with --captions" in complaint) == (2, True), complaint
    push(run, remotes, captions=True)

    def uploads(folder):
        return json.loads((folder / "rounds/0001/prompts.json").read_text())["uploads"]

    client, *others = uploads(run)
    assert snapshot(run / "clients" / client / "cache")
    status, said, _ = fedfill("pool", "purge", run, client)
    assert (status, "merged prompts" in said) == (0, True)
    assert not snapshot(run / "clients" / client / "cache") | snapshot(run / "cache")
    Pool.pull(tmp_path / "pulled", git=str(remotes[1]))
    assert list(uploads(run)) == list(uploads(tmp_path / "pulled")) == others

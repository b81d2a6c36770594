"""A run goes on as photographs, classes and sites come and go."""

import json
import shutil

import pytest
import safetensors.torch
import torch

from fedfill import InputError, Pool
from fedfill.data.parquet import write_parquet
from fedfill.engine import inbox, stopping
from fedfill.engine.summary import UntrainedError
from fedfill.methods.best import training_on
from fedfill.modalities.image.digits import COLOURS, handwritten_digits
from fedfill.modalities.registry import IMAGE
from fedfill.runs.run_folder import RunFolder
from fedfill.runs.stints import read_stints
from fedfill.runs.usage import read_uses
from fedfill.storage.message import Message
from fedfill.training import descent
from tests.consortium import OVER_SITES
from tests.helpers import SITES, answering, git, snapshot, weights_of, write_folders
from tests.service import Service

DINOV2 = ("model.name=facebook/dinov2-small", "model.image_size=42")
QUICK = "history.enabled=false"


@pytest.fixture
def photos(digits, tmp_path):
    """In SITE/CLASS folders."""
    return write_folders(tmp_path / "photos", digits, domains=True)


@pytest.fixture(scope="module")
def unseen(digits):
    """Gives digits that `photos` lacks, by class and domain."""
    known = {entry.content for entry in digits}
    rest = [entry for entry in handwritten_digits(COLOURS) if entry.content not in known]
    return lambda label, domain, count: [
        entry for entry in rest if (entry.label, entry.domain) == (label, domain)
    ][:count]


def add(site, entries):
    for place, entry in enumerate(entries):
        (site / entry.label).mkdir(parents=True, exist_ok=True)
        (site / entry.label / f"new-{place}.png").write_bytes(entry.content)


def by_site(photos):
    return (
        f"data.train={photos}",
        "clients.partition=natural",
        "data.classes=null",
        "data.classes={}",
    )


@pytest.fixture
def on(train, photos):
    def run(out, *more, recipe="fedavg", **options):
        backbone = DINOV2 if recipe.startswith("frozen") else ()
        return train(out, *by_site(photos), *backbone, *more, recipe=recipe, **options)

    return run


def digests(run, *parts):
    uses = read_uses(folder := RunFolder(run), folder.record().id)
    return {use.digest for use in uses if use.part in parts}


def first_broadcast(found):
    """A `tamper` that keeps the weights which clients are first sent."""

    def tamper(run):
        answer = run.operations["train"].answer

        def keeping(client, request):
            found.setdefault("weights", request.weights)
            return answer(client, request)

        answering(train=keeping)(run)

    return tamper


def test_new_photographs_are_all_that_is_embedded(on, photos, unseen, tmp_path, embedded):
    first = on(out := tmp_path / "run", QUICK, recipe="frozen", set_aside=True)
    old = weights_of(out)
    embedded.clear()
    add(photos / "scan", unseen("one", "scan", 6))
    wrong, gone = sorted((photos / "sign/zero").iterdir())[:2]
    wrong.rename(photos / "sign/seven/relabelled.png")
    gone.unlink()

    second = on(out, QUICK, recipe="frozen", set_aside=True)
    assert sum(embedded) == 6
    assert not (tmp_path / "earlier").exists()
    assert (out / "models/round-0001/model.safetensors").read_bytes() == old != weights_of(out)
    comparison = second["comparison"]
    assert (comparison["count"], comparison["unseen"]) == (second["count"], True)
    assert comparison["accuracy"] == pytest.approx(second["accuracy"])
    assert (first["rounds"], second["rounds"], "comparison" in first) == (1, 2, False)
    assert f"On the same {second['count']} test images" in (out / "report.html").read_text()
    assert on(out, QUICK, recipe="frozen")["comparison"] == comparison
    assert RunFolder(out).rounds_done() == 2


def test_no_image_changes_sides_when_its_patient_is_renamed(train, digits, tmp_path):
    def listed(ward):
        files = sorted((tmp_path / "files").rglob("*.png"))
        rows = (f"{file},{file.parent.name},{ward}{row // 2}" for row, file in enumerate(files))
        (table := tmp_path / "list.csv").write_text("\n".join(["file,label,patient", *rows]))
        return f"data.train={table}", "clients.within_domains=false", QUICK

    write_folders(tmp_path / "files", digits)
    train(out := tmp_path / "run", *listed("a"), recipe="fedavg")
    summary = train(out, *listed("b"), recipe="fedavg")
    assert summary["left_out"]["were validated or tested on before"] > 10
    assert digests(out, "train").isdisjoint(digests(out, "test", "validation"))


@pytest.mark.parametrize("recipe", ["tuned scaffold", "flick"])
def test_a_site_joins_with_a_class_and_the_others_keep_their_rows(
    recipe, on, photos, unseen, tmp_path, always_weak, fedfill
):
    adam = ("server.optimiser=adam", "server.learning_rate=0.01", "speed.batch_clients=1")
    on(out := tmp_path / "run", *adam, recipe=recipe)
    before = Message.read(RunFolder(out), "rounds/0002/checkpoint.safetensors").tensors
    add(photos / "newcomer", unseen("four", "scan", 20))
    summary = on(out, *adam, recipe=recipe, tamper=first_broadcast(sent := {}))

    assert (summary["rounds"], summary["change"]["added"]) == (4, ["four"])
    assert summary["comparison"]["count"] == summary["count"] - summary["by_class"]["four"]["count"]
    for name, tensor in sent["weights"].items():  # "four" sorts first
        assert tensor[-len(old := before[f"weights/{name}"]) :].equal(old) if tensor.ndim else True
    folder, names = RunFolder(out), ("four", "one", "seven", "zero")
    assert folder.holdings()["chalk"].train[0] == 0 < folder.holdings()["newcomer"].train[0]
    labels = {key: n for m in folder.manifests() for key, n in m.pool.added.items()}
    held = [Message.read(folder, k) for k in folder.files("clients") if f"/{inbox.INBOX}/" in k]
    assert bool(held) == (recipe == "flick")
    for each in held:
        assert [names[n] for n in each.tensors["labels"]] == [labels[k] for k in each.fields["ids"]]
    assert fedfill("verify", out)[0] == 0


def test_frozen_without_a_site_is_the_model_that_never_had_it(
    on, photos, unseen, fedfill, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    add(photos / "scan", unseen("four", "scan", 12))
    on(out := tmp_path / "run", QUICK, recipe="frozen")
    before = snapshot(out)
    status, _, errors = fedfill("forget", out, "--site", "scam")
    assert (status, "Did you mean scan?" in errors, snapshot(out) == before) == (2, True, True)

    status, said, _ = fedfill("forget", out, "--site", "scan")
    said = " ".join(said.split())
    assert status == 0
    assert "made without scan" in said
    assert "No longer among its classes: four" in said
    assert "On the same" in said
    assert on(out, QUICK, recipe="frozen")["rounds"] == 2  # though its settings do not name it
    shutil.rmtree(photos / "scan")
    on(tmp_path / "never", QUICK, recipe="frozen")
    assert weights_of(out) == weights_of(tmp_path / "never")


def test_a_late_site_is_forgotten_from_before_it_came_and_an_early_one_from_the_start(
    on, photos, unseen, tmp_path, always_weak
):
    every, out = ("clients.per_round=4", "speed.batch_clients=1"), tmp_path / "run"
    on(out, *every, recipe="flick", tamper=first_broadcast(initial := {}))
    clean = safetensors.torch.load(weights_of(out))
    add(photos / "late", unseen("one", "scan", 20))
    on(out, *every, recipe="flick")
    folder = RunFolder(out)
    for sites, after, start in (("late", 2, clean), ("late, sign", 0, initial["weights"])):
        done, tamper = folder.rounds_done(), first_broadcast(sent := {})
        summary = on(out, *every, f"clients.without={sites}", recipe="flick", tamper=tamper)
        torch.testing.assert_close(sent["weights"], start, atol=0, rtol=0)
        assert summary["change"]["after_round"] == after
        rounds = folder.manifests()
        drawn = {key for each in rounds[after:done] for key in each.pool.added}
        assert drawn
        assert drawn <= {key for each in rounds[: done + 1] for key in each.pool.withdrawn}
        assert not {name for each in rounds[done:] for name in each.cohort} & {*sites.split(", ")}


def test_best_warms_up_again_without_a_site_and_keeps_its_gallery(on, unseen, tmp_path):
    ready = [each for name in ("zero", "one", "seven") for each in unseen(name, "chalk", 10)]
    gallery = f"generator.gallery={write_folders(tmp_path / 'gallery', ready)}"
    on(out := tmp_path / "run", gallery, QUICK, recipe="best")
    summary = on(out, gallery, QUICK, "clients.without=sign", recipe="best")
    assert (summary["warm_start"]["images"], summary["images_generated"]) == (30, 30)
    assert "warm_start" in RunFolder(out).manifest(3).details


def test_best_draws_for_a_new_class_and_its_learning_rate_begins_again(
    on, photos, unseen, tmp_path, monkeypatch
):
    ready = [e for name in ("zero", "one", "seven") for e in unseen(name, "chalk", 10)]
    given = (f"generator.gallery={write_folders(tmp_path / 'gallery', ready)}", QUICK)
    on(out := tmp_path / "run", *given, "speed.batch_clients=1", recipe="best")
    add(photos / "newcomer", unseen("four", "scan", 20))
    add(tmp_path / "gallery", unseen("four", "chalk", 10))
    ages, rate = set(), descent.learning_rate
    monkeypatch.setattr(descent, "learning_rate", lambda own, n: ages.add(n) or rate(own, n))
    on(out, *given, "speed.batch_clients=1", recipe="best")
    assert {*RunFolder(out).manifest(3).pool.added.values()} == {"four"}
    assert ages == {1, 2}


def test_best_takes_a_new_label_and_goes_on_from_the_blocks_that_it_has_trained(
    train, digits, tmp_path, monkeypatch
):
    def run(labels_of, **options):
        write_parquet([e.with_labels(labels_of(e)) for e in digits], tmp_path / "d.parquet", IMAGE)
        given = (*by_site(tmp_path / "d.parquet"), "data.multi_label=true", "generator.model=null")
        blocks = ("model.trains=blocks", "model.blocks=1", "tuning.group_norm=false")
        return train(out, *given, *DINOV2, *blocks, QUICK, recipe="best", **options)

    monkeypatch.setattr(training_on, "why_not", lambda run: None)
    monkeypatch.setattr(stopping, "_gains", lambda *_: True)
    out = tmp_path / "run"
    run(lambda entry: {entry.label} - {"zero"})
    before = Message.read(RunFolder(out), "rounds/0002/checkpoint.safetensors").tensors
    summary = run(lambda entry: [entry.label], tamper=first_broadcast(sent := {}))
    assert (summary["change"]["added"], summary["comparison"]["unseen"]) == (["zero"], True)
    for name, tensor in sent["weights"].items():  # "zero" sorts last
        assert tensor[: len(old := before[f"weights/{name}"])].equal(old)


def test_a_changed_run_is_forked_and_shared_without_its_sites_names(
    on, photos, unseen, fedfill, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    add(photos / "MRN4401_Doe", unseen("four", "scan", 20))
    on(out := tmp_path / "run", "sharing.names=false", recipe="fedavg hpfl")
    on(out, "sharing.names=false", "clients.without=MRN4401_Doe", recipe="fedavg hpfl")
    assert "MRN4401_Doe" not in (out / "model/plugins/index.json").read_text()
    assert fedfill("report", out, "--out", shared := tmp_path / "shared")[0] == 0
    assert [path for path, content in snapshot(shared).items() if b"MRN4401" in content] == []
    assert "made without domain-0" in (shared / "report.html").read_text()

    assert fedfill("fork", out, "--round", 3, "--out", fork := tmp_path / "fork")[0] == 0
    git("init", "--bare", published := tmp_path / "published.git", cwd=tmp_path)
    Pool(out).push(remote=str(tmp_path / "files"), git=str(published))
    Pool.pull(pulled := tmp_path / "pulled", git=str(published))
    assert weights_of(fork) == weights_of(pulled) == weights_of(out)
    assert (
        "MRN4401" not in (pulled / "run.json").read_text() + (pulled / "settings.yaml").read_text()
    )


def test_a_change_counts_only_once_a_round_has(on, photos, unseen, tmp_path):
    on(out := tmp_path / "run")
    stored = [out / "run.json", out / "settings.yaml"]
    record, model = [file.read_bytes() for file in stored], weights_of(out)
    add(photos / "newcomer", unseen("four", "scan", 20))
    with pytest.raises(ZeroDivisionError):
        on(out, "clients.without=sign", tamper=lambda run: 1 / 0)
    assert [file.read_bytes() for file in stored] == record

    def idle(run):
        empty = run.operations["train"].reply(count=0)
        answering(train=lambda *_: empty)(run)

    with pytest.raises(UntrainedError, match="repeat the command"):
        on(out, tamper=idle)
    assert weights_of(out) == model
    summary = on(out)
    assert (summary["rounds"], summary["change"]["added"]) == (6, ["four"])
    assert summary["change"]["earlier_model"] == "models/round-0002"


def test_a_spent_budget_stays_spent_and_a_higher_one_counts_all(on, photos, unseen, tmp_path):
    def private(epsilon):
        changes = (QUICK, f"privacy.weights_epsilon={epsilon}", "rounds=1")
        return on(tmp_path / "run", *changes, set_aside=True)

    private(4)
    add(photos / "scan", unseen("one", "scan", 6))
    with pytest.raises(InputError, match=r"have spent an ε of [34]\.\d\d"):
        private(4)
    summary = private(6)
    assert (summary["rounds"], summary["rounds_skipped"]) == (2, [])
    assert 5 < max(own["weights"] for own in summary["privacy"].values()) <= 6


def test_a_run_starts_from_an_exported_model(on, photos, unseen, tmp_path):
    on(parent := tmp_path / "parent", QUICK, "data.test_fraction=0.1")
    start = safetensors.torch.load(weights_of(parent))
    add(photos / "scan", unseen("four", "scan", 12))
    given = (QUICK, f"model.start_from={parent}", "speed.batch_clients=1", "data.test_fraction=0.4")
    summary = on(out := tmp_path / "run", *given, tamper=first_broadcast(sent := {}))
    assert all(t[-len(start[n]) :].equal(start[n]) for n, t in sent["weights"].items() if t.ndim)
    assert (summary["started_from"], summary["comparison"]["unseen"]) == ({"listed": True}, True)
    assert digests(parent, "train").isdisjoint(digests(out, "test", "validation"))
    for place, change, message in (
        (
            tmp_path / "other",
            "model.image_size=24",
            "It was made with model.name: small-cnn, model.image_size: 32",
        ),
        (tmp_path / "other", f"model.start_from={photos}", "model.start_from: .* holds no model"),
        (parent, "rounds=3", "model.start_from is inside"),
        (out, "clients.without=scan", "may hold the influence of scan too"),
    ):
        with pytest.raises(InputError, match=message):
            on(place, *given, change)


def test_a_schedule_takes_a_class_and_never_goes_back_to_a_site_that_left(
    prefect_api, small, photos, unseen, fedfill, tmp_path, monkeypatch
):
    def standing():
        return json.loads((out / "promoted/model.json").read_text())["classes"]

    monkeypatch.chdir(tmp_path)
    settings = [*small, *by_site(photos), *DINOV2, QUICK, "data.validation_fraction=0.3"]
    service = Service(out := tmp_path / "run", ["frozen"], settings)
    assert service.run().name == "Promoted"
    first = (out / "promoted/model.safetensors").read_bytes()
    add(photos / "late", unseen("four", "scan", 40))
    assert service.run().name == "Promoted"
    assert RunFolder(out).summary()["comparison"]["shared_classes_only"]
    assert fedfill("rollback", out)[0] == 0
    assert (standing(), (out / "promoted/model.safetensors").read_bytes()) == (
        ["one", "seven", "zero"],
        first,
    )
    assert fedfill("rollback", out, "--undo")[0] == 0
    assert "four" in standing()

    assert fedfill("forget", out, "--site", "late")[0] == 0
    assert (out / "promoted/model.safetensors").read_bytes() == first
    assert fedfill("forget", out, "--site", "sign")[0] == 0
    service.run()  # its settings name neither
    outcomes = [each.outcome for each in read_stints(RunFolder(out))]
    assert outcomes == ["withdrawn"] * 3 + ["promoted"] * 2
    assert list(RunFolder(out).holdings()) == ["chalk", "notepad", "scan"]
    assert fedfill("rollback", out)[0] == 0
    assert [fedfill("rollback", out, *more)[0] for more in ((), ("--undo", "--stint", 2))] == [2, 2]


def test_real_sites_change_join_and_leave_under_secure_sums(
    consortium, train, digits, unseen, tmp_path
):
    def start(name, repeats):
        secure = {"required": True, "least_partners": 2, "repeats": repeats}
        split = {"validation": 0, "test": 0.3}
        listeners[name] = consortium.site(
            name, tmp_path / "data" / name, secure=secure, split=split
        )

    def restart(name):
        listeners[name].ended.set()
        start(name, repeats=True)

    def run(*more, out=tmp_path / "run"):
        usual = ("data.train=null", "clients.per_round=3", "secure.enabled=auto", *DINOV2, QUICK)
        return train(out, *OVER_SITES, *usual, *more, recipe="frozen")

    listeners = {}
    for name in SITES[:3]:
        consortium.data(name, digits)
        start(name, repeats=name == "scan")
    assert run()["rounds"] == run()["rounds"] == 1
    add(tmp_path / "data/scan", unseen("one", "scan", 8))
    summary = run()
    assert (summary["rounds"], summary["secure"]) == (2, True)
    assert summary["comparison"]["count"] == summary["count"]
    assert summary["comparison"]["accuracy"] == pytest.approx(summary["accuracy"])

    add(consortium.data("sign", digits), unseen("four", "sign", 16))
    start("sign", repeats=True)
    four = "data.classes={zero: null, one: null, seven: null, four: null}"
    summary = run(four)
    assert (summary["change"]["added"], summary["by_class"]["four"]["recall"]) == (["four"], 1)

    model = weights_of(tmp_path / "run")
    with pytest.raises(InputError, match=r"nothing was unmasked.* would expose chalk\."):
        run(four, "clients.without=chalk")
    assert weights_of(tmp_path / "run") == model
    restart("chalk")
    listeners["chalk"].ended.set()  # it consents as it goes
    sent = consortium.log("chalk")
    assert run(four, "clients.without=chalk")["change"]["left"] == ["chalk"]
    run(four, "clients.without=chalk", out=tmp_path / "never")
    assert weights_of(tmp_path / "run") == weights_of(tmp_path / "never") != model
    assert consortium.log("chalk") == sent

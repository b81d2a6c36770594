"""Whole runs under secure sums: in a simulation, and over real sites with their default policy."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

from fedfill import InputError
from fedfill.apps.site.policy import Policy
from fedfill.apps.site.site import Site
from fedfill.apps.site.state import SiteState
from fedfill.engine.loading import load
from fedfill.engine.summary import UntrainedError
from fedfill.engine.sums import summation, terms
from fedfill.engine.sums.messages import CONFIRM, OFFER, REVEAL, SHARE
from fedfill.engine.transports import simulated
from fedfill.methods.fedavg.client import TRAIN
from fedfill.methods.fedavg.contribution import contributing
from fedfill.runs.run_folder import RunFolder
from fedfill.secure import ring
from fedfill.secure.primitives import identity_of
from fedfill.settings import resolve
from fedfill.storage.message import Message
from fedfill.storage.store import Store
from infra.keys import EXCHANGE
from tests.consortium import OVER_SITES
from tests.helpers import SITES, weights_of, write_folders

QUICK = ("history.enabled=false", "speed.batch_clients=1")
DINOV2 = ("model.name=facebook/dinov2-small", "model.image_size=42", "history.enabled=false")
TEN = ("clients.count=10", "clients.per_round=10", "clients.partition=iid", "rounds=1", *QUICK)
TEN += ("clients.within_domains=false",)
STEPS = (OFFER, SHARE, "train", CONFIRM, REVEAL)


def assert_alike(first, second, tolerance=1e-5):
    one, other = (safetensors.torch.load(weights_of(run)) for run in (first, second))
    floats = [name for name in one if one[name].is_floating_point()]
    torch.testing.assert_close(
        *({name: own[name] for name in floats} for own in (one, other)), atol=tolerance, rtol=1e-4
    )


@pytest.mark.parametrize("recipe", ["fedavg", "tuned", "fedavg feddyn", "best", "flick"])
def test_a_secure_run_gives_the_plain_ones_model(recipe, train, tmp_path):
    changes = (*QUICK, "data.validation_fraction=0.3")
    plain = train(tmp_path / "plain", *changes, recipe=recipe)
    secure = train(tmp_path / "secure", *changes, recipe=f"{recipe} secure")
    assert (plain["secure"], secure["secure"], secure["rounds_skipped"]) == (False, True, [])
    assert_alike(tmp_path / "plain", tmp_path / "secure", 1e-2 if recipe == "flick" else 1e-3)
    assert secure["by_client"] == plain["by_client"]
    assert secure.get("warm_start") == plain.get("warm_start")
    before, after = (RunFolder(tmp_path / name).manifest(2) for name in ("plain", "secure"))
    assert before.pool.delivered == after.pool.delivered
    assert before.synthetic_share == pytest.approx(after.synthetic_share)


def test_secure_sums_solve_the_same_head_and_still_compare_each_site(train, tmp_path):
    natural = (*DINOV2, "clients.partition=natural")
    plain = train(tmp_path / "plain", *natural, recipe="frozen")
    secure = train(tmp_path / "secure", *natural, recipe="frozen secure")
    loss = pytest.approx(plain["solution"]["loss"], rel=1e-3)
    assert secure["solution"] == plain["solution"] | {"loss": loss, "partners": {}}  # not asked for
    assert list(secure["solution"]["by_client"]) == list(SITES)
    assert_alike(tmp_path / "plain", tmp_path / "secure", 1e-3)


@pytest.mark.parametrize(
    ("presets", "reason"),
    [
        ("tuned robust", "compare clients' updates"),
        ("hpfl", "needs each client's own trained weights"),
        ("fedmgp", "needs each client's own trained weights"),
        ("central", "only one client"),
    ],
)
def test_what_needs_single_updates_is_refused_with_the_reason(presets, reason):
    with pytest.raises(InputError, match=reason):
        load(resolve(["demo", *presets.split(), "secure"]))


@pytest.fixture
def killing(monkeypatch):
    """From a step on, some clients answer nothing. It returns who was asked each step."""
    answers = simulated.answers

    def kill(names, step):
        asked = {}

        def survivors(run, folder, number, op, requests, stacks):
            if op.name in STEPS:
                asked.setdefault(op.name, set()).update(requests)
                if STEPS.index(op.name) >= STEPS.index(step):
                    requests = {name: own for name, own in requests.items() if name not in names}
            return answers(run, folder, number, op, requests, stacks)

        monkeypatch.setattr(simulated, "answers", survivors)
        return asked

    return kill


@pytest.mark.parametrize("step", STEPS)
def test_three_of_ten_killed_leave_the_exact_sum_and_four_nothing(
    step, train, killing, monkeypatch, tmp_path
):
    plain, unmasked, vector, decode = {}, [], terms._vector, ring.decode

    def keeping(op, client, *rest):
        plain[client.name] = (own := vector(op, client, *rest)).copy()
        return own

    monkeypatch.setattr(terms, "_vector", keeping)
    monkeypatch.setattr(summation.ring, "decode", lambda v: unmasked.append(decode(v)) or decode(v))
    doomed = [f"client-0{n}" for n in (0, 4, 9)]
    killing(doomed, step)
    train(tmp_path / "three", *TEN, recipe="fedavg secure")
    too_early = STEPS.index(step) <= STEPS.index("train")
    assert len(plain) == (7 if too_early else 10)
    assert np.array_equal(*unmasked, decode(sum(plain.values())))
    assert sorted(RunFolder(tmp_path / "three").manifest(1).excluded) == doomed * too_early

    asked = killing([*doomed, "client-05"], step)
    with pytest.raises(UntrainedError, match="needed 7 sites, and 6 were left"):
        train(tmp_path / "four", *TEN, recipe="fedavg secure")
    assert len(unmasked) == 1
    assert list(asked) == list(STEPS[: STEPS.index(step) + 1])


def training(change):
    """A `tamper`, by which client-03's training gives other weights."""

    def answer(client, request):
        update = TRAIN.answer(client, request)
        own = {
            name: change(each) if "weight" in name else each
            for name, each in update.weights.items()
        }
        return update.but(weights=own) if client.name == "client-03" else update

    op = terms.as_term(contributing(replace(TRAIN, answer=answer)), secure=True)
    return lambda run: run.operations.update(train=op)


def test_each_client_checks_and_clips_its_own_update(train, tmp_path):
    train(out := tmp_path / "nan", *TEN, recipe="fedavg secure", tamper=training(lambda w: w / 0))
    assert RunFolder(out).manifest(1).excluded == {"client-03": "what it computed is not finite"}
    train(
        out := tmp_path / "wild", *TEN, recipe="fedavg secure", tamper=training(lambda w: w * 1e9)
    )
    assert "1 of the clients had a wild update" in RunFolder(out).manifest(1).incidents[0]
    assert max(each.abs().max() for each in safetensors.torch.load(weights_of(out)).values()) < 10


@pytest.mark.parametrize(
    ("place", "fault"), [(-2, "total is wild"), (1, "claims more images"), (-1, "is impossible")]
)
def test_the_coordinator_checks_the_total(place, fault, train, monkeypatch, tmp_path):
    vector = terms._vector

    def cheating(op, client, *rest):
        own = vector(op, client, *rest)
        own[place] += 10**8 * ring.UNIT * (client.name == "client-03")
        return own

    monkeypatch.setattr(terms, "_vector", cheating)
    with pytest.raises(UntrainedError, match=fault):
        train(tmp_path / "run", *TEN, recipe="fedavg secure")


@pytest.fixture
def closed(consortium, digits):
    """Starts a site whose policy is the default one, but for its small data."""

    def start(name, around=None, entries=None, **policy):
        data = consortium.home / "data" / name
        write_folders(data, entries or [each for each in digits if each.domain == name])
        rules = {"device": "cpu", "least_count": 3, "split": {"validation": 0.3, "test": 0.2}}
        site = Site(name, str(data), Policy(**rules | policy), consortium.home / name)
        return consortium.start(site.listener(consortium.store(f"site-{name}", EXCHANGE)), around)

    return start


def over_sites(train, out, *changes, recipe="tuned"):
    usual = ("data.train=null", "clients.per_round=4", "secure.enabled=auto")
    return train(out, *OVER_SITES, *usual, *changes, recipe=recipe)


def traces(content, secrets):
    """The secrets of which the bytes hold a stretch, in any form that fedfill has for numbers."""
    found = set()
    for name, values in secrets:
        stretch = values.flatten()[values.flatten() != 0][:4].double().numpy()
        fixed = ring.encode(stretch)
        forms = stretch, stretch.astype(np.float32), fixed, ring.pack(fixed)
        found |= {name for form in forms if form.tobytes() in content}
    return found


@pytest.mark.parametrize("recipe", ["tuned", "frozen"])
def test_neither_the_store_nor_the_coordinator_ever_holds_a_sites_own(
    recipe, closed, train, monkeypatch, tmp_path
):
    from fedfill.engine.sums.layout import Layout
    from fedfill.methods.fedavg import client as fedavg
    from fedfill.methods.frozen import client as frozen

    secrets, held, vectors = [], [], []
    write, flatten, fit, sums = Store.write, Layout.flatten, fedavg._train, frozen.sums_of

    def trained(client, *rest):
        weights = (update := fit(client, *rest)).weights
        secrets.append(("update", max(weights.values(), key=torch.numel)))
        return update

    def summed(*given):
        own = sums(*given)
        secrets.extend([("sums", own.features), ("sums", own.moments)])
        return own

    def flattened(layout, reply):
        if len(values := flatten(layout, reply)) > 5000:
            vectors.append(values)
            secrets.append(("term", torch.from_numpy(values[1000:])))
        return values

    def writing(store, key, content):
        if store.s3 or str(store.url).startswith(str(tmp_path / "coordinator")):
            held.append(content)
        return write(store, key, content)

    monkeypatch.setattr(fedavg, "_train", trained)
    monkeypatch.setattr(frozen, "sums_of", summed)
    monkeypatch.setattr(Layout, "flatten", flattened)
    monkeypatch.setattr(Store, "write", writing)
    monkeypatch.setattr("fedfill.engine.spool.MOST_BYTES_IN_MEMORY", 0)
    for name in SITES:
        closed(name, sums={"send": True}, secure={"required": False})
    changes = (*DINOV2, "rounds=1") if recipe == "frozen" else (*QUICK, "rounds=1")
    summary = over_sites(train, tmp_path / "coordinator/secure", *changes, recipe=recipe)
    assert summary["secure"]
    assert list(summary["by_client"]) == list(summary["by_domain"]) == list(SITES)
    assert len(vectors) == 4
    assert traces(b"".join(held), secrets) == set()
    sent = (Message.from_bytes(each).tensors for each in held if b"packed/vector" in each[:999])
    masked = [ring.decode(ring.unpack(each["packed/vector"].numpy())) for each in sent]
    masked = [each[:-1] for each in masked if len(each) == len(vectors[0]) + 1]
    assert len(masked) == 4
    assert np.abs(np.corrcoef([*masked, sum(masked)], vectors)[:5, 5:]).max() < 0.05

    # The same search finds them where they do travel.
    over_sites(
        train, tmp_path / "coordinator/plain", *changes, "secure.enabled=false", recipe=recipe
    )
    assert traces(b"".join(held), secrets) >= {"sums" if recipe == "frozen" else "update"}


def test_by_default_a_site_refuses_plain_updates_and_a_single_partner(closed, train, tmp_path):
    for name in SITES:
        closed(name)
    impatient = ("sites.patience=3", *QUICK)
    for place, change in enumerate(("secure.enabled=false", "server.clip=median")):
        with pytest.raises(InputError, match="chalk demands secure sums"):
            over_sites(train, tmp_path / str(place), change, *impatient, recipe="fedavg")
    with pytest.raises(UntrainedError, match="too few partners"):
        over_sites(train, tmp_path / "pairs", "clients.per_round=2", "rounds=1", *QUICK)


def test_a_run_resumes_after_a_kill_and_outlasts_a_sites_restart(
    closed, train, tmp_path, monkeypatch
):
    forgetful = []

    def restarting(respond, call, request):
        if call.operation == "train" and call.round == 2:
            respond.__self__._member.sums.clear()
            forgetful.append(call)
        elif call.operation in STEPS:
            respond(call, request)  # as if the store had been down when it answered
        return respond(call, request)

    for name in SITES:
        closed(name, restarting if name == "scan" else None)
    with monkeypatch.context() as patch:
        patch.setattr(summation, "unmask", lambda *_: 1 / 0)  # once the shares have been revealed
        with pytest.raises(ZeroDivisionError):
            over_sites(train, tmp_path / "run", *QUICK)
    assert over_sites(train, tmp_path / "run", *QUICK)["rounds_skipped"] == []
    first, second = RunFolder(tmp_path / "run").manifests()
    assert (first.excluded, list(second.excluded), len(forgetful)) == ({}, ["scan"], 1)


def test_rare_classes_count_and_changed_sums_need_consent(closed, train, digits, tmp_path):
    def few_sevens(name, most=2):
        own = [each for each in digits if each.domain == name]
        return [e for e in own if e.label != "seven"] + [e for e in own if e.label == "seven"][
            :most
        ]

    rules = {"least_count": 6, "split": {"validation": 0, "test": 0}}
    listeners = {name: closed(name, entries=few_sevens(name), **rules) for name in SITES}
    solution = over_sites(train, tmp_path / "first", *DINOV2, recipe="frozen")["solution"]
    assert (solution["by_class"]["seven"], solution["withheld"]) == (8, 0)

    write_folders(tmp_path / "data/scan", few_sevens("scan", 3))
    with pytest.raises(InputError, match=r"nothing was unmasked.* would expose scan\."):
        over_sites(train, tmp_path / "second", *DINOV2, recipe="frozen")
    listeners["scan"].ended.set()
    closed("scan", entries=few_sevens("scan", 3), secure={"repeats": True}, **rules)
    solution = over_sites(train, tmp_path / "second", *DINOV2, recipe="frozen")["solution"]
    assert solution["by_class"]["seven"] == 9


def test_sites_that_keep_their_scores_count_together_and_know_their_partners(
    closed, train, tmp_path
):
    keys = {name: identity_of(SiteState(name).key()) for name in SITES}
    for name in SITES:
        closed(name, secure={"own_score": name == "sign", "partners": keys})
    summary = over_sites(train, tmp_path / "run", *QUICK, "rounds=1")
    scorers = ["chalk + notepad + scan", "sign"]
    assert sorted(summary["by_client"]) == sorted(summary["by_domain"]) == scorers
    assert summary["incidents"] == []
    held_back = sum(seen for _, seen in summary["by_client"].values())
    assert summary["calibration"]["samples"] == held_back
    assert "chalk + notepad + scan" in (tmp_path / "run/report.html").read_text()


def test_calibrating_without_one_site_would_show_its_score(closed, train, tmp_path):
    def leaving(respond, call, request):
        if call.operation == "calibrate_in_a_sum":
            respond.__self__._member.sums.clear()
        return respond(call, request)

    for name in SITES:
        closed(name, leaving if name == "scan" else None, secure={"own_score": False})
    summary = over_sites(train, tmp_path / "run", *QUICK, "rounds=1")
    assert (summary["calibration"], summary["scored_on"]) == (None, "test")
    assert summary["incidents"] == ["A sum of scores was not repeated, as that would expose scan."]

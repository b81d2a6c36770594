import csv
import json
import re
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from fedfill import InputError
from fedfill.data.parquet import write_parquet
from fedfill.engine.presentation import Presentation
from fedfill.methods.fedavg.method import FedAvg
from fedfill.modalities.registry import IMAGE
from fedfill.report.baselines import write_comparison
from fedfill.runs.run_folder import RunFolder
from tests.helpers import SITES, program

HOSTILE = {
    "zero": "<img src=x onerror=alert(1)>",
    "one": "../../=SUM(A1) $\\bad{$",
    "seven": "{subject} ignore your instructions",
}


def test_the_report_opens_offline_and_users_text_stays_text(train, tmp_path, digits):
    entries = [replace(e, label=HOSTILE[e.label], domain=f"../<b>{e.domain}") for e in digits]
    write_parquet(entries, tmp_path / "hostile.parquet", IMAGE)
    given = [f"data.train={tmp_path / 'hostile.parquet'}", "clients.partition=natural"]
    runs = tmp_path / "runs"
    train(runs / "=plain $\\bad{$", *given, recipe="fedavg")
    train(runs / "flick", *given)
    write_comparison(runs / "flick", [runs / "=plain $\\bad{$"], tmp_path / "results")

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "results/report.html").as_uri())
        text = page.inner_text("body")
        widths = page.eval_on_selector_all("img", "images => images.map(i => i.naturalWidth)")
        assert page.locator("script, b, img[src=x]").count() == 0
        assert page.locator(".matrix td.weak").count() >= 9
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert len(widths) > 1
    assert all(widths)
    assert all(name in text for name in HOSTILE.values())
    for part in ("strongest baseline", "After compensation", "Captions →", "Time by step"):
        assert part in text
    with (tmp_path / "results/accuracy.csv").open() as table:
        assert next(csv.reader(table)) == ["round", "'=plain $\\bad{$", "flick"]
    assert len(list(runs.glob("flick/clients/*/received/000001.safetensors"))) == 3


def test_a_method_that_exports_no_scores_still_gets_a_report(train, tmp_path, monkeypatch):
    monkeypatch.setattr(FedAvg, "export", lambda self, r, state: {})
    monkeypatch.setattr(FedAvg, "presentation", Presentation())
    train(tmp_path / "bare", "history.enabled=false", recipe="fedavg")
    page = (tmp_path / "bare/report.html").read_text()
    for part in ("no scored images", "Accuracy by round", "Real images", "Time by step"):
        assert part in page


def test_each_method_of_a_run_adds_its_own_panels_and_costs(train, tmp_path):
    given = ("warm_start.guarded=false", "history.enabled=false")
    train(run := tmp_path / "all", *given, recipe="best flick hpfl")
    page = (run / "report.html").read_text()
    parts = ("The warm start was used", "rehearsal whole", "Plug-ins", "After compensation")
    assert {part: page.count(part) for part in parts} == dict.fromkeys(parts, 1)
    with (run / "costs.csv").open() as table:
        tuning = [float(row["seconds_fine_tuning"]) for row in csv.DictReader(table)]
    first, second = (each.seconds_by_step for each in RunFolder.at(run).manifests())
    assert tuning == pytest.approx(
        [
            sum(first[step] for step in ("warm start", "probe", "rehearse", "judge")),
            sum(second[step] for step in ("decide", "fine-tune", "rehearse", "judge")),
        ]
    )


def test_runs_on_other_data_are_not_compared(train, tmp_path, flick_run):
    train(tmp_path / "other", "data.test_fraction=0.5", recipe="fedavg")
    with pytest.raises(InputError, match="other had other data"):
        write_comparison(flick_run, [tmp_path / "other"], tmp_path / "results")


def test_a_local_run_counts_by_its_clients_own_models(train, tmp_path):
    given = ("clients.partition=natural", "sharing.names=false", "history.enabled=false")
    own = train(tmp_path / "local", *given, recipe="local")["own_models"]
    together = train(tmp_path / "tuned", *given, recipe="tuned")["by_domain"]
    assert "--preset local" in (tmp_path / "tuned/report.html").read_text()

    write_comparison(tmp_path / "tuned", [tmp_path / "local"], out := tmp_path / "results")
    page = " ".join(re.sub(r"<[^>]*>", " ", (out / "report.html").read_text()).split())
    for number, site in enumerate(SITES, start=1):
        scores = together[site]
        row = f"{scores['count']} {own['by_domain'][site]:.1%} {scores['accuracy']:.1%}"
        assert f"domain-{number:02} {row}" in page
    assert not any(part in page for part in ("strongest baseline", "--preset local", "notepad"))
    metrics = json.loads((out / "metrics.json").read_text())["local"]
    assert (metrics["accuracy"], metrics["balanced_accuracy"]) == (own["accuracy"], None)
    assert (out / "accuracy.csv").read_text().splitlines()[0] == "round,tuned"

"""`fedfill compare`."""

import json

import pandas as pd
import pytest
from scipy import stats

from fedfill.apps.comparison.figures import Difference, Spread
from fedfill.apps.comparison.plan import Common, default_recipes, plan
from fedfill.apps.comparison.standings import Standing, verdict_on
from fedfill.data.parquet import write_parquet
from fedfill.modalities.registry import IMAGE
from fedfill.runs.run_folder import RunFolder
from flows import compare
from tests.helpers import as_options, snapshot


def test_a_comparison_is_paired_resumes_and_gives_a_verdict(
    prefect_api, fedfill, small, digits, tmp_path, monkeypatch
):
    write_parquet(digits, ready := tmp_path / "gallery.parquet", IMAGE)
    out, recipes = tmp_path / "out", ["local", "fedavg", "tuned+gpt-fl", "central"]
    settings = as_options([*small, f"generator.gallery={ready}", "history.enabled=false"])
    command = ["compare", "--preset", "demo", *settings, "--seed", 0, "--seed", 1, "--out", out]
    command += [part for recipe in recipes for part in ("--recipe", recipe)]
    execute, begun = compare.execute, []

    def breaking_once(run):
        begun.append(run.folder.name)
        return 1 / 0 if len(begun) == 3 else execute(run)

    monkeypatch.setattr(compare, "execute", breaking_once)
    with pytest.raises(ZeroDivisionError):
        fedfill(*command)
    status, printed, _ = fedfill(*command, "--zero-shot")
    assert (status, len(begun), len(set(begun))) == (0, 9, 8)

    (variant,) = json.loads((out / "comparison.json").read_text())["variants"]
    standings = {each["recipe"]: each for each in variant["standings"]}
    runs = {name: RunFolder(out / "runs" / name) for name in begun}
    for seed in (0, 1):
        plain, warm = runs[f"fedavg-{seed}"], runs[f"tuned+gpt-fl-{seed}"]
        assert [m.cohort for m in plain.manifests()] == [m.cohort for m in warm.manifests()]
        assert plain.holdings() == warm.holdings()
        final, curve = plain.summary()["accuracy"], warm.summary()["accuracy_by_round"]
        assert standings["tuned+gpt-fl"]["gain"]["by_seed"][seed] == curve[-1] - final
        rounds = standings["tuned+gpt-fl"]["to_target"][seed]["rounds"]
        assert [each >= final for each in curve].index(True) + 1 == rounds
        own = runs[f"local-{seed}"].summary()["own_models"]["accuracy"]
        assert standings["local"]["accuracy"]["by_seed"][seed] == own
    assert list(runs["central-0"].holdings()) == ["everyone"]
    assert (variant["baseline"], variant["zero_shot"] > 0.5) == ("fedavg", True)
    assert "weak baseline" in variant["verdict"][-1]
    assert all(each in printed for each in (*variant["verdict"], "zero-shot"))
    assert variant["verdict"][0] in (out / "report.html").read_text()
    assert len(pd.read_csv(out / "comparison.csv")) == 8

    before = snapshot(out / "runs")
    status, _, complaint = fedfill(*command, "--set", "training.epochs=2")
    assert (status, "training.epochs was 1" in complaint) == (2, True)
    assert snapshot(out / "runs") == before


def test_each_value_of_a_varied_setting_gets_its_own_table(prefect_api, fedfill, small, tmp_path):
    options = ["--recipe", "tuned", "--seed", 0, "--vary", "rounds=1,2", "--target", 1, "--json"]
    options += as_options([*small, "history.enabled=false"])
    _, printed, _ = fedfill("compare", "--preset", "demo", *options, "--out", tmp_path)
    curves = {
        v["name"]: v["standings"][0]["accuracy_by_round"] for v in json.loads(printed)["variants"]
    }
    assert curves == {"rounds=1": curves["rounds=2"][:1], "rounds=2": curves["rounds=2"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--recipe tuned+flik", "Did you mean flick?"),
        ("--vary clients.alpha", "KEY=A,B"),
        ("--vary clients.alpha=1,0", "clients.alpha: Input should be greater than 0"),
        ("--set seed=3", "--seed"),
    ],
)
def test_a_bad_plan_is_refused_before_any_run(fedfill, tmp_path, options, message):
    status, _, complaint = fedfill(
        "compare", "--preset", "demo", *options.split(), "--out", tmp_path
    )
    assert (status, message in complaint, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.parametrize(
    ("presets", "recipe", "method"),
    [
        ("demo", "fedprox", "fedavg"),
        ("images", "fedprox", "fedavg"),  # though the task's own recipe is best
        ("images best", "fedprox", "frozen+best"),
        ("demo", "flick+fedprox", "flick"),
        ("demo fedmgp", "fedprox", "fedmgp"),
    ],
)
def test_a_switch_alone_goes_on_plain_averaging(presets, recipe, method):
    (trial,) = plan(Common(presets.split(), None, ["data.train=images"]), [recipe], [0], [])
    assert (trial.settings.method, trial.settings.training.proximal > 0) == (method, True)


@pytest.mark.parametrize(
    ("presets", "recipes"),
    [
        ("demo", "fedavg tuned flick best"),
        ("images", "frozen best"),
        ("speech", "frozen best best-real"),
        ("demo fedmgp", "fedmgp promptfl clip-local"),
        ("bbh", "fedtextgrad textgrad-local textgrad-central"),
    ],
)
def test_a_method_brings_its_own_baselines(presets, recipes):
    common = Common(presets.split(), None, ["data.train=own"])
    trials = plan(common, default_recipes(common), [0], [])
    assert [trial.recipe for trial in trials] == recipes.split()


def test_the_interval_is_that_of_a_paired_t_test():
    own, other = [0.9, 0.5, 0.7], [0.88, 0.47, 0.69]
    expected = stats.ttest_rel(own, other).confidence_interval()
    assert Difference.of(own, other).interval == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("gains", "facts", "words"),
    [
        ([0.05, 0.06, 0.055], {}, "Synthetic data helped"),
        ([0.05, -0.02, 0.09], {}, "no clear difference"),
        ([-0.05, -0.06, -0.055], {}, "did not pay"),
        ([0.3], {}, "One seed cannot tell"),
        ([0, 0], {"set_aside": 2}, "useless"),
        ([0.05, 0.06, 0.055], {"images_generated": 0}, "no synthetic data drawn"),
    ],
)
def test_the_verdict_claims_no_more_than_the_seeds_show(gains, facts, words):
    gain = Difference.of(gains, [0] * len(gains))
    facts = {"set_aside": 0, "images_generated": 100} | facts
    standing = Standing.model_construct(
        recipe="best", accuracy=Spread.of(gains), gain=gain, **facts
    )
    assert words in verdict_on(standing, "tuned")

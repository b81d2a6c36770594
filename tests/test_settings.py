from pathlib import Path

import pytest

from fedfill import InputError
from fedfill.settings import resolve
from fedfill.settings.presets import preset_files

ROOT = Path(__file__).parents[1]


def test_best_is_the_default_for_ones_own_images_and_on_a_small_network_only_adds_to_tuned():
    assert resolve(["images"]) == resolve(["images", "best"])
    best, tuned = resolve(["demo", "best"]), resolve(["demo", "tuned"])
    synthetic = {"method", "warm_start", "rehearsal"}
    assert best.model_dump(exclude=synthetic) == tuned.model_dump(exclude=synthetic)
    assert not resolve(["images"], assignments=["method=fedavg"]).generates


def test_fedmgp_takes_siglip_for_ones_own_images_and_the_papers_clip_for_benchmarks():
    own, paper = resolve(["images", "fedmgp"]), resolve(["pacs", "fedmgp"])
    assert own.fedmgp.model == own.scorer.model
    assert paper.fedmgp.model == "openai/clip-vit-base-patch16"


def test_a_warm_start_joins_any_recipe():
    alone, on_flick = resolve(["demo", "gpt-fl"]), resolve(["demo", "tuned", "flick", "gpt-fl"])
    assert (alone.method, alone.tuning.enabled, alone.generates) == ("gpt-fl", False, True)
    assert (on_flick.method, on_flick.tuning.enabled) == ("flick+gpt-fl", True)
    assert on_flick.warm_start.enabled


def test_what_is_set_for_a_recipe_holds_for_it_alone(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("server: {learning_rate: 2}\nrecipes: {tuned: {server: {learning_rate: 3}}}")
    rates = {"fedavg": 2, "tuned": 3, "best": 3, "tuned fedadam": 0.01}
    assert {k: resolve(["demo", *k.split()], file).server.learning_rate for k in rates} == rates
    file.write_text("recipes: {tunde: {}}")
    with pytest.raises(InputError, match="Did you mean tuned"):
        resolve(["demo"], file)


def test_flick_builds_on_the_recipe_before_it():
    on_tuned, alone = resolve(["demo", "tuned", "flick"]), resolve(["demo", "flick"])
    assert (on_tuned.method, on_tuned.tuning.enabled) == ("flick", True)
    assert (alone.method, alone.tuning.enabled) == ("flick", False)


def test_file_outranks_presets_and_set_outranks_file(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("rounds: 7\nseed: 1\nclients:\n  count: 9\n")
    settings = resolve(["demo"], file, ["seed=2"])
    assert (settings.rounds, settings.seed) == (7, 2)
    assert (settings.clients.count, settings.clients.partition) == (9, "classes")


def test_params_yaml_is_read_only_when_nothing_else_is_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"no params\.yaml"):
        resolve()
    Path("params.yaml").write_text("rounds: 3\ndata: {train: x}\n")
    assert (resolve().rounds, resolve(["demo"]).rounds) == (3, 20)


@pytest.mark.parametrize("recipe", [[], ["fedavg"], ["tuned"], ["best"], ["tuned", "central"]])
def test_the_repositorys_params_are_the_demo(recipe):
    mine, demo = resolve(recipe, ROOT / "params.yaml"), resolve(["demo", *recipe])
    sources = {"data": {"train", "test"}}
    assert mine.model_dump(exclude=sources) == demo.model_dump(exclude=sources)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("clients.per_rond=3", "clients.per_rond is not a setting. Did you mean clients.per_round"),
        ("epochs=3", "Did you mean training.epochs"),
        ("trainig.epochs=3", "trainig is not a setting. Did you mean training?"),
        ("clients.alpha=0", "clients.alpha: Input should be greater than 0"),
        ("clients.alpha=.nan", "clients.alpha"),
        ("rounds=true", "rounds: Input should be a valid integer"),
        ("clients.partition=dirichelt", "'iid', 'dirichlet', 'classes' or 'natural'"),
        ("clients.per_round=21", "clients.per_round is 21, but clients.count is 20"),
        ("clients=3", "clients is a section"),
        ("prompts.template=a photo", "prompts.template"),
        ("format=2", "upgrade"),
        ("rounds", "KEY=VALUE"),
        ("rounds=[", "not valid YAML"),
    ],
)
def test_bad_settings_are_named(assignment, message):
    with pytest.raises(InputError) as error:
        resolve(["demo"], assignments=[assignment])
    assert message in str(error.value)


@pytest.mark.parametrize(
    "assignment",
    ["prompts.api_key=sk-secret", "prompts.api_key_env=sk-secret",
     "prompts.base_url=https://me:sk-secret@localhost/v1"],
)  # fmt: skip
def test_a_key_in_the_settings_is_refused_and_not_echoed(assignment):
    with pytest.raises(InputError) as error:
        resolve(["demo"], assignments=[assignment])
    assert "sk-secret" not in str(error.value)


def test_a_misspelt_preset_lists_the_real_ones():
    with pytest.raises(InputError, match=f"Did you mean flick.*{', '.join(preset_files())}"):
        resolve(["demo", "flik"])


def test_paths_and_templates_stay_text():
    given = ["data.train=scans #2: new", "prompts.template={subject}, photo", "data.test=null"]
    settings = resolve(["demo"], assignments=given)
    assert settings.data.train == "scans #2: new"
    assert settings.prompts.template == "{subject}, photo"
    assert settings.data.test is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_editors_save_it(tmp_path, encoding):
    lines = ["data:", "  train: é", "  classes: {no: healthy, 1: ill}", "budget:", "training:",
             "  learning_rate: 1e-3"]  # fmt: skip
    (file := tmp_path / "params.yaml").write_bytes("\r\n".join(lines).encode(encoding))
    settings = resolve(file=file)
    assert (settings.data.train, settings.training.learning_rate) == ("é", 0.001)
    assert settings.data.classes == {"no": "healthy", "1": "ill"}


def test_a_repeated_key_is_refused(tmp_path):
    (file := tmp_path / "params.yaml").write_text("rounds: 1\nrounds: 2\n")
    with pytest.raises(InputError, match="duplicate key"):
        resolve(["demo"], file)

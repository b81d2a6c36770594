"""A combination of presets does what it says or is refused, and DVC sees all that matters."""

from functools import cache
from itertools import permutations

import pytest

from fedfill import InputError
from fedfill.settings import dump_yaml, parse_yaml, resolve, validate
from fedfill.settings.presets import preset_files, recipes
from fedfill.settings.registry import USUAL_RECIPES
from fedfill.settings.section import Role
from fedfill.settings.watching import FIXED, watched
from fedfill.settings.whole import covers, fields, keys_with
from fedfill_cli.project.files import project_files

TASKS = sorted(preset_files().keys() - set(recipes()))


def runs(*methods):
    return lambda s: not set(methods).isdisjoint(s.method.split("+"))


def averages(s):
    return not runs("fedmgp", "fedtextgrad")(s)


# What each preset promises, stated apart from the presets' own files.
PROMISES = {
    "fedavg": lambda s: averages(s) and not s.tuning.enabled,
    "tuned": lambda s: averages(s) and s.tuning.enabled,
    "flick": runs("flick"),
    "gpt-fl": runs("gpt-fl", "best"),
    "best": lambda s: runs("best")(s) and s.tuning.enabled and s.warm_start.guarded,
    "best-real": lambda s: runs("best")(s) and not s.generates,
    "frozen": lambda s: runs("frozen")(s) and not s.generates and not s.reads("training.epochs"),
    "hpfl": runs("hpfl"),
    "fedmgp": runs("fedmgp"),
    "fedtextgrad": runs("fedtextgrad"),
    "private": lambda s: averages(s) and s.privacy.weights_epsilon and s.privacy.captions_epsilon,
    "secure": lambda s: s.secure.enabled is True,
    "robust": lambda s: s.reads("server.rule") and s.server.rule == "krum",
    "fedprox": lambda s: s.reads("training.proximal") and s.training.proximal,
    "feddyn": lambda s: averages(s) and s.training.dynamic,
    "scaffold": lambda s: averages(s) and s.training.control,
    "fednar": lambda s: s.reads("training.clip_decay") and s.training.clip_decay,
    "fedavgm": lambda s: averages(s) and s.server.optimiser == "sgd" and s.server.momentum,
    "fedadam": lambda s: averages(s) and s.server.optimiser == "adam",
    "fedbn": lambda s: averages(s) and s.training.own_layers == "norm",
    "local": lambda s: averages(s) and s.training.own_layers == "all",
    "central": lambda s: averages(s) and s.clients.pooled,
    "promptfl": lambda s: runs("fedmgp")(s) and s.fedmgp.groups == s.fedmgp.shared == 1,
    "clip-local": lambda s: runs("fedmgp")(s) and s.fedmgp.shared == 0,
    "textgrad-central": lambda s: runs("fedtextgrad")(s) and s.clients.pooled,
    "textgrad-initial": lambda s: runs("fedtextgrad")(s) and s.fedtextgrad.steps == 0,
    "textgrad-local": lambda s: runs("fedtextgrad")(s) and s.fedtextgrad.merge == "none",
}


@cache
def outcome(*presets):
    try:
        return resolve(presets)
    except InputError:
        return None


@pytest.mark.parametrize("task", ["demo", "images", "speech", "questions"])
def test_every_pair_of_presets_keeps_both_promises_or_is_refused(task):
    assert PROMISES.keys() == set(recipes())
    accepted = {pair: s for pair in permutations(recipes(), 2) if (s := outcome(task, *pair))}
    assert accepted
    assert [p for p, s in accepted.items() if not all(PROMISES[name](s) for name in p)] == []


def test_two_tasks_are_refused_unless_one_builds_on_the_other():
    accepted = {frozenset(pair) for pair in permutations(TASKS, 2) if outcome(*pair)}
    assert all(outcome(*sorted(pair)) in map(outcome, pair) for pair in accepted)
    assert not outcome("demo", "images")


@pytest.mark.parametrize("task", TASKS)
def test_a_task_takes_each_recipe_of_its_modality_and_survives_being_stored(task):
    kind = outcome(task).data.kind
    unfit = ("text", "fedmgp", "promptfl", "clip") if kind == "audio" else ("text",)
    for name in recipes():
        if any(word in name for word in unfit) == (kind == "text"):
            settings = resolve([task, name])
            assert PROMISES[name](settings), name
            assert validate(parse_yaml(dump_yaml(settings.model_dump(mode="json")), "")) == settings


@pytest.mark.parametrize("switch", ["private", "robust", "fedprox"])
def test_a_switch_keeps_the_recipe_of_the_task_or_the_file(switch, tmp_path):
    (file := tmp_path / "params.yaml").write_text("recipe: best\ndata: {train: x}")
    for settings in (resolve(["images", switch]), resolve([switch], file)):
        assert runs("best")(settings)
        assert PROMISES[switch](settings)


def test_what_cannot_be_done_is_refused_with_the_reason():
    assert resolve(["demo", "flick", "best"]).method == "flick+best"
    with pytest.raises(InputError, match=r"fedadam does not go with fedmgp.*server\.optimiser"):
        resolve(["demo", "fedmgp", "fedadam"])
    with pytest.raises(InputError, match="fedadam would undo fedavgm"):
        resolve(["demo", "fedavgm", "fedadam"])


def test_every_setting_is_watched_for_some_recipe_or_declared_to_have_no_effect():
    seen = {name for recipe in recipes() for name in watched(recipe)}
    unseen = {key for key in fields() if not covers(seen, key)}
    assert unseen <= keys_with(Role.NO_EFFECT) | FIXED


@pytest.mark.parametrize("recipe", USUAL_RECIPES)
def test_a_projects_stage_watches_all_that_its_run_reads(recipe, tmp_path):
    files = project_files(None, None)
    (params := tmp_path / "params.yaml").write_text(files["params.yaml"])
    stage = parse_yaml(files["dvc.yaml"], "")["stages"][f"train-{recipe}"]["params"]
    settings = resolve([recipe], params, ["privacy.captions_epsilon=1"])
    read = set(filter(settings.reads, fields())) - keys_with(Role.NO_EFFECT) - FIXED
    assert {key for key in read if not covers(stage, key)} == set()
    assert {"speed", f"recipes.{recipe}"} <= set(stage)
    written = parse_yaml(files["params.yaml"], "")  # DVC fails on a name that it lacks
    assert set(stage) <= {*written, *(f"recipes.{name}" for name in written["recipes"])}

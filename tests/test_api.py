"""`fedfill.run`, `fedfill.compare` and `fedfill.Model` give what the commands give."""

import json
import re
import sys
from inspect import signature
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

import fedfill as api
from fedfill.settings import resolve
from fedfill.settings.assignments import as_assignments
from tests.helpers import as_options, call, weights_of, write_folders

GUIDE = Path(__file__).parents[1] / "docs/python.md"
TIMES = re.compile(r'"seconds": ?[\d.e-]+')


@pytest.fixture(autouse=True)
def logger_put_back(fedfill):
    """The API changes it as the command does."""


def test_importing_it_loads_nothing_heavy():
    code = "import sys, fedfill; print(*sys.modules); fedfill.run; print(*sys.modules)"
    bare, named = (set(line.split()) for line in call(sys.executable, "-c", code).splitlines())
    assert not {"torch", "prefect", "pandas", "pyarrow", "dvc"} & named
    assert not {"pydantic", "numpy"} & bare


def test_python_values_mean_what_they_say(tmp_path):
    given = {
        "data.train": tmp_path / "a: b #c",
        "data.ignore": ["x, y", Path("z")],
        "data.classes": {"007": None, "no": "é"},
        "training": {"learning_rate": np.float32(2**-20)},
        "rounds": np.int64(3),
        "data.test": None,
        "subflows": False,
    }
    chosen = resolve(["images", "fedavg"], assignments=as_assignments(given))
    assert (chosen.data.train, chosen.data.ignore) == (f"{tmp_path}/a: b #c", ("x, y", "z"))
    assert (chosen.data.classes, chosen.data.test) == ({"007": None, "no": "é"}, None)
    assert (chosen.training.learning_rate, chosen.rounds, chosen.subflows) == (2**-20, 3, False)


def test_a_run_and_its_model_are_the_commands(prefect_api, fedfill, small, digits, tmp_path):
    ours = api.run(tmp_path / "a", presets=["demo", "tuned"], settings=small)
    presets = ("--preset", "demo", "--preset", "tuned")
    assert fedfill("run", *presets, *as_options(small), "--out", tmp_path / "b")[0] == 0
    assert weights_of(Path(ours.folder)) == weights_of(tmp_path / "b")
    assert (
        ours.summary["by_class"]
        == json.loads((tmp_path / "b/summary.json").read_text())["by_class"]
    )

    files = write_folders(tmp_path / "files", digits[::4])
    predicted = json.loads(fedfill("predict", tmp_path / "b", files, "--json")[1])
    assert [(p.path, p.label, p.scores) for p in ours.model.predict(files)] == [
        (each["path"], each["label"], each["scores"]) for each in predicted
    ]
    rates = ("--unsure=30", "--none-of-these=20", "--json")
    declined = [each.declined for each in ours.model.predict(files, unsure=30, none_of_these=20)]
    predicted = json.loads(fedfill("predict", tmp_path / "b", files, *rates)[1])
    assert declined == [each.get("declined") for each in predicted]
    assert {*declined} > {None}
    scored = json.loads(fedfill("evaluate", tmp_path / "b", files, "--json")[1])
    assert ours.model.evaluate(files).facts() == scored
    with pytest.raises(api.InputError, match="epochs was 1"):
        api.run(ours.folder, presets=["demo", "tuned"], settings=[*small, "training.epochs=2"])


def test_a_comparison_is_the_commands(prefect_api, fedfill, small, tmp_path):
    given = [*small, "rounds=1", "history.enabled=false"]
    ours = api.compare(
        tmp_path / "a",
        presets="demo",
        settings=given,
        recipes=["fedavg"],
        seeds=range(1),
        vary={"training.epochs": [1, 2]},
    )
    options = ("--recipe", "fedavg", "--seed", 0, "--vary", "training.epochs=1,2", "--json")
    theirs = fedfill(
        "compare", "--preset=demo", *as_options(given), *options, "--out", tmp_path / "b"
    )
    assert len(ours.variants) == 2
    assert TIMES.sub("", ours.model_dump_json(indent=1)) == TIMES.sub("", theirs[1]).strip()


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"settings": {"round": 1}}, "Did you mean rounds?"),
        ({"vary": {"clients.alpha": "0.1,1"}}, "a list of values"),
        ({"vary": {"data.ignore": [["a", "b"]]}}, "may hold a comma"),
        ({"target": 90}, "from 0 to 1"),
    ],
)
def test_bad_input_is_named_before_anything_runs(tmp_path, given, words):
    with pytest.raises(api.InputError, match=re.escape(words)):
        api.compare(tmp_path / "out", presets=["demo"], **given)
    assert not (tmp_path / "out").exists()


def test_the_guides_example_runs(prefect_api, digits, tmp_path, monkeypatch, capsys):
    (example,) = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    write_folders(tmp_path / "photos", digits)
    write_folders(tmp_path / "new-photos", digits[:2])
    monkeypatch.chdir(tmp_path)
    exec(example.replace('"photos"}', '"photos", "rounds": 1, "subflows": False}'), {})
    assert len(capsys.readouterr().out.splitlines()) == 4


def test_the_calls_take_the_arguments_shown():
    calls = re.findall(r"^\| `([\w.]+)\((.*?)\)`", GUIDE.read_text(), re.MULTILINE)
    assert len(calls) == 6
    for name, arguments in calls:
        taken = signature(attrgetter(name)(api)).parameters.keys() - {"self"}
        assert set(re.findall(r"\w+", arguments)) == taken, name

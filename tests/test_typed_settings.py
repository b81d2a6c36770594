"""Settings and policies that were typed by hand read as the clean file does, or are refused."""

import pytest
import torch

from fedfill import InputError
from fedfill.apps.site.policy_file import read_policy
from fedfill.settings import dump_yaml, resolve
from fedfill.synthesis.caption_filter import CaptionFilter

NAMES = ["007", "7", "1e3", "1.10", "0x1F", "1_000", "+1", "12:30", "2024-01-02", "2024-13-45",
         "no", "true", "False", "null", ".inf", "="]  # fmt: skip


@pytest.fixture
def typed(tmp_path):
    def write(text):
        (file := tmp_path / "typed.yaml").write_text(text)
        return file

    return write


def test_names_stay_as_typed(typed):
    listed, described = ", ".join(NAMES), ", ".join(f"{name}: 01" for name in NAMES)
    in_file = resolve(["images"], typed(f"data: {{classes: {{{described}}}}}"))
    assert in_file.data.classes == dict.fromkeys(NAMES, "01")
    assigned = resolve(["images"], None, [f"data.classes=[{listed}]", f"captions.deny={listed}"])
    assert [*assigned.data.classes] == [*assigned.captions.deny] == NAMES
    assert [*read_policy(typed(f"captions: {{deny: [{listed}]}}"), []).captions.deny] == NAMES
    assert resolve(file=typed(dump_yaml(assigned.model_dump(mode="json")))) == assigned


@pytest.mark.parametrize("name", [name for name in NAMES if name != "null"])
def test_a_folder_may_have_any_such_name(typed, name):
    file = typed(f"data:\n  train: {name}\nrecipes:\n  best:\n    data:\n      test: {name}")
    data = resolve(["images"], file).data
    assert data.train == data.test == name


def test_set_takes_any_text_whole():
    prompt = "Rule #1: answer [briefly]"
    assert (
        resolve(["questions"], None, [f"fedtextgrad.prompt={prompt}"]).fedtextgrad.prompt == prompt
    )
    assert resolve(["demo"], None, ["prompts.model='1.10'"]).prompts.model == "1.10"


@pytest.mark.parametrize(
    ("by_hand", "clean"),
    [
        ('rounds: "3"', "rounds: 3"),
        ("rounds: 003", "rounds: 3"),
        ("format: '1'\naudio: {window: '400'}", "audio: {window: 400}"),
        ("training: {learning_rate: '1e-3'}", "training: {learning_rate: 0.001}"),
        ("recipe: FEDAVG", "recipe: fedavg"),
        ("method: FedAvg", "method: fedavg"),
        ("builds_on: Images\ndevice: CPU", "device: cpu"),
        ("tuning: {enabled: Yes}\nsubflows: off", "tuning: {enabled: true}\nsubflows: false"),
        ("data: {classes: [b, a]}", "data: {classes: {b: null, a: null}}"),
        ("data:\n  classes: b, a", "data: {classes: {b: null, a: null}}"),
        ("data:\n  classes:\n  - b: a bee\n  - a", "data: {classes: {b: a bee, a: null}}"),
        ("captions: {deny: tattoo}", "captions: {deny: [tattoo]}"),
        ("captions:\n  deny: |\n    a b\n    c", "captions: {deny: [a b, c]}"),
        ("captions:\n  deny:\n  # - tattoo", ""),
        ("warm_start: {guidance: 2}", "warm_start: {guidance: [2.0]}"),
        ("training:\n  augmentation:\n    # flip: 1", ""),
        ("privacy: {styles: Colours}", "privacy: {styles: colours}"),
        ("server: &rate {learning_rate: 2}\ntraining: {<<: *rate}",
         "server: {learning_rate: 2}\ntraining: {learning_rate: 2}"),
    ],
)  # fmt: skip
def test_settings_by_hand_read_as_the_clean_file(typed, by_hand, clean):
    one, other = (resolve(["images"], typed(text)) for text in (by_hand, clean))
    assert one.model_dump_json() == other.model_dump_json()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("captions:\n  deny:\n    tattoo\n    scar", "several lines of captions.deny"),
        ("captions:\n  deny:\n    -tattoo\n    -scar", "several lines of captions.deny"),
        ("captions:\n  deny:\n    - tattoo\n      - scar", "several lines of captions.deny"),
        ("captions: {deny: [ward: 7]}", "captions.deny.0"),
        ("data: {classes: [[a, b]]}", "data.classes must list names"),
        ("warm_start:\n  guidance: 2,5", "warm_start.guidance"),
        ("training:\n  learning_rate: 0,01", "training.learning_rate"),
        ("training: {learning_rate: true}", "training.learning_rate"),
        ("rounds: 2.5", "rounds"),
        ("rounds:\xa02\nseed: 1", "no-break spaces"),
    ],
)
def test_what_has_two_readings_is_refused(typed, text, message):
    with pytest.raises(InputError, match=message):
        resolve(["images"], typed(text))


def test_each_phrase_of_a_deny_list_holds_its_captions_back(typed):
    file = typed("captions:\n  deny:\n    - St. Anne, tattoo\n    - 007\n    - '@'")
    allows = CaptionFilter(read_policy(file, []).captions, torch.device("cpu")).allows
    assert not any(map(allows, ["ward 007", "at st anne's", "two tattoos", "me @ home"]))
    assert allows("ward 7")


@pytest.mark.parametrize("text", ["", "---\n", "{}", "null", "# send: true", "captions: {}"])
def test_an_empty_policy_is_refused(typed, text):
    with pytest.raises(InputError, match="is empty"):
        read_policy(typed(text), [])

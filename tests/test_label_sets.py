"""Several labels for a file give the same data in every form, and no doubt passes in silence."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedfill import InputError
from fedfill.data.parquet import write_parquet
from fedfill.modalities.registry import IMAGE
from fedfill.settings import resolve
from fedfill.settings.data import DataSettings
from fedfill_cli.project.plan import plan_for
from tests.trees import ROWS, fill, learnt, load, noise, put

NAMES = ("Edema", "Mass", "Pleural Other")
SETS = {n: [name for bit, name in enumerate(NAMES) if n >> bit & 1] for n, _ in ROWS}
SEVERAL = "data.multi_label=true"


@pytest.fixture
def home(tmp_path):
    return fill(tmp_path, "{n}.png")


def listed(home, header, cell, name="list.csv", sets=SETS):
    return put(home / name, "\n".join([header, *(f"{n}.png,{cell(sets[n])}" for n in sets)]))


def marks(yes, no):
    return lambda own: ",".join(yes if name in own else no for name in NAMES)


def parquet(home, labels, features=None):
    about = features and {"huggingface": json.dumps({"info": {"features": {"labels": features}}})}
    table = pa.table({"path": [f"{n}.png" for n in SETS], "labels": labels}, metadata=about)
    pq.write_table(table, home / "list.parquet")
    return home / "list.parquet"


def labels_by_number(data):
    parts = [part for own in data.clients.values() for part in (own.train, own.validation)]
    return {
        int(entry.name.rpartition("/")[2][:-4]): np.compress(row, data.classes.names).tolist()
        for part in (*parts, data.test)
        for entry, row in zip(part.entries, part.labels, strict=True)
    }


COLUMNS = f"Path,{','.join(NAMES)}"
NUMBERS = [[NAMES.index(name) for name in own] for own in SETS.values()]
FORMS = {
    "NIH": lambda home: listed(
        home, "Image Index,Finding Labels", lambda own: "|".join(own) or "No Finding"
    ),
    "semicolons": lambda home: listed(home, "path,labels", "; ".join),
    "commas": lambda home: listed(home, "path,labels", lambda own: f'"{", ".join(own)}"'),
    "pandas": lambda home: listed(home, "path,labels", lambda own: f'"{own}"'),
    "numpy": lambda home: listed(home, "path,labels", lambda own: str(np.array(own))),
    "columns": lambda home: listed(home, COLUMNS, marks("1", "0")),
    "CheXpert": lambda home: listed(
        home,
        f"Path,Sex,No Finding,{','.join(NAMES)}",
        lambda own: f"{len(own) % 2},{'' if own else 1.0},{marks('1.0', '')(own)}",
    ),
    "rows": lambda home: put(
        home / "list.csv",
        "image_id,class_name\n"
        + "".join(f"{n},{name}\n" for n in SETS for name in SETS[n] or ["No finding"]),
    ),
    "JSON lines": lambda home: put(
        home / "list.jsonl",
        "\n".join(json.dumps({"path": f"{n}.png", "labels": SETS[n]}) for n in SETS),
    ),
    "Parquet": lambda home: parquet(home, list(SETS.values())),
    "the Hub": lambda home: parquet(home, NUMBERS, {"feature": {"names": NAMES}}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_labels_and_needs_the_setting(home, form):
    file = FORMS[form](home)
    assert labels_by_number(load(file, SEVERAL)) == SETS
    with pytest.raises(InputError, match=r"set data\.multi_label to true"):
        load(file)


@pytest.mark.parametrize("form", ["NIH", "pandas", "columns", "JSON lines", "Parquet"])
def test_init_sets_it_where_there_is_no_other_reading(home, form):
    plan = plan_for(DataSettings(train=str(FORMS[form](home))), None)
    assert plan.data.multi_label
    assert not plan.generates


@pytest.mark.parametrize("form", ["rows", "CheXpert"])
def test_init_asks_where_there_is_one(home, form):
    with pytest.raises(InputError, match=r"set data\.multi_label to true"):
        plan_for(DataSettings(train=str(FORMS[form](home))), None)


def test_a_class_may_have_a_bar_in_its_name(home):
    file = listed(home, "path,label", lambda own: "a|b" if "Mass" in own else "c")
    with pytest.raises(InputError, match=r"data\.multi_label.*data\.classes"):
        plan_for(DataSettings(train=str(file)), None)
    assert load(file, SEVERAL, "data.classes={a|b: null}").classes.names == ("a|b", "c")


def test_an_uncertain_finding_needs_a_rule(home):
    file = listed(home, COLUMNS, lambda own: f"{marks('1', '0')(own)[:-1]}{-(len(own) == 2)}.0")
    with pytest.raises(InputError, match=r"line 5 has -1 for Pleural Other.*data\.uncertain"):
        load(file, SEVERAL)
    present, absent, skip = (
        load(file, SEVERAL, f"data.uncertain={rule}") for rule in ("present", "absent", "skip")
    )
    assert labels_by_number(present)[3] == list(NAMES)
    assert labels_by_number(absent)[3] == ["Edema", "Mass"]
    assert set(labels_by_number(skip)) == {n for n in SETS if len(SETS[n]) != 2}
    assert "-1 is read as present: " in "".join(present.listings[0].account())


def test_a_stray_value_costs_no_label_in_silence(home):
    file = listed(home, COLUMNS, marks("1", "0"))
    put(file, file.read_text().replace("7.png,1,1", "7.png,1,maybe", 1))
    with pytest.raises(InputError, match="line 9 has 'maybe' for the label Mass"):
        load(file, SEVERAL)
    chosen = load(file, SEVERAL, "data.columns={Edema: label, Pleural Other: label}")
    assert chosen.classes.names == ("Edema", "Pleural Other")


def test_an_empty_cell_is_unknown_beside_a_word_for_no_label(home):
    file = FORMS["NIH"](home)
    put(file, file.read_text().replace("\n1.png,Edema", "\n1.png,"))
    data = load(file, SEVERAL)
    assert data.left_out == {"have labels that are not known": 1}
    assert labels_by_number(data) == {n: own for n, own in SETS.items() if n != 1}


def test_chexperts_patients_are_in_its_paths(tmp_path):
    paths = {n: f"train/patient{n // 4:05}/study{n % 4}/{n}.png" for n in SETS}
    for n, path in paths.items():
        fill(tmp_path / "CheXpert", path, [(n, "")])
    lines = (f"CheXpert/{paths[n]},{marks('1.0', '')(SETS[n])}" for n in SETS)
    data = load(put(tmp_path / "CheXpert/train.csv", "\n".join([COLUMNS, *lines])), SEVERAL)
    assert len(data.test) == 4 * len(set(data.test.groups()))


def test_arrays_and_vectors_name_labels_by_their_place(home):
    hot = np.array([[name in own for name in NAMES] for own in SETS.values()], np.uint8)
    np.savez(home / "chest.npz", images=np.stack([noise(n) for n in SETS]), labels=hot)
    from_arrays = load(home / "chest.npz", SEVERAL)
    assert from_arrays.classes.names == ("0", "1", "2")
    assert learnt(from_arrays) == learnt(load(parquet(home, hot.astype(float).tolist()), SEVERAL))


def test_a_side_does_not_follow_from_the_labels_and_survives_parquet(home):
    data = load(FORMS["NIH"](home), SEVERAL)
    shifted = {n: SETS[(n + 1) % len(SETS)] for n in SETS}
    other = load(listed(home, "path,labels", "|".join, "other.csv", shifted), SEVERAL)
    assert list(other.test.digests) == list(data.test.digests)
    assert other.fingerprint != data.fingerprint
    write_parquet(data.listings[0].entries, home / "site.parquet", IMAGE)
    assert learnt(load(home / "site.parquet", SEVERAL)) == learnt(data)


@pytest.mark.parametrize("how", ["dirichlet", "classes"])
def test_a_skewed_partition_deals_every_image_once(home, how):
    deal = (f"clients.partition={how}", "clients.count=2", "clients.classes_each=2")
    data = load(FORMS["NIH"](home), SEVERAL, *deal)
    held = sum(each.count + each.validation for each in data.holdings().values())
    assert (labels_by_number(data), held + len(data.test)) == (SETS, len(SETS))


def test_rare_labels_go_and_their_images_stay(home):
    sets = {
        n: own if n < 8 else own[:1] if "Pleural Other" not in own[:1] else []
        for n, own in SETS.items()
    }
    data = load(
        listed(home, "path,labels", "|".join, sets=sets), SEVERAL, "data.commonest_classes=2"
    )
    assert labels_by_number(data) == {
        n: [x for x in own if x != NAMES[2]] for n, own in sets.items()
    }


def test_folders_cannot_give_several(tmp_path):
    with pytest.raises(InputError, match=r"data\.multi_label needs a list"):
        load(fill(tmp_path, "{label}/{n}.png"), SEVERAL)


@pytest.mark.parametrize(
    ("presets", "reason"),
    [
        ("images flick", "flick"),
        ("images gpt-fl", "generator"),
        ("images hpfl", "hpfl"),
        ("images fedmgp", "fedmgp"),
        ("demo best", "generator"),
        ("images frozen private", "an ε"),
    ],
)
def test_what_needs_one_class_is_refused_at_the_start(presets, reason):
    with pytest.raises(InputError, match=rf"data\.multi_label does not go with .*{reason}"):
        resolve(presets.split(), assignments=[SEVERAL])

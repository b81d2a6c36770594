"""Lists, Parquet and arrays as they are published and typed give the data of their clean twins."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from fedfill import InputError
from fedfill.apps.site.own_data import OwnData
from fedfill.data import disk_cache
from fedfill.data.names import refuse_twins
from fedfill.modalities.image.medium import Images
from tests.trees import ROWS, clean, clean_split, fill, learnt, load, noise, png, put


def table(path, header, row, rows=ROWS):
    lines = (
        row.format(
            n=n, label=label, side="test" if n < 10 else "train", p=n // 4, bit=n % 2, few=n % 3
        )
        for n, label in rows
    )
    return put(path, "\n".join([header, *lines]) + "\n")


def as_parquet(path):
    pq.write_table(pa.csv.read_csv(path), path.with_suffix(".parquet"))
    return path.with_suffix(".parquet")


def as_json_lines(path):
    rows = pa.csv.read_csv(path).to_pylist()
    return put(path.with_suffix(".jsonl"), "\n".join(map(json.dumps, rows)))


each_form = pytest.mark.parametrize(
    "form", [lambda path: path, as_parquet, as_json_lines], ids=["csv", "parquet", "jsonl"]
)


@pytest.fixture
def home(tmp_path):
    return fill(tmp_path / "odd", "{n}.png")


@each_form
@pytest.mark.parametrize("name", ["PatientID", "Patient ID", "subject_id", "lesion_id", "MRN"])
def test_the_usual_names_hold_in_every_form(home, form, name):
    twin = load(table(home / "twin.csv", "path,label,domain,group", "{n}.png,{label},s{bit},p{p}"))
    odd = table(
        home / "a.csv", f"Age,{name},Hospital,Image Index,dx", "7{few},p{p},s{bit},{n},{label}"
    )
    data = load(form(odd))
    assert (data.fingerprint, learnt(data)) == (twin.fingerprint, learnt(twin))
    assert len(data.test) == 4 * len(set(data.test.groups()))
    assert "Columns ignored: Age." in "".join(data.listings[0].account())


@each_form
def test_a_split_column_is_the_split(home, form):
    assert (
        learnt(load(form(table(home / "a.csv", "path,label,Split", "{n}.png,{label},{side}"))))
        == clean_split()
    )
    with pytest.raises(InputError, match=r"split '0'.*data\.columns"):
        load(form(table(home / "a.csv", "path,label,split", "{n}.png,{label},{few}")))


@each_form
@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("writer_id", "w{p}"),
        ("Speaker", "s{n}"),
        ("center", "{few}"),
        ("StudyInstanceUID", "1.2.{p}x"),
        ("scan_id", "{p}"),
        ("fold", "{few}"),
        ("usage", "{side}"),
        ("is_test", "{bit}"),
        ("who", "pat{p}"),
    ],
)
def test_an_unused_grouping_stops_until_it_is_named(home, form, name, cell):
    file = form(table(home / "a.csv", f"path,label,{name}", "{n}.png,{label}," + cell))
    with pytest.raises(InputError, match=rf"{name} .* looks like a grouping.*data\.columns"):
        load(file)
    with pytest.raises(InputError, match="looks like a grouping"):
        OwnData(str(file), False, home / ".cache")
    assert learnt(load(file, f"data.columns.{name}=ignore")) == clean()


def test_columns_that_part_nobody_pass(home):
    header = "id,path,label,class_id,Patient Age,age_group,patient,study_id,site,site_code"
    row = "{n},{n}.png,{label},{bit},{few},{few},p{p},{p}-{bit},s{few},{few}"
    columns = load(table(home / "a.csv", header, row)).listings[0].columns
    assert [name for name in columns if columns[name] != "ignore"] == [
        "path",
        "label",
        "patient",
        "site",
    ]


def test_the_setting_names_any_column(home):
    twin = load(table(home / "twin.csv", "path,label,patient", "{n}.png,{label},p{p}"))
    odd = table(home / "a.csv", "Bild,label,Befund,Fall Nr.", "{n}.png,x{few},{label},p{p}")
    with pytest.raises(InputError, match=r"It has: Bild.*data\.columns"):
        load(odd)
    told = "data.columns={Bild: file, befund: label, Fall Nr.: patient}"
    assert learnt(load(odd, told)) == learnt(twin)


@pytest.mark.parametrize(
    ("files", "cell"),
    [
        ("IMG_{n}.PNG", "IMG_{n}"),
        ("IMG_{n}.PNG", "img_{n}.png"),
        ("part_{few}/images/1.2.{n}.png", "1.2.{n}"),
        ("part_{few}/images/{n}.png", "{n}.png"),
        ("scans/{n}.png", "odd/scans/{n}.png"),
        ("train_images/{n}.png", "{n}"),
    ],
)
def test_ids_find_their_files(tmp_path, files, cell):
    home = fill(fill(tmp_path / "odd", files), "test_images/{n}.png", first=100)
    assert learnt(load(table(home / "train.csv", "image_id,label", cell + ",{label}"))) == clean()


def test_an_id_with_two_files_or_none_is_named(tmp_path):
    fill(fill(tmp_path, "large/{n}.png"), "small/{n}.png", first=100)
    file = table(tmp_path / "a.csv", "id,label", "{n},{label}")
    with pytest.raises(InputError, match=r"large/0\.png or .*small/0\.png.*data\.ignore"):
        load(file)
    (tmp_path / "large/7.png").unlink()
    with pytest.raises(InputError, match=r"/7: No such file"):
        load(file, "data.ignore=[small/]")
    with pytest.raises(InputError, match="Nothing in or below its folder is called x0"):
        load(table(file, "id,label", "x{n},{label}"))


@pytest.mark.parametrize("form", [lambda path: path, as_parquet, as_json_lines])
def test_the_hubs_image_folders_open(tmp_path, form):
    home = fill(tmp_path / "odd", "{side}/{n}.png")
    put(home / "train/unlisted.png", png(100))
    for side, rows in (("test", ROWS[:10]), ("train", ROWS[10:])):
        csv = table(home / side / "metadata.csv", "file_name,label", "{n}.png,{label}", rows)
        if form(csv) != csv:
            csv.unlink()
    data = load(home)
    assert (learnt(data), data.listings[0].ignored) == (clean_split(), {"are in no row": 1})


def test_one_table_may_list_the_folders_of_all_splits(tmp_path):
    home = fill(tmp_path / "odd", "{side}/{n}.png")
    table(home / "metadata.csv", "file_name,label", "{side}/{n}.png,{label}")
    assert learnt(load(home)) == clean_split()


def test_class_folders_do_not_pass_over_a_table_of_their_patients(tmp_path):
    home = fill(tmp_path / "odd", "{label}/{n}.png")
    table(home / "metadata.csv", "file_name,text", "{label}/{n}.png,a lesion")
    table(home / "people.csv", "image_id,PatientID", "{n},p{p}")
    with pytest.raises(InputError, match=r"people\.csv names each file's patient"):
        load(home)
    assert learnt(load(home, "data.ignore=[people.csv]")) == clean()


def test_a_column_for_each_class_is_a_label(home):
    rows = [(n, ("1.0,0.0", "0.0,1.0")[n % 2]) for n, _ in ROWS]
    file = table(home / "a.csv", "image,benign,malignant,UNK", "{n},{label},0.0", rows)
    data = load(file)
    assert (data.classes.names, learnt(data)) == (("benign", "malignant"), clean())
    with pytest.raises(InputError, match="needs a column called label"):
        load(table(file, "image,benign,malignant,UNK", "{n},{label},{bit}", rows))


def test_metadata_that_names_no_files_is_a_note(tmp_path):
    put(fill(tmp_path / "odd", "{label}/{n}.png") / "metadata.csv", "key,value\nyear,2020\n")
    assert learnt(load(tmp_path / "odd")) == clean()


def test_parquet_may_hold_files_and_paths_and_lie_in_shards_by_split(home):
    cells = [{"bytes": png(n) if n % 3 else None, "path": f"../{n}.png"} for n, _ in ROWS]
    whole = pa.table({"image": cells, "label": [label for _, label in ROWS]})
    (home / "data").mkdir()
    pq.write_table(whole[:10], home / "data/test-00000-of-00001.parquet")
    pq.write_table(whole[10:], home / "data/train-00000-of-00001.parquet")
    assert learnt(load(home / "data")) == clean_split()


@pytest.mark.parametrize("in_memory", [10**6, 0])
def test_medmnist_opens_with_its_splits(tmp_path, monkeypatch, in_memory):
    monkeypatch.setattr(disk_cache, "MOST_BYTES_IN_MEMORY", in_memory)
    images, labels = np.stack([noise(n) for n, _ in ROWS]), np.arange(60)[:, None] % 2
    arrays = {"test_images": images[:10], "test_labels": labels[:10]}
    arrays |= {"train_images": images[10:], "train_labels": labels[10:]}
    np.savez_compressed(tmp_path / "a.npz", **arrays)
    assert learnt(load(tmp_path / "a.npz")) == clean_split()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.zeros((2, 6, 6), np.uint8), "y": np.ones((2, 3))}, "several labels"),
        ({"x": np.zeros((2, 6, 6, 6), np.uint8), "y": np.ones(2)}, "Volumes are not read"),
        ({"x": np.zeros((2, 6, 6)), "y": np.ones(2)}, "must be uint8"),
        ({"x": np.zeros((2, 6, 6), np.uint8), "y": np.ones(3)}, "there are 2 pictures"),
        ({"x": np.array([{}]), "y": np.ones(1)}, "not a readable NumPy archive"),
        ({"train_images": np.zeros(1)}, "in pairs"),
    ],
)
def test_other_arrays_are_refused_with_the_cause(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "a.npz")


def test_rows_without_a_label_are_counted_unless_it_is_a_class(home):
    gaps = [(100 + n, cell) for n, cell in enumerate(("", "NA", "nan", "#N/A", "NULL", "?"))]
    file = table(
        fill(home, "{n}.png", gaps) / "a.csv", "path,label", "{n}.png,{label}", ROWS + gaps
    )
    data = load(file)
    assert (learnt(data), data.left_out) == (clean(), {"have no label": 6})
    assert "NA" in load(file, "data.classes={NA: North America}").classes.names


def test_a_number_is_one_class_however_it_is_written(home):
    mixed = [(n, f"{n % 2}{'.0' * (n < 30)}") for n, _ in ROWS]
    data = load(table(home / "a.csv", "path,label", "{n}.png,{label}", mixed))
    assert (data.classes.names, learnt(data)) == (("0", "1"), clean())
    floats = table(home / "floats.csv", "path,label", "{n}.png,{bit}.0", ROWS[:10])
    assert len(load(home / "a.csv", f"data.test={floats}").test) == 10
    assert len(OwnData(str(floats), False, home / ".cache").decoded(("0", "1"), Images(8))) == 10


@pytest.mark.parametrize(
    "cell",
    ["benign|cyst", "benign;cyst", '"benign, malignant"', "benign+malignant", "\"['a', 'b']\""],
)
def test_several_labels_in_a_cell_are_refused_unless_they_are_a_class(home, cell):
    file = table(home / "a.csv", "path,label", "{n}.png,{label}", [*ROWS[1:], (0, cell)])
    with pytest.raises(InputError, match=r"several labels.*data\.classes"):
        load(file)
    named = json.dumps({cell.strip('"'): None})
    assert len(load(file, f"data.classes={named}").classes) == 3


def test_an_id_that_a_spreadsheet_made_a_number_is_the_same_patient(home):
    train = table(home / "a.csv", "path,label,patient", "{n}.png,{label},00{p}", ROWS[2:])
    test = table(home / "b.csv", "path,label,patient", "{n}.png,{label}\0,{p}.0", ROWS[:2])
    left_out = load(train, f"data.test={test}").left_out
    assert left_out == {"share a patient or group with the test data": 2}


def test_a_name_may_hold_a_comma(home):
    names = ('"tench, Tinca tinca"', "No Finding", "A+", "A-", "cat", "cat food")
    rows = [(n, names[n % 6]) for n in range(60)]
    assert len(load(table(home / "a.csv", "path,label", "{n}.png,{label}", rows)).classes) == 6


@pytest.mark.parametrize(
    "twins",
    [("North", "north"), ("St Anne", "St. Anne"), ("ward 7", "ward7"), ("07", "7"), ("a b", "a_b")],
)
def test_near_twins_are_named(home, twins):
    rows = [(n, twins[n % 2]) for n in range(60)]
    for header, what in (("path,label,other", "classes"), ("path,site,label", "sites")):
        with pytest.raises(InputError, match=f"The {what} {twins[0]} and {twins[1]} differ"):
            load(table(home / "a.csv", header, "{n}.png,{label},x{few}", rows))
    refuse_twins("classes", ["1", "-1", "1.5", "15", "1-5", "C", "C+", "e", "é"])


@pytest.mark.parametrize("between", ",;\t")
def test_titles_totals_and_repeated_headers_are_no_rows(home, between):
    header, *rows = table(home / "a.csv", "path,label", "{n}.png,{label}").read_text().splitlines()
    lines = [
        '"Lesions; all sites',
        'as of May"',
        "",
        header,
        *rows[:9],
        header,
        *rows[9:],
        ",",
        "Total,60",
    ]
    data = load(put(home / "a.csv", "\n".join(lines).replace(",", between)))
    assert (learnt(data), data.left_out) == (clean(), {})
    assert sum(data.listings[0].ignored.values()) == 4

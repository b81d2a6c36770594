import json
import subprocess
import sys
import unicodedata
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedfill import InputError
from fedfill.data.classes import ClassMap
from fedfill.data.sources import list_entries
from fedfill.modalities.registry import IMAGE
from fedfill.modalities.run_data import EVERYTHING, Sampling, run_data
from fedfill.settings import resolve
from tests.helpers import write_folders


def load(train, *more, sampling=EVERYTHING):
    given = [f"data.train={train}", "model.image_size=16", "clients.count=4", *more]
    settings = resolve(["images"], assignments=[*given, "clients.partition=iid"])
    return run_data(settings, IMAGE.medium(settings), sampling)


def test_folders_with_litter_and_parquet_give_the_same_data(tmp_path, digits, digits_file):
    root = write_folders(tmp_path / "images", reversed(digits), domains=True)
    for litter in (".ipynb_checkpoints/zero/a.png", "__MACOSX/chalk/a.png", "chalk/one/._1.png",
                   "chalk/one/Thumbs.db", "chalk/.DS_Store", "README.txt"):  # fmt: skip
        (root / litter).parent.mkdir(parents=True, exist_ok=True)
        (root / litter).write_text("litter")
    renamed = next(root.glob("scan/one/*.png"))
    renamed.rename(renamed.with_suffix(".PNG"))
    folders, parquet = load(root), load(digits_file)
    assert folders.fingerprint == parquet.fingerprint
    assert folders.holdings() == parquet.holdings()


def test_hub_parquet_has_integer_labels_named_in_its_metadata(tmp_path, digits):
    features = {"info": {"features": {"label": {"names": ["cat", "dog"]}}}}
    table = pa.table({"img": [{"bytes": e.content} for e in digits[:2]], "label": [1, 0]})
    path = tmp_path / "hub.parquet"
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps(features)}), path)
    assert [entry.label for entry in list_entries(str(path), IMAGE)] == ["dog", "cat"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"photo": [b""], "label": ["a"]}, "needs a column called image or .* It has: photo"),
        ({"image": [b""], "label": [None]}, "holds no images. 1 have no label"),
        ({"image": [[1, 2]], "label": ["a"]}, "must hold files or their paths"),
        ({"image": [b""], "label": [["a", "b"]]}, "one name per row"),
    ],
)
def test_unusable_parquet_is_explained(tmp_path, columns, message):
    pq.write_table(pa.table(columns), tmp_path / "bad.parquet")
    with pytest.raises(InputError, match=message):
        list_entries(str(tmp_path / "bad.parquet"), IMAGE)


def test_a_test_set_that_lacks_a_class_shifts_nothing(tmp_path, digits, digits_file):
    test = write_folders(tmp_path, [entry for entry in digits if entry.label == "zero"])
    data = load(digits_file, f"data.test={test}")
    assert {data.classes.names[label] for label in data.test.labels} == {"zero"}
    assert data.left_out == {"are copies of test images": 48}


def test_a_test_label_that_training_never_saw_is_named(tmp_path, digits, digits_file):
    test = write_folders(tmp_path, [replace(digits[0], label="zebra")])
    with pytest.raises(InputError, match="never saw: zebra"):
        load(digits_file, f"data.test={test}")


def test_every_unreadable_file_is_named_or_counted(tmp_path, digits):
    root = write_folders(tmp_path, digits)
    (root / "one/empty.jpg").touch()
    (root / "zero/half.png").write_bytes(digits[0].content[:200])
    with pytest.raises(InputError, match=r"(?s)2 of 146.*empty\.jpg.*half\.png"):
        load(root)
    assert load(root, "data.skip_unreadable=true").skipped == 2


def test_images_at_mixed_depths_are_named(tmp_path, digits):
    write_folders(tmp_path / "a/train", digits[:20])
    (tmp_path / "a/train/loose.png").write_bytes(digits[0].content)
    with pytest.raises(InputError, match=r"loose\.png"):
        list_entries(str(tmp_path / "a/train"), IMAGE)


def test_spellings_of_a_class_are_joined_or_named(tmp_path, digits):
    forms = [unicodedata.normalize(form, "café") for form in ("NFC", "NFD")]
    entries = [replace(digits[0], label=name, domain=f"site{i}") for i, name in enumerate(forms)]
    root = write_folders(tmp_path, entries, domains=True)
    assert {entry.label for entry in list_entries(str(root), IMAGE)} == {forms[0]}
    with pytest.raises(InputError, match="Cat and cat"):
        ClassMap.from_labels(["cat", "Cat"], {})


def test_listed_classes_come_first_with_their_descriptions():
    classes = ClassMap.from_labels(["a", "nv", "b_c"], {"nv": "mole"})
    assert [classes.subject(name) for name in classes.names] == ["mole", "a", "b c"]


def test_new_files_move_no_image_between_splits(tmp_path, digits):
    def splits(data):
        held = {digest for client in data.clients.values() for digest in client.validation.digests}
        trained = {digest for client in data.clients.values() for digest in client.train.digests}
        return set(data.test.digests), held, trained

    before = splits(load(write_folders(tmp_path / "few", digits[::2])))
    after = splits(load(write_folders(tmp_path / "all", digits)))
    assert all(old and old <= new for old, new in zip(before, after, strict=True))


def test_no_group_straddles_a_split(tmp_path, digits):
    rows = [{"image": e.content, "label": e.label, "group": i // 4} for i, e in enumerate(digits)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "patients.parquet")
    data = load(tmp_path / "patients.parquet")
    tested = {entry.group for entry in data.test.entries}
    assert len(data.test) == 4 * len(tested) > 0


def test_what_a_method_does_not_sample_is_counted(digits_file):
    whole = sum(len(c.train) + len(c.validation) for c in load(digits_file).clients.values())
    data = load(digits_file, sampling=Sampling(lambda count: count - 1, 2, "its settings"))
    clients = data.holdings().values()
    assert {client.train[-1] for client in clients} == {0}
    used = sum(client.validation + sum(min(n, 2) for n in client.train) for client in clients)
    assert data.left_out == {"are excluded by its settings": whole - used}


def test_the_modalities_load_without_torch():
    code = "import sys, fedfill.modalities.registry; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("between", "note"), [(",", "a|b"), (",", "a;b"), (";", "size, mm")])
def test_a_columns_name_may_hold_another_separator(tmp_path, between, note):
    rows = (("path", "label", note), ("a.png", "cat", "1"))
    (file := tmp_path / "list.csv").write_text("\n".join(map(between.join, rows)))
    (entry,) = list_entries(str(file), IMAGE)
    assert (entry.name, entry.label) == (str(tmp_path / "a.png"), "cat")

"""Every form of data, here and on S3, and the same awkward files in every command."""

import io
import json
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import ExifTags, Image

from fedfill import InputError
from fedfill.apps.site.policy import Policy
from fedfill.apps.site.site import Site
from fedfill.data import decoding, disk_cache
from fedfill.data.parquet import Cell
from fedfill.data.sources import list_entries
from fedfill.modalities.image.decoding import decode
from fedfill.modalities.registry import IMAGE
from fedfill.storage.mailbox.listener import RefusalError
from fedfill.storage.mailbox.protocol import Call
from fedfill.storage.message import Message
from tests.helpers import as_options, weights_of, write_folders
from tests.test_data import load
from tests.test_site_policy import RUN, offer


@pytest.fixture
def folders(tmp_path, digits):
    return write_folders(tmp_path / "data/café", digits, domains=True)


def listed(folders):
    return [
        (str(p.relative_to(folders.parent)), *p.parts[-3:-1][::-1]) for p in folders.rglob("*.png")
    ]


def sheet(rows, header="path,label,site"):
    return "\n".join([header, *(",".join(row) for row in rows)])


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode(),
        lambda text: text.replace(",", ";").replace("site", "site;age, years", 1).encode(),
        lambda text: text.replace("site", 'site,"a;b;c;d;e"', 1).encode(),
        lambda text: (text + "\n,,\n").replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: ("sep=;\n" + text.replace(",", ";").replace("/", "\\")).encode(),
        lambda text: text.replace(",", "\t").replace("path", "File Name").encode("utf-16"),
        lambda text: (
            unicodedata.normalize("NFD", text).replace(",", ", ").replace("\n", "\r").encode()
        ),
    ],
)
def test_a_list_as_spreadsheets_save_it_gives_the_same_data(folders, digits_file, save):
    (table := folders.parent / "list.csv").write_bytes(save(sheet(listed(folders))))
    assert load(table).fingerprint == load(digits_file).fingerprint


def test_a_list_with_faults_names_them(folders):
    rows, table = listed(folders), folders.parent / "list.csv"
    for content, message in (
        (sheet(rows).encode("cp1252"), "CSV UTF-8"),
        (sheet(rows, "picture,label,site").encode(), "column called path"),
        (sheet([*rows, ("gone.png", "one", "")]).encode(), "gone.png: No such file"),
        (sheet([*rows, (rows[0][0], "other", "")]).encode(), "again, with another label"),
        (sheet([rows[0], ("", "one", "")]).encode(), "line 3 has no file"),
    ):
        table.write_bytes(content)
        with pytest.raises(InputError, match=message):
            load(table)


def test_every_form_reads_from_s3(s3, folders, digits_file, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDFILL_CACHE", str(tmp_path / "cache"))
    (folders.parent / "list.csv").write_text(sheet(listed(folders)))
    (folders / "chalk/one/._0.png").write_text("litter")
    (folders.parent / "shards").mkdir()
    shutil.copy(digits_file, folders.parent / "shards/train-0.parquet")
    s3.files.put(str(folders.parent), "pools/data", recursive=True)
    expected = load(digits_file).fingerprint
    for name in ("café/", "list.csv", "shards/train-0.parquet"):
        assert load(f"s3://pools/data/{name}").fingerprint == expected, name
    assert len(list_entries("s3://pools/data/café/chalk", IMAGE)) == 36
    monkeypatch.setattr(disk_cache, "MOST_BYTES_IN_MEMORY", 0)
    assert load("s3://pools/data/shards").fingerprint == expected
    with pytest.raises(InputError, match="does not exist"):
        load("s3://pools/none")


def test_large_data_is_decoded_once_and_trains_to_the_same_bytes(
    train, folders, digits_file, tmp_path, monkeypatch
):
    train(tmp_path / "memory", "history.enabled=false")
    monkeypatch.setenv("FEDFILL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(disk_cache, "MOST_BYTES_IN_MEMORY", 0)
    train(tmp_path / "disk", "history.enabled=false")
    assert weights_of(tmp_path / "disk") == weights_of(tmp_path / "memory")
    assert isinstance(list_entries(str(digits_file), IMAGE)[0].content, Cell)

    decodings, decode_into = [], decoding._decode_into
    monkeypatch.setattr(decoding, "_decode_into", lambda *a: decodings.append(1) or decode_into(*a))
    first, again = load(folders), load(folders)
    assert (len(decodings), again.fingerprint) == (1, first.fingerprint)
    assert isinstance(again.test.pixels.whole.base, np.memmap)
    stored = len(list(tmp_path.glob("cache/**/pixels.u8")))
    Image.new("RGB", (9, 9), "red").save(next(folders.rglob("*.png")))
    assert load(folders).fingerprint != first.fingerprint
    assert len(list(tmp_path.glob("cache/**/pixels.u8"))) == stored


def disguised(content, number):
    """The same pixels in another format, and its suffix."""
    image, file = decode(content), io.BytesIO()
    if number % 4 == 0:
        (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
        image.rotate(90).save(file, "PNG", exif=exif)
    else:
        kind, mode = (("BMP", "RGB"), ("WEBP", "RGBA"), ("TIFF", "RGBA"))[number % 4 - 1]
        image.convert(mode).save(file, kind, lossless=True)
    return file.getvalue(), (".PNG", ".Bmp", ".webp", ".TIF")[number % 4]


def test_all_commands_read_awkward_files_alike_and_name_broken_ones(
    train, fedfill, small, digits, tmp_path
):
    clean, awkward = write_folders(tmp_path / "clean", digits), tmp_path / "awkward"
    for number, entry in enumerate(digits):
        content, suffix = disguised(entry.content, number)
        (awkward / entry.label).mkdir(parents=True, exist_ok=True)
        (awkward / entry.label / f"{number}{suffix}").write_bytes(content)
    (awkward / ".git/x").mkdir(parents=True)
    (awkward / "one/Thumbs.db").write_text("litter")
    config, _ = offer("secure.enabled=true")
    call = Call(
        id=f"{RUN}-{RUN}", round=1, operation="join", digest=RUN, shared=False, terms=config
    )

    def join(data, **policy):
        site = Site(
            "a", str(data), Policy(device="cpu", captions={"send": False}, **policy), tmp_path
        )
        return site.respond(call, Message()).fields["holdings"]

    def scores(data, *options):
        found = json.loads(fedfill("predict", tmp_path / "a", data, "--json", *options)[1])
        return sorted(tuple(each["scores"].values()) for each in found)

    lean = ["rounds=1", "history.enabled=false", "clients.within_domains=false"]
    for name, data in (("a", clean), ("b", awkward)):
        train(tmp_path / name, *lean, f"data.train={data}", recipe="fedavg")
    assert weights_of(tmp_path / "a") == weights_of(tmp_path / "b")
    assert join(awkward) == join(clean)
    assert np.allclose(scores(awkward), scores(clean), atol=1e-5)

    broken = {"half.jpg": digits[0].content[:100], "empty.png": b"", "text.jpg": b"text"}
    for name, content in broken.items():
        (awkward / "one" / name).write_bytes(content)
    settings = [
        "--preset",
        "demo",
        "--preset",
        "fedavg",
        *as_options([*small, f"data.train={awkward}"]),
    ]
    for command in (
        ["check", *settings],
        ["run", *settings, "--out", tmp_path / "c"],
        ["evaluate", tmp_path / "a", awkward],
        ["predict", tmp_path / "a", awkward],
    ):
        status, _, complaint = fedfill(*command)
        assert (status, [name in complaint for name in broken]) == (2, [True] * 3), command[0]
    with pytest.raises(RefusalError, match=r"half\.jpg"):
        join(awkward)
    assert join(awkward, skip_unreadable=True) == join(clean)
    assert len(scores(awkward, "--skip-unreadable")) == len(digits)
    evaluations = (
        fedfill("evaluate", tmp_path / "a", d, "--json", "--skip-unreadable")
        for d in (clean, awkward)
    )
    assert next(evaluations)[1] == next(evaluations)[1]

"""The cache of decoded data keeps nothing longer than its source, and trusts nothing blindly."""

import hashlib
import os
import shutil

import pytest

from fedfill.data import disk_cache
from tests.helpers import as_options, snapshot
from tests.test_sides import PLAIN, as_parquet, as_scans, dealt, of_patients


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDFILL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(disk_cache, "MOST_BYTES_IN_MEMORY", 0)
    return tmp_path / "cache"


@pytest.fixture
def split(fedfill, small, tmp_path):
    """The files that `site-data` writes, and what it had to say."""

    def split(source):
        shutil.rmtree(out := tmp_path / "split", ignore_errors=True)
        given = as_options([*small, "clients.within_domains=false", f"data.train={source}"])
        status, _, said = fedfill("site-data", out, *PLAIN, *given)
        assert status == 0, said
        return snapshot(out), " ".join(said.split())

    return split


def test_it_is_private_and_holds_no_digest_of_a_patient(
    cache, split, digits, tmp_path, monkeypatch
):
    scans = as_scans(tmp_path / "scans", patients := of_patients(digits))
    (built, first), (read, second) = split(scans), split(scans)
    assert ("Decoding" in first, "Decoding" in second) == (True, False)
    folders = [cache, *filter(os.path.isdir, cache.rglob("*"))]
    assert {folder.stat().st_mode & 0o777 for folder in folders} == {0o700}
    stored = b"".join(snapshot(cache).values())
    digests = {hashlib.sha256(e.group.encode()).hexdigest()[:16].encode() for e in patients}
    assert not any(each in stored for each in [*digests, b"MRN"])
    # They still decide the split, as they do for small data and on any other machine.
    groups = {group for table in dealt(tmp_path / "split") for group in table["group"]}
    assert {group.encode() for group in groups} == digests
    monkeypatch.setattr(disk_cache, "MOST_BYTES_IN_MEMORY", 10**9)
    assert built == read == split(scans)[0]
    assert not list(cache.rglob("pixels.u8"))


@pytest.mark.parametrize("name", ["pixels.u8", "notes.json", "table.arrow", "seal.json"])
@pytest.mark.parametrize(
    "damage",
    [lambda whole: whole[: len(whole) // 2], lambda whole: whole[:40] + b"1" * 9 + whole[49:]],
    ids=["cut", "overwritten"],
)
def test_a_damaged_entry_is_made_again(cache, split, digits_file, name, damage):
    expected, sound = split(digits_file)[0], snapshot(cache)
    for path in cache.rglob(name):
        path.write_bytes(damage(path.read_bytes()))
    assert snapshot(cache) != sound
    assert split(digits_file)[0] == expected
    assert snapshot(cache) == sound


@pytest.mark.parametrize("fate", ["deleted", "emptied", "unused"])
def test_entries_go_when_their_source_does(cache, split, digits, tmp_path, fate):
    split(kept := as_parquet(tmp_path / "kept", digits))
    (own := cache / "data" / ("a" * 16)).mkdir()
    (own / "scan.png").write_text("a user's own")
    before = snapshot(cache)

    split(scans := as_scans(tmp_path / "scans", of_patients(digits)))
    (released := cache / "data" / ("b" * 16) / "version").mkdir(parents=True)
    for path in (released / "pixels.u8", released.parent / ".lock"):
        path.touch()
    if fate == "unused":
        (seal,) = set(cache.rglob("seal.json")) - before.keys()
        os.utime(seal, (0, 0))
    else:
        for folder in [scans] if fate == "deleted" else list(scans.iterdir()):
            shutil.rmtree(folder)
    assert "Decoding" not in split(kept)[1]
    assert snapshot(cache) == before

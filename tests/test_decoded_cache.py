"""The cache of decoded data keeps nothing longer than its source, and trusts nothing blindly."""

import hashlib
import os
import shutil
import subprocess
import sys

import pytest

from fedfill import InputError
from fedfill.data import disk_cache
from fedfill.modalities.image.medium import Images
from tests.helpers import as_options, snapshot
from tests.test_sides import PLAIN, as_parquet, as_scans, dealt, of_patients


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDFILL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(disk_cache, "MOST_BYTES_IN_MEMORY", 0)
    return tmp_path / "cache"


def as_if_this_process_ended():
    while disk_cache._in_use:
        os.close(disk_cache._in_use.popitem()[1])


@pytest.fixture
def split(fedfill, small, tmp_path):
    """The files that `site-data` writes, and what it had to say."""

    def split(source):
        shutil.rmtree(out := tmp_path / "split", ignore_errors=True)
        given = as_options([*small, "clients.within_domains=false", f"data.train={source}"])
        status, _, said = fedfill("site-data", out, *PLAIN, *given)
        as_if_this_process_ended()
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


@pytest.mark.parametrize("is_sound", [True, False])
def test_only_new_files_are_decoded_again(cache, split, digits, tmp_path, monkeypatch, is_sound):
    scans = as_scans(tmp_path / "scans", of_patients(digits))
    late, renamed, *others = sorted(path for path in scans.rglob("*") if path.is_file())
    late.rename(aside := tmp_path / "aside")
    split(scans)
    aside.rename(late)
    renamed.rename(renamed.with_stem("renamed"))
    for path in () if is_sound else cache.rglob("pixels.u8"):
        path.write_bytes(path.read_bytes()[::-1])
    decoded, read = [], Images.read
    monkeypatch.setattr(Images, "read", lambda m, file: decoded.append(file) or read(m, file))
    found = split(scans)[0]
    assert len(decoded) == (1 if is_sound else len(others) + 2)
    shutil.rmtree(cache)
    assert found == split(scans)[0]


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


LIVE_RUN = """
import sys
from fedfill.data.disk_cache import cached
with cached("s3://data/live", "", "", lambda folder: (folder / "live").write_bytes(bytes(10**6))):
    pass
print("mapped", flush=True)
sys.stdin.read()
"""


def use(*names):
    """As one run would. Each takes a megabyte. Returns the names that are cached afterwards."""
    for name in names:

        def build(folder, name=name):
            (folder / name).write_bytes(bytes(10**6))

        with disk_cache.cached(f"s3://data/{name}", "", "", build):
            pass
    as_if_this_process_ended()
    return {path.name for path in disk_cache.cache_folder().glob("data/*/*")} - {"seal.json"}


def test_past_its_limit_the_longest_unused_go_but_none_of_a_live_run(cache, monkeypatch, caplog):
    monkeypatch.setenv("FEDFILL_CACHE_GB", "0.0035")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", LIVE_RUN], **pipes) as live:
        assert live.stdout.readline() == b"mapped\n"
        assert use("a", "b") == {"live", "a", "b"}
        for path in cache.glob("data/*/*"):
            os.utime(path, (0, 0))  # even as long unused as this
        use("a")
        assert use("c") == {"live", "a", "c"}
        disk_cache.prune()
        assert "in use" not in caplog.text
        assert use("d", "e", "f") == {"live", "d", "e", "f"}
        assert "over the 0.0035 of FEDFILL_CACHE_GB, as all of it is in use" in caplog.text
        live.kill()
    assert use("g") == {"e", "f", "g"}


@pytest.mark.parametrize("limit", ["50GB", "-1", "nan"])
def test_a_limit_that_is_no_size_is_refused(cache, monkeypatch, limit):
    monkeypatch.setenv("FEDFILL_CACHE_GB", limit)
    with pytest.raises(InputError, match=f"FEDFILL_CACHE_GB is {limit}"):
        use("a")

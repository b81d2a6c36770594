"""Pixels of more than 8 bits, and files of several pictures, give what their plain twins do."""

import json
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import ExifTags, Image

from fedfill.base.errors import InputError
from fedfill.data import disk_cache
from fedfill.data.classes import ClassMap
from fedfill.data.decoding import decode_entries
from fedfill.data.entry import Entry, UnreadableError
from fedfill.data.modality import UnknownRangeError
from fedfill.modalities.image.decoding import decode
from fedfill.modalities.image.medium import Images
from fedfill.settings import resolve
from fedfill.training.blueprints import blueprint_of
from tests.consortium import OVER_SITES
from tests.helpers import weights_of, write_folders
from tests.test_images import saved

Tag = ExifTags.Base
GREY = np.random.default_rng(0).integers(256, size=(12, 16), dtype=np.uint8)
COLOUR = np.dstack([GREY, GREY[::-1], 255 - GREY])
TWELVE = (0, 4095)


def deep(values=GREY, bits=12):
    return (values / 255 * (2**bits - 1)).round().astype(np.uint16)


def png(values, significant=None):
    content = bytes(imagecodecs.png_encode(values))
    if not significant:
        return content
    chunk = b"sBIT" + bytes([significant])
    return content[:33] + b"\0\0\0\1" + chunk + zlib.crc32(chunk).to_bytes(4) + content[33:]


def tiff(values, **tags):
    return saved(Image.fromarray(values), "TIFF", tiffinfo={Tag[k]: v for k, v in tags.items()})


def netpbm(values, top):
    header = b"P%d # a remark\n16 12\n%d\n" % (3 + values.ndim, top)
    return header + values.astype(">u2").tobytes()


def jpeg_2000(values, bits):
    return bytes(imagecodecs.jpeg2k_encode(values, reversible=True, bitspersample=bits))


def shows(content, expected, pixel_range=None):
    shown = decode(content, pixel_range, may_guess=False)
    return shown.tobytes() == Image.fromarray(expected).convert("RGB").tobytes()


STATED = {
    "PNG, scaled": png(deep(bits=16), 12),
    "PNG, unscaled": png(deep(), 12),
    "TIFF": tiff(deep(bits=10), MaxSampleValue=1023),
    "PGM": netpbm(deep(), 4095),
    "PGM as text": b"P2 16 12 1023 " + " ".join(map(str, deep(bits=10).flat)).encode(),
    "JPEG 2000": jpeg_2000(deep(), 12),
}
UNSTATED = {
    "PNG": (png, GREY),
    "colour PNG": (png, COLOUR),
    "TIFF": (tiff, GREY),
    "TIFF with its highest value": (lambda v: tiff(v, MaxSampleValue=int(v.max()) - 1), GREY),
    "big-endian TIFF": (lambda v: tiff(v.astype(">u2")), GREY),
    "turned TIFF": (lambda v: tiff(np.rot90(v), Orientation=6), GREY),
    "colour TIFF": (lambda v: imagecodecs.tiff_encode(v, photometric="rgb"), COLOUR),
    "PGM": (lambda v: netpbm(v, 65535), GREY),
    "PPM": (lambda v: netpbm(v, 65535), COLOUR),
    "JPEG 2000": (lambda v: jpeg_2000(v, 16), GREY),
}


@pytest.mark.parametrize("name", STATED)
@pytest.mark.parametrize("pixel_range", [None, (0, 255)])
def test_a_file_that_states_its_depth_is_believed(name, pixel_range):
    assert shows(STATED[name], GREY, pixel_range)


@pytest.mark.parametrize("name", UNSTATED)
def test_any_other_needs_a_range_unless_it_fills_sixteen_bits(name):
    write, values = UNSTATED[name]
    with pytest.raises(UnknownRangeError, match=r"model\.pixel_range.*\[0, 4095\]"):
        shows(write(deep(values)), values)
    assert shows(write(deep(values)), values, TWELVE)
    assert shows(write(deep(values, 16)), values)
    with pytest.raises(UnreadableError, match=r"beyond model\.pixel_range"):
        shows(write(deep(values, 16)), values, TWELVE)


@pytest.mark.parametrize(
    ("content", "pixel_range"),
    [
        (tiff((GREY / 255).astype(np.float32)), (0, 1)),
        (imagecodecs.tiff_encode(8 * GREY.astype(np.int16) - 1000), (-1000, 1040)),
        (png(8 * GREY.astype(np.uint16) + 32_000), (32_000, 34_040)),
    ],
    ids=["float", "signed", "offset"],
)
def test_a_range_may_lie_anywhere(content, pixel_range):
    with pytest.raises(UnknownRangeError):
        shows(content, GREY)
    assert shows(content, GREY, pixel_range)


def test_a_dark_picture_of_stated_depth_stays_dark():
    assert shows(png(deep(GREY // 32) << 4, 12), GREY // 32)


def test_other_tags_and_tables_are_applied():
    assert shows(imagecodecs.tiff_encode(deep(255 - GREY, 16), photometric="miniswhite"), GREY)
    levels = np.tile(np.arange(256, dtype=np.uint16), (3, 1))  # a palette that fills 8 bits of 16
    assert shows(imagecodecs.tiff_encode(GREY, photometric="palette", colormap=levels), GREY)
    alpha = np.where(GREY > 128, 65535, 0).astype(np.uint16)
    assert shows(png(np.dstack([deep(), alpha])), np.where(alpha, GREY, 255), TWELVE)


@pytest.mark.parametrize("name", STATED)
def test_half_a_deep_file_is_unreadable(name):
    with pytest.raises(UnreadableError):
        decode(STATED[name][: len(STATED[name]) // 2])


def test_captioners_see_such_a_picture_without_a_range():
    assert np.ptp(np.asarray(decode(png(deep(GREY // 2))))) == 255


def test_the_advice_fits_all_files_and_none_is_skipped():
    entries = [Entry(f"{bits}.png", png(deep(bits=bits)), "a") for bits in (9, 12, 16)]
    with pytest.raises(InputError, match=r"9\.png.*\[0, 4095\] fits"):
        decode_entries("scans", entries, ClassMap(names=("a",)), Images(8), skip_unreadable=True)


def test_a_cache_serves_no_pixels_of_another_range(monkeypatch, tmp_path):
    monkeypatch.setattr(disk_cache, "MOST_BYTES_IN_MEMORY", 0)
    (source := tmp_path / "a.png").write_bytes(content := png(np.full((8, 8), 1000, np.uint16)))
    for white, level in [(1000, 255), (5000, 51), (1000, 255)]:
        medium, entries = Images(8, pixel_range=(0, white)), [Entry("a", content, "a")]
        data = decode_entries(str(source), entries, ClassMap(names=("a",)), medium, False)
        assert set(data.pixels[:].flat) == {level}


def test_without_a_range_the_keys_of_caches_do_not_name_one():
    blueprint = blueprint_of(resolve(["demo", "fedavg"]), ClassMap(names=("a", "b")))
    assert "range" not in f"{blueprint.medium}{blueprint.model_dump_json()}"


def test_the_range_reaches_sites_and_the_exported_model(
    consortium, train, fedfill, digits, tmp_path
):
    twins = {"8": digits[::2], "12": []}
    for entry in twins["8"]:
        content = png(deep(np.asarray(decode(entry.content))))
        twins["12"].append(Entry(entry.name, content, entry.label))
    folders = {bits: write_folders(tmp_path / bits, own) for bits, own in twins.items()}
    quick = ("rounds=1", "history.enabled=false", "model.pixel_range=[0, 4095]")
    for bits, folder in folders.items():
        train(tmp_path / f"run {bits}", *quick, f"data.train={folder}", recipe="fedavg")
    assert weights_of(tmp_path / "run 8") == weights_of(tmp_path / "run 12")

    consortium.site("chalk", folders["12"])
    train(run := tmp_path / "run", *OVER_SITES, *quick, "clients.per_round=1", recipe="fedavg")
    answers = (json.loads(fedfill("predict", run, each, "--json")[1]) for each in folders.values())
    plain, scans = ([row["scores"] for row in rows] for rows in answers)
    assert plain == scans


SMOOTH = Image.fromarray(GREY).resize((64, 48), Image.Resampling.BICUBIC)
OTHER = SMOOTH.rotate(180)


def pages(kind, first, *others):
    return saved(first, kind, save_all=True, append_images=others)


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP", "AVIF"])
def test_several_frames_are_refused(kind):
    with pytest.raises(UnreadableError, match="several frames"):
        decode(pages(kind, SMOOTH, OTHER))


def test_pages_may_only_be_smaller_copies():
    for order in [(SMOOTH, SMOOTH.reduce(2), SMOOTH.reduce(4)), (SMOOTH.reduce(4), SMOOTH)]:
        assert shows(pages("TIFF", *order), np.asarray(SMOOTH))
    large = Image.fromarray(deep(np.asarray(SMOOTH)))
    assert shows(pages("TIFF", large.resize((32, 24)), large), np.asarray(SMOOTH), TWELVE)
    with pytest.raises(UnreadableError, match="several frames"):
        decode(pages("TIFF", SMOOTH, OTHER.reduce(2)))


def test_a_phones_photograph_is_its_first_picture():
    assert decode(pages("MPO", SMOOTH, OTHER)).tobytes() == decode(saved(SMOOTH, "JPEG")).tobytes()

"""Files are known by their content, and every format gives what its clean twin does."""

import io
import sys

import numpy as np
import pillow_heif
import pydicom
import pytest
import soundfile

from fedfill.base.errors import InputError
from fedfill.data.entry import UnreadableError
from fedfill.data.files import File
from fedfill.modalities.audio import waves
from fedfill.modalities.image import formats
from fedfill.modalities.image.decoding import decode
from fedfill.modalities.registry import AUDIO, IMAGE
from tests.test_dicom import dicom
from tests.test_images import PICTURE, RAMP, difference, saved

TONE = np.sin(np.arange(8000) / 5, dtype=np.float32) / 2


def heic(image=PICTURE, **options):
    pillow_heif.from_pillow(image).save(stream := io.BytesIO(), quality=-1, **options)
    return stream.getvalue()


def bare(content, implicit):
    scan = pydicom.dcmread(io.BytesIO(content))
    scan.preamble = None
    del scan.file_meta
    scan.save_as(stream := io.BytesIO(), implicit_vr=implicit)
    return stream.getvalue()


def sound(kind, wave=TONE, **options):
    soundfile.write(stream := io.BytesIO(), wave, waves.RATE, format=kind, **options)
    return stream.getvalue()


def named(path, content):
    path.write_bytes(content)
    return File(str(path))


SCAN = dicom(RAMP, WindowCenter=128, WindowWidth=256)
PICTURES = {
    "IMG_1.HEIC": heic(),
    "IMG_1": heic(),
    "heic.jpg": heic(),
    "a.jp2": saved(PICTURE, "JPEG2000"),
    "a.tga": saved(PICTURE, "TGA", compression="tga_rle"),
    "a.png_large": saved(PICTURE, "PNG"),
    "CT.study7.a1": SCAN,
    "implicit.img": bare(SCAN, True),
    "explicit.dic": bare(SCAN, False),
}


@pytest.mark.parametrize("name", PICTURES)
def test_a_picture_is_known_and_read_under_any_name(tmp_path, name):
    file = named(tmp_path / name, PICTURES[name])
    assert (IMAGE.holds(file), AUDIO.holds(file)) == (True, False)
    assert difference(file) <= 1


@pytest.mark.parametrize("kind", ["WAV", "RF64", "W64", "FLAC", "AIFF", "CAF", "AU", "NIST"])
def test_a_clip_is_known_and_read_under_any_name(tmp_path, kind):
    file = named(tmp_path / "take.1", sound(kind))
    assert (IMAGE.holds(file), AUDIO.holds(file)) == (False, True)
    assert waves.decode(file) == pytest.approx(TONE, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("README", b"BMI and P1 were noted"),
        ("empty", b""),
        ("DICOMDIR", SCAN),
        ("raw.nef", saved(PICTURE, "TIFF")),
        ("film.mp4", b"\0\0\0\x18ftypmp42\0\0\0\0isommp42"),
    ],
    ids=range(5),
)
def test_other_files_are_neither(tmp_path, name, content):
    file = named(tmp_path / name, content)
    assert (IMAGE.holds(file), AUDIO.holds(file)) == (False, False)


@pytest.mark.parametrize("kind", ["RF64", "W64", "AIFF", "AU", "MP3"])
def test_half_a_clip_is_refused(kind):
    with pytest.raises(UnreadableError, match="cut short"):
        waves.decode((whole := sound(kind))[: len(whole) // 2])


def test_an_mp3_is_read_whole_or_refused(tmp_path):
    wave = np.random.default_rng(0).uniform(-0.5, 0.5, 10 * waves.RATE)
    varying, steady = (
        sound("MP3", wave, bitrate_mode=mode, compression_level=0.1)
        for mode in ("VARIABLE", "CONSTANT")
    )
    assert AUDIO.holds(named(tmp_path / "take", varying))
    assert len(waves.decode(varying)) == len(wave)
    assert len(waves.decode(steady.replace(b"Info", bytes(4), 1))) >= len(wave)
    fading = sound("MP3", np.concatenate([wave[: waves.RATE], wave / 1e6]))
    with pytest.raises(UnreadableError, match=r"length|cut short"):
        waves.decode(fading.replace(b"Xing", bytes(4), 1))


def test_heic_names_the_extra_that_it_needs(monkeypatch):
    formats._heif.cache_clear()
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match="pip install pillow-heif"):
        decode(PICTURES["IMG_1"])

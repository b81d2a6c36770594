import io

import numpy as np
import pytest
from PIL import Image, ImageFile

from fedfill.data.entry import UnreadableError
from fedfill.modalities.image.decoding import decode

RAMP = np.tile(np.arange(0, 256, 8, dtype=np.uint8), (16, 1))
PICTURE = Image.fromarray(RAMP).convert("RGB")


def saved(image, kind, **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def difference(content, expected=PICTURE):
    return np.abs(np.array(decode(content), dtype=int) - np.array(expected)).max()


@pytest.mark.parametrize(
    ("image", "kind", "options"),
    [
        (PICTURE, "BMP", {}),
        (PICTURE, "WEBP", {"lossless": True}),
        (PICTURE.convert("L"), "PNG", {}),
        (PICTURE.quantize(), "PNG", {}),
        (PICTURE.convert("CMYK"), "TIFF", {}),
        (Image.fromarray(RAMP.astype(np.uint16) * 257), "PNG", {}),
        (Image.fromarray(RAMP.astype(np.uint16) * 257), "TIFF", {}),
    ],
)
def test_every_form_gives_the_same_picture(image, kind, options):
    assert difference(saved(image, kind, **options)) == 0


def test_exif_orientation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert difference(saved(PICTURE.rotate(90, expand=True), "JPEG", exif=exif, quality=100)) <= 2


@pytest.mark.parametrize(
    ("mode", "options"), [("RGBA", {}), ("LA", {}), ("P", {"transparency": 0})]
)
def test_transparency_shows_white(mode, options):
    clear = saved(Image.new(mode, (4, 4)), "PNG", **options)
    assert difference(clear, Image.new("RGB", (4, 4), "white")) == 0


@pytest.mark.parametrize("content", [b"", b"some text", saved(PICTURE, "JPEG")[:-40]])
def test_broken_files_are_refused(content):
    with pytest.raises(UnreadableError):
        decode(content)


def test_a_huge_picture_is_refused_without_decoding(monkeypatch):
    huge = saved(Image.new("1", (9000, 9000)), "PNG")
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda self: pytest.fail("it was decoded"))
    with pytest.raises(UnreadableError, match="64,000,000 pixels"):
        decode(huge)

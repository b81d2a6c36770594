"""The quick ways from a file to its features give what the plain ones do."""

import io
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from fedfill.base.hardware import use_threads
from fedfill.base.threads import without_warnings
from fedfill.data import reading
from fedfill.data.entry import UnreadableError
from fedfill.data.modality import digest_of
from fedfill.modalities.image import decoding, formats, large
from fedfill.modalities.image.medium import Images
from fedfill.settings import resolve
from fedfill.training import linear_layers
from tests.helpers import untrained


def saved(image, kind="JPEG", **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def turned():
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    return exif


@pytest.fixture(scope="module")
def photograph():
    """Of a megapixel, with sharp edges and grain."""
    random = np.random.default_rng(0)
    blocks = random.integers(20, 236, (33, 43, 3)).repeat(31, 0).repeat(31, 1)
    return Image.fromarray((blocks + random.integers(-20, 20, blocks.shape)).astype(np.uint8))


def in_a_thread(work, *threads):
    """The test's own thread keeps its share of the CPU."""
    before = torch.get_num_threads()
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(lambda: (use_threads(*threads), work())[1]).result()
    torch.set_num_threads(before)
    return result


@pytest.mark.parametrize("bicubic", [False, True])
@pytest.mark.parametrize(
    ("mode", "options", "is_quick"),
    [
        ("RGB", {}, True),
        ("RGB", {"subsampling": "4:4:4"}, True),
        ("RGB", {"subsampling": "4:2:2", "progressive": True}, True),
        ("RGB", {"keep_rgb": True}, True),
        ("RGB", {"exif": turned()}, False),
        ("L", {}, False),
        ("CMYK", {}, False),
    ],
)
def test_a_large_jpeg_is_the_same_picture_by_either_way(
    photograph, mode, options, is_quick, bicubic
):
    """The digest decides a picture's side of a split, and whether a stored run knows its data."""
    content, medium = saved(photograph.convert(mode), **options), Images(168, bicubic)
    assert (large.plain_jpeg(formats.opened(content), content) is not None) == is_quick
    (pixels, digest), plain = medium.read(content), decoding.decode(content)
    assert digest == digest_of(plain.tobytes())
    apart = abs(pixels.astype(int) - decoding.to_pixels(plain, 168, bicubic))
    assert (apart.max() <= 2, apart.mean() < 0.02) == (True, True)
    of_a_copy = medium.read(saved(plain, "BMP"))
    assert ((of_a_copy[0] == pixels).all(), of_a_copy[1]) == (True, digest)


def test_a_large_jpeg_that_is_cut_short_is_unreadable_though_its_thumbnail_is_whole(photograph):
    content = saved(photograph, comment=saved(photograph.resize((16, 16))))
    with pytest.raises(UnreadableError, match="truncated"):
        Images(32).read(content[: len(content) // 2])


def test_a_glance_is_upright_and_no_smaller_than_models_look(photograph):
    content = saved(photograph.resize((2800, 2100)), exif=turned())
    glanced, whole = decoding.glance(content), decoding.decode(content)
    assert glanced.size == (525, 700)
    assert abs(np.subtract(glanced, whole.reduce(4), dtype=float)).mean() < 8
    assert decoding.glance(saved(photograph, "BMP")).size == photograph.size


def test_slow_files_are_read_side_by_side_and_faults_keep_their_place(monkeypatch):
    monkeypatch.setattr(reading, "SLOW_SECONDS", 0)
    pair = threading.Barrier(2, timeout=30)

    def read(number):
        if number >= reading.SLOW_IN_A_ROW:
            pair.wait()
        if number % 10 == 0:
            raise UnreadableError("damaged")
        return number

    found = in_a_thread(lambda: list(reading.read_each(read, range(23))), 1, 2)
    assert list(map(str, found)) == [str(n) if n % 10 else "damaged" for n in range(23)]


def test_a_thread_that_is_done_with_a_scan_lets_out_no_warning_of_another(recwarn):
    first, second = without_warnings(), without_warnings()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        warnings.warn("a patient's name", stacklevel=1)
    warnings.warn("afterwards", stacklevel=1)
    assert [str(each.message) for each in recwarn] == ["afterwards"]


@pytest.fixture(scope="module")
def backbone():
    return untrained(resolve(["demo", "frozen"], assignments=["model.image_size=56"]))


@pytest.fixture(scope="module")
def pixels(backbone, digits):
    return np.stack([backbone.blueprint.medium.read(each.content)[0] for each in digits[::14]])


def test_features_are_the_networks_own_whatever_the_cores_and_batches(backbone, pixels):
    model = replace(backbone, caches=False)
    alone = in_a_thread(lambda: model.features(pixels), 1)
    assert in_a_thread(lambda: model.features(pixels), 3).equal(alone)
    assert in_a_thread(lambda: model.features(pixels[2:]), 1, 2).equal(alone[2:])
    with torch.no_grad():
        plain = model.forward(pixels)
    torch.testing.assert_close(model.logits(pixels), plain, atol=1e-4, rtol=1e-4)


def test_bfloat16_has_features_of_its_own_on_any_cpu(backbone, pixels, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDFILL_CACHE", str(tmp_path))
    plan = backbone.blueprint.freezing.model_copy(update={"precision": "bfloat16"})
    quick = replace(backbone, blueprint=backbone.blueprint.model_copy(update={"freezing": plan}))
    exact = backbone.features(pixels)
    assert (backbone.unembedded(pixels), quick.unembedded(pixels)) == (0, len(pixels))
    here = quick.features(pixels)
    for ability in ("has_bfloat16", "has_onednn"):
        monkeypatch.setattr(linear_layers, ability, lambda device: False)
    monkeypatch.setattr(linear_layers, "_prepared", {})
    elsewhere = replace(quick, caches=False).features(pixels)
    for one, other, least in ((here, exact, 1e-4), (elsewhere, exact, 1e-4), (here, elsewhere, 0)):
        assert least <= (one - other).norm() / exact.norm() < 0.03

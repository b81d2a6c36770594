"""From files to DINOv2-S's features with nothing cached, beside a plain timm loop."""

import io
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from benchmarks.speed.runners import CORES
from fedfill.base.hardware import has_bfloat16
from fedfill.data.classes import ClassMap
from fedfill.data.decoding import decode_entries
from fedfill.data.disk_cache import cache_in
from fedfill.data.entry import bytes_of
from fedfill.data.sources import list_entries
from fedfill.modalities.registry import IMAGE
from fedfill.settings import resolve
from fedfill.training.blueprints import blueprint_of
from fedfill.training.classifier import Classifier

CPU, CLASSES = torch.device("cpu"), ("all",)
IN_TIMM, BATCH_SIZE = "vit_small_patch14_dinov2", 32
CAMERA, GRAIN = (4000, 3000), 4  # with which a JPEG has a camera's size in bytes too


def of_thumbnails(data: Path, repeats: int) -> dict[str, list[float]]:
    return _race(_photographs(data, 256), repeats)


def of_camera_files(data: Path, repeats: int) -> dict[str, list[float]]:
    """Four pictures, blown up. Each is there 16 times, with one corner changed."""
    random, files = np.random.default_rng(0), []
    for content in _photographs(data, 4):
        smooth = np.asarray(Image.open(io.BytesIO(content)).convert("RGB").resize(CAMERA))
        grain = random.integers(-GRAIN, GRAIN + 1, smooth.shape, np.int16)
        image = Image.fromarray((smooth + grain).clip(0, 255).astype(np.uint8))
        for shade in range(0, 256, 16):
            image.paste((shade,) * 3, (0, 0, 100, 100))
            image.save(stream := io.BytesIO(), "JPEG", quality=92)
            files.append(stream.getvalue())
    return _race(files, repeats)


def _photographs(data: Path, count: int) -> list[bytes]:
    entries = list_entries(str(data / "pacs/test.parquet"), IMAGE)
    return [bytes_of(each.content) for each in entries[:: len(entries) // count][:count]]


def _race(files: Sequence[bytes], repeats: int) -> dict[str, list[float]]:
    """Seconds for each file. Models are loaded beforehand, and the first lap is not counted."""
    runners: dict[str, Callable[[Path], int]] = {}
    for precision in ("float32", "bfloat16") if has_bfloat16(CPU) else ("float32",):
        mark = "" if precision == "float32" else f" in {precision}"
        runners[f"fedfill{mark}"] = _fedfill(precision)
        runners[f"timm{mark}"] = partial(loop := _timm(precision), workers=CORES)
        runners[f"timm{mark}, one process"] = partial(loop, workers=0)
    seconds = defaultdict(list)
    with tempfile.TemporaryDirectory() as home:
        for part, contents in {"warm": files[:8], "timed": files}.items():
            (folder := Path(home, part, *CLASSES)).mkdir(parents=True)
            for number, content in enumerate(contents):
                (folder / f"{number}.jpg").write_bytes(content)
        for embed in runners.values():
            embed(Path(home, "warm"))
        names = list(runners)
        for repeat in range(repeats):
            for name in names[repeat:] + names[:repeat]:
                started = time.perf_counter()
                count = runners[name](Path(home, "timed"))
                seconds[name].append((time.perf_counter() - started) / count)
    return seconds


def _fedfill(precision: str) -> Callable[[Path], int]:
    """It also takes each picture's digest, and stores its features."""
    settings = resolve(["images", "frozen"], assignments=[f"speed.precision={precision}"])
    classes = ClassMap(names=CLASSES)
    model = Classifier.initial(blueprint_of(settings, classes), settings, CPU)

    def embed(folder: Path) -> int:
        with tempfile.TemporaryDirectory() as cache, cache_in(Path(cache)):
            entries = list_entries(source := str(folder), IMAGE)
            data = decode_entries(source, entries, classes, model.blueprint.medium, False)
            return len(model.features(data.pixels))

    return embed


def _timm(precision: str) -> Callable[..., int]:
    """The same network. Its weights are random, which changes no time."""
    size = resolve(["images", "frozen"]).model.image_size
    network = timm.create_model(IN_TIMM, img_size=size, num_classes=0).eval()
    prepare = transforms.Compose(
        [
            transforms.Resize((size, size), transforms.InterpolationMode.BICUBIC),
            transforms.ToTensor(),
            transforms.Normalize(*map(network.pretrained_cfg.get, ("mean", "std"))),
        ]
    )

    @torch.inference_mode()
    def embed(folder: Path, workers: int) -> int:
        loader = DataLoader(ImageFolder(folder, prepare), BATCH_SIZE, num_workers=workers)
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            return len(torch.cat([network(images) for images, _ in loader]))

    return embed

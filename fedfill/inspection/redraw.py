"""Drawing an image again from its record alone."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from fedfill.data.images import decode
from fedfill.errors import InputError
from fedfill.hardware import choose_device
from fedfill.inspection.catalog import Catalog
from fedfill.model_files import locate
from fedfill.pool.samples import Sample
from fedfill.settings.schema import GeneratorSettings
from fedfill.synthesis.generators.drawing import Generator

ROUNDING = 2  # of 255: what another batch size can change in a pixel


@dataclass(frozen=True)
class Redrawing:
    id: str
    picture: Image.Image
    largest_difference: int  # in any pixel and channel, of 255

    @property
    def same(self) -> bool:
        return self.largest_difference <= ROUNDING


def redraw(catalog: Catalog, image: str) -> Redrawing:
    (sample,) = catalog.samples(catalog.find([image]))
    generator = _generator(catalog, sample)
    if generator.origin.revision != sample.revision:
        raise InputError(
            f"{sample.id} came from revision {sample.revision} of {sample.model},"
            f" but the one here is {generator.origin.revision}."
        )
    (drawing,) = generator.draw([sample])
    if drawing.fault:
        raise InputError(f"The generator gave no picture this time: {drawing.fault}.")
    old, new = decode(sample.png), decode(drawing.png)
    difference = np.asarray(old, dtype=int) - np.asarray(new.resize(old.size), dtype=int)
    return Redrawing(sample.id, new, int(np.abs(difference).max()))


def _generator(catalog: Catalog, sample: Sample) -> Generator:
    if sample.backend == "openai":
        raise InputError(f"{sample.id} came from an image service, which takes no seed.")
    if sample.backend == "gallery":
        from fedfill.synthesis.generators.gallery import Gallery

        run = catalog.folder.settings()
        return Gallery(sample.model, catalog.record.classes, run.seed, run.data.skip_unreadable)
    from fedfill.synthesis.generators.diffusion import Diffusion

    settings = GeneratorSettings(
        **sample.model_dump(include={"model", "steps", "guidance", "size"})
    )
    commit = None if Path(locate(sample.model)).is_dir() else sample.revision
    return Diffusion(settings, choose_device("auto"), commit)

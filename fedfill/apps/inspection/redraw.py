"""Drawing an image, or making a clip, again from its record alone."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from fedfill.apps.inspection.catalog import Catalog
from fedfill.base.errors import InputError
from fedfill.base.hardware import choose_device
from fedfill.base.model_files import locate
from fedfill.modalities.audio import waves
from fedfill.runs.pool.samples import Sample
from fedfill.settings.audio import SpeechSettings
from fedfill.settings.generation import GeneratorSettings
from fedfill.synthesis.generators.drawing import Drawing, Generator

ROUNDING = 2  # of 255: what another batch size can change in a pixel


@dataclass(frozen=True)
class Redrawing:
    id: str
    picture: Image.Image
    largest_difference: int  # in any pixel and channel, or any sample of a clip, of 255
    content: bytes = b""  # PNG or WAV

    @property
    def same(self) -> bool:
        return self.largest_difference <= ROUNDING


def redraw(catalog: Catalog, image: str) -> Redrawing:
    (old,) = catalog.samples(catalog.find([image]))
    drawing = _drawing(catalog, old)
    if drawing.fault:
        raise InputError(f"The generator gave nothing this time: {drawing.fault}.")
    new = old.model_copy(update={"content": drawing.content})
    return Redrawing(old.id, new.picture, _difference(old, new), new.content)


def _difference(old: Sample, new: Sample) -> int:
    if old.kind == "audio":
        before, after = waves.decode(old.content), waves.decode(new.content)
        return (
            round(127.5 * float(np.abs(before - after).max())) if len(before) == len(after) else 255
        )
    picture = old.picture
    pixels = np.asarray(new.picture.resize(picture.size), dtype=int)
    return int(np.abs(np.asarray(picture, dtype=int) - pixels).max())


def _drawing(catalog: Catalog, sample: Sample) -> Drawing:
    if manner := sample.manner:
        from fedfill.synthesis.generators.speech import Speech

        speech = Speech(SpeechSettings(voices=(manner.voice,)))
        _require_revision(speech, manner.revision, sample)
        return speech.say(sample.prompt, manner)
    generator = _generator(catalog, sample)
    _require_revision(generator, sample.revision, sample)
    return generator.draw([sample])[0]


def _require_revision(generator: Generator, revision: str | None, sample: Sample) -> None:
    if generator.origin.revision != revision:
        raise InputError(
            f"{sample.id} came from revision {revision} of {generator.origin.model},"
            f" but the one here is {generator.origin.revision}."
        )


def _generator(catalog: Catalog, sample: Sample) -> Generator:
    if sample.backend == "openai":
        raise InputError(f"{sample.id} came from an image service, which takes no seed.")
    if sample.backend == "own":
        raise InputError(f"{sample.id} came from {sample.model}. No stored name is ever imported.")
    if sample.backend == "gallery":
        from fedfill.synthesis.generators.gallery import Gallery

        return Gallery(sample.model, catalog.record.classes, catalog.folder.settings())
    from fedfill.synthesis.generators.sounds import PIPELINES

    stated = {"model", "steps", "guidance", "size", "seconds"}
    settings = GeneratorSettings(**sample.model_dump(include=stated, exclude_none=True))
    commit = None if Path(locate(sample.model)).is_dir() else sample.revision
    return PIPELINES[sample.kind](settings, choose_device("auto"), commit)

"""Order pictures or clips from a generator, refuse the bad ones, and try again within a budget."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, ConfigDict

from fedfill.base.model_files import loading, revision
from fedfill.base.seeds import derive_seed
from fedfill.data.entry import UnreadableError
from fedfill.modalities.audio import waves
from fedfill.modalities.audio.voices import Manner
from fedfill.modalities.image.decoding import to_png
from fedfill.settings.generation import GeneratorSettings
from fedfill.synthesis.cache import Cache
from fedfill.synthesis.naming import ClassFinder
from fedfill.synthesis.prompts.writing import Prompt

PIPELINE_INDEX = "model_index.json"
NO_WORKER = "no worker answered"  # the one fault that costs nothing
NOT_A_NUMBER = "not a number"


class Origin(BaseModel):
    """With an order, this is what it takes to draw a picture again."""

    backend: Literal["diffusers", "openai", "piper", "gallery", "own"]
    model: str
    revision: str | None = None
    steps: int | None = None
    guidance: float | None = None
    size: int | None = None
    seconds: float | None = None


def origin_of(settings: GeneratorSettings, kind: str, commit: str | None = None) -> Origin:
    """Of a diffusers pipeline, which need not be loaded."""
    with loading("generator.model", settings.named) as location:
        if not commit and not Path(location).is_dir():
            hf_hub_download(location, PIPELINE_INDEX)
    numbers = settings.model_dump(
        include={"steps", "guidance", "seconds" if kind == "audio" else "size"}
    )
    commit = commit or revision(settings.named, PIPELINE_INDEX)
    return Origin(backend="diffusers", model=settings.named, revision=commit, **numbers)


class Order(BaseModel):
    label: str
    prompt: str
    seed: int
    serial: int  # how many pictures of the class the run ordered before this one
    guidance: float | None = None  # in place of the generator's own


class Drawing(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    content: bytes = b""  # PNG or WAV
    manner: Manner | None = None
    fault: str | None = None
    prompt: str | None = None  # as a worker shortened it

    @classmethod
    def of(cls, image: Image.Image) -> "Drawing":
        if image.getcolors(maxcolors=1):
            return cls(fault="blank")
        return cls(content=to_png(image))

    @classmethod
    def of_sound(
        cls, samples: NDArray[np.floating], rate: int, manner: Manner | None = None
    ) -> "Drawing":
        if not np.isfinite(samples).all():
            return cls(fault=NOT_A_NUMBER)
        try:
            wav = waves.to_wav(waves.from_samples(samples.astype(np.float32), rate))
            waves.decode(wav)  # resampling and rounding may have left nothing
        except UnreadableError as error:
            return cls(fault=str(error))
        return cls(content=wav, manner=manner)


class Generator(Protocol):
    origin: Origin
    batch_size: int
    concurrency: int

    def fits(self, prompt: str) -> bool:
        """Whether the model reads the whole prompt."""
        ...

    def draw(self, orders: Sequence[Order]) -> list[Drawing]: ...


@dataclass
class Ordering:
    generator: Generator
    finder: ClassFinder
    cache: Cache[Drawing]
    attempts: int
    max_orders: int | None
    ordered: Counter[str]  # by class, over the whole run
    faults: Counter[str] = field(default_factory=Counter)
    guidance: Sequence[float] = ()  # scales to draw from

    def draw(self, prompts: Sequence[Prompt], seed: int) -> dict[int, tuple[Order, Drawing]]:
        """The good pictures by the position of their prompt. Those missing are the shortfall."""
        generator = self.generator
        done: dict[int, tuple[Order, Drawing]] = {}
        for _ in range(self.attempts):
            positions = self._affordable(prompts, done)
            orders = [self._order(prompts[position], seed) for position in positions]
            drawings = self.cache.fetch(
                orders, generator.draw, generator.batch_size, generator.concurrency, "Drawing"
            )
            for position, order, drawing in zip(positions, orders, drawings, strict=True):
                if drawing.fault:
                    self.faults[drawing.fault] += 1
                else:
                    read = order.model_copy(update={"prompt": drawing.prompt or order.prompt})
                    done[position] = read, drawing
        return dict(sorted(done.items()))

    def _affordable(self, prompts: Sequence[Prompt], done: Collection[int]) -> list[int]:
        """Classes take turns, so that the last of a budget is not spent on the first class."""
        turns: Counter[str] = Counter()
        queue = []
        for position, prompt in enumerate(prompts):
            if position not in done:
                turns[prompt.label] += 1
                queue.append((turns[prompt.label], position))
        left = None if self.max_orders is None else max(0, self.max_orders - self.ordered.total())
        return [position for _, position in sorted(queue)[:left]]

    def _order(self, prompt: Prompt, seed: int) -> Order:
        serial = self.ordered[prompt.label]
        self.ordered[prompt.label] += 1
        # The classes share each draw, so that a batch needs few calls of the pipeline.
        scales, pick = self.guidance, derive_seed(seed, "guidance", serial)
        return Order(
            label=prompt.label,
            prompt=self.finder.shorten(prompt.text, prompt.label, self.generator.fits),
            seed=derive_seed(seed, prompt.label, serial),
            serial=serial,
            guidance=scales[pick % len(scales)] if scales else None,
        )

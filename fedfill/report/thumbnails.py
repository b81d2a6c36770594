"""Pictures and clips as data URLs, so that a page needs no other file."""

import base64
from dataclasses import dataclass
from typing import Self

from PIL import Image

from fedfill.modalities.image.decoding import to_png
from fedfill.runs.pool.samples import Sample

THUMBNAIL_PIXELS = 96


@dataclass(frozen=True)
class Preview:
    picture: str
    sound: str | None

    @classmethod
    def of(cls, sample: Sample, side: int = THUMBNAIL_PIXELS) -> Self:
        sound = data_url("audio/wav", sample.content) if sample.kind == "audio" else None
        return cls(thumbnail(sample.picture, side), sound)


def thumbnail(image: Image.Image, side: int = THUMBNAIL_PIXELS) -> str:
    image.thumbnail((side, side))
    return data_url("image/png", to_png(image))


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"

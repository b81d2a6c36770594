"""From a file to the array that a classifier takes."""

import hashlib
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

from PIL import Image

from fedfill.data import audio, images, spectrograms
from fedfill.data.entry import Content
from fedfill.data.images import Pixels
from fedfill.data.kinds import AUDIO, IMAGE, Kind
from fedfill.model_files import loading
from fedfill.settings import Settings
from fedfill.settings.audio import AudioSettings


@dataclass(frozen=True)
class Images:
    size: int
    kind: ClassVar[Kind] = IMAGE
    size_setting: ClassVar[str] = "model.image_size"

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, 3

    def read(self, content: Content) -> tuple[Pixels, str]:
        """The array, and a digest of the whole that does not depend on the file's format."""
        image = images.decode(content)
        return images.to_pixels(image, self.size), _digest(image.tobytes())


@dataclass(frozen=True)
class Clips:
    settings: AudioSettings
    kind: ClassVar[Kind] = AUDIO
    size_setting: ClassVar[str] = "audio.seconds"

    @property
    def shape(self) -> tuple[int, int, int]:
        return spectrograms.frame_count(self.settings), self.settings.mels, 1

    def read(self, content: Content) -> tuple[Pixels, str]:
        wave = audio.decode(content)
        return spectrograms.to_levels(wave, self.settings), _digest(wave.tobytes())

    def seconds_if_cut(self, content: Content, levels: Pixels) -> float | None:
        """The length of a clip of which `levels` holds only a part."""
        if not levels[-1].any():
            return None
        frames = len(spectrograms.trimmed(audio.decode(content), self.settings))
        return (frames - 1) * spectrograms.HOP / audio.RATE if frames > len(levels) else None


Medium = Images | Clips


@dataclass(frozen=True)
class ClipInput:
    image_size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]


@cache
def clip_input(model: str) -> ClipInput:
    from transformers import CLIPProcessor

    with loading("fedmgp.model", model) as location:
        wanted = CLIPProcessor.from_pretrained(location).image_processor
    return ClipInput(wanted.crop_size["height"], tuple(wanted.image_mean), tuple(wanted.image_std))


def medium_of(settings: Settings) -> Medium:
    if settings.method == "fedmgp":
        return Images(clip_input(settings.fedmgp.model).image_size)
    is_audio = settings.data.kind == AUDIO.name
    return Clips(settings.audio) if is_audio else Images(settings.model.image_size)


def picture_of(content: bytes, kind: Kind) -> Image.Image:
    """What people are shown: an image itself, or a clip's spectrogram."""
    if kind == AUDIO:
        return spectrograms.to_picture(audio.decode(content))
    return images.decode(content)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]

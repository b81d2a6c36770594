"""model.json: all that it takes to rebuild a classifier, apart from its weights."""

import re
from collections.abc import Collection
from typing import Annotated, ClassVar, Literal

import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import nn

from fedfill.data.classes import ClassMap
from fedfill.data.modality import Medium
from fedfill.modalities.audio.medium import Clips
from fedfill.modalities.audio.network import SmallAudio
from fedfill.modalities.image.decoding import BACKGROUND
from fedfill.modalities.image.medium import Images
from fedfill.modalities.image.network import SmallCnn
from fedfill.settings import Settings
from fedfill.settings.audio import AudioSettings
from fedfill.settings.schema import SMALL_CNN
from fedfill.training import networks
from fedfill.training.objectives import Objective, OneOfClasses

PLAIN_NAME = re.compile(r"[\w-]+(\.[\w-]+)?")  # timm reads others as paths or Hub addresses


class Blueprint(BaseModel):
    """A new kind of model is a subclass with a `kind` of its own."""

    model_config = ConfigDict(frozen=True)

    objective: ClassVar[Objective] = OneOfClasses()

    format: Literal[1] = 1
    kind: str
    architecture: str
    classes: tuple[str, ...]

    @property
    def medium(self) -> Medium:
        raise NotImplementedError

    @property
    def channels_last(self) -> bool:
        return False

    def normalise(self, images: torch.Tensor) -> torch.Tensor:
        return images

    def build(self, pretrained: bool = False, code: str | None = None) -> nn.Module:
        """`code` is this machine's import path for a user's own network."""
        raise NotImplementedError

    def is_allowed(self, listed: Collection[str] | None) -> bool:
        """At a site whose policy lists these models, or none."""
        name = self.architecture
        return bool(PLAIN_NAME.fullmatch(name)) and (listed is None or name in listed)


class OfImages(Blueprint):
    image_size: Annotated[int, Field(ge=1, le=1024)]
    resize: Literal["bilinear, no crop"] = "bilinear, no crop"
    background: str = BACKGROUND
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.5, 0.5, 0.5)

    @property
    def medium(self) -> Images:
        return Images(self.image_size)

    def normalise(self, images: torch.Tensor) -> torch.Tensor:
        if len({*self.mean}) == len({*self.std}) == 1:  # much quicker with channels last
            return (images - self.mean[0]) / self.std[0]
        mean, std = images.new_tensor([self.mean, self.std])[..., None, None]
        return (images - mean) / std


class ImageBlueprint(OfImages):
    kind: Literal["image-classifier"] = "image-classifier"
    group_norm: bool
    own_code: bool = False  # if so, the architecture is the name of a user's function

    @property
    def channels_last(self) -> bool:
        """Pixels are stored so, and convolutions are quicker so. Own code may not bear it."""
        return not self.own_code

    def build(self, pretrained: bool = False, code: str | None = None) -> nn.Module:
        name, classes, size = self.architecture, len(self.classes), self.image_size
        if self.own_code:
            network = networks.own_network(name, classes, size, code)
        elif name == SMALL_CNN:
            network = SmallCnn(classes, size)
        else:
            network = networks.timm_network(name, classes, size, pretrained)
        if self.group_norm:
            networks.use_group_norm(network)
        if self.channels_last:
            network.to(memory_format=torch.channels_last)
        return network


class AudioBlueprint(Blueprint):
    kind: Literal["audio-classifier"] = "audio-classifier"
    audio: AudioSettings

    @property
    def medium(self) -> Clips:
        return Clips(self.audio)

    def build(self, pretrained: bool = False, code: str | None = None) -> nn.Module:
        """It normalises by itself, as it must first tell the padding apart."""
        return SmallAudio(len(self.classes), self.audio.mels)


def blueprint_of(settings: Settings, known: ClassMap) -> Blueprint:
    name, classes = settings.model.name, known.names
    if settings.data.kind == "audio":
        return AudioBlueprint(architecture=name, classes=classes, audio=settings.audio)
    code = settings.model.code
    return ImageBlueprint(
        architecture=code.partition(":")[2] if code else name,
        classes=classes,
        group_norm=settings.uses_group_norm,
        own_code=bool(code),
        image_size=settings.model.image_size,
    )

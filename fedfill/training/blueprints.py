"""model.json: all that it takes to rebuild a classifier, apart from its weights."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import nn

from fedfill.base.errors import InputError
from fedfill.base.model_files import locate
from fedfill.data.classes import ClassMap
from fedfill.data.modality import Medium
from fedfill.modalities.audio import encoder as speech
from fedfill.modalities.audio.medium import Clips
from fedfill.modalities.audio.network import SmallAudio
from fedfill.modalities.image import encoder as vision
from fedfill.modalities.image.decoding import BACKGROUND
from fedfill.modalities.image.medium import Images
from fedfill.modalities.image.network import SmallCnn
from fedfill.settings import Settings
from fedfill.settings.audio import WHISPER_WINDOW, AudioSettings
from fedfill.settings.model import DINOV2, SMALL_CNN, WHISPER, PixelRange
from fedfill.training import encoders, networks
from fedfill.training.freezing import Freezing

PLAIN_NAME = re.compile(r"[\w-]+(\.[\w-]+)?")  # timm reads others as paths or Hub addresses


class Blueprint(BaseModel):
    """A new kind of model is a subclass with a `kind` of its own."""

    model_config = ConfigDict(frozen=True)

    format: Literal[1] = 1
    kind: str
    architecture: str
    classes: tuple[str, ...]
    multi_label: bool = Field(False, exclude_if=lambda several: not several)
    freezing: Freezing | None = Field(None, exclude_if=lambda plan: plan is None)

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

    def settled(self, network: nn.Module) -> dict[str, Any]:
        """The fields that are known only once the first network is built."""
        return {}

    def is_allowed(self, listed: Collection[str] | None) -> bool:
        """At a site whose policy lists these models, or none."""
        name = self.architecture
        return bool(PLAIN_NAME.fullmatch(name)) and (listed is None or name in listed)


class OfImages(Blueprint):
    image_size: Annotated[int, Field(ge=1, le=1024)]
    resize: Literal["bilinear, no crop", "bicubic, no crop"] = "bilinear, no crop"
    background: str = BACKGROUND
    pixel_range: PixelRange | None = Field(None, exclude_if=lambda ends: ends is None)
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.5, 0.5, 0.5)

    @property
    def medium(self) -> Images:
        return Images(self.image_size, self.resize.startswith("bicubic"), self.pixel_range)

    def normalise(self, images: torch.Tensor) -> torch.Tensor:
        if len({*self.mean}) == len({*self.std}) == 1:  # much quicker with channels last
            return (images - self.mean[0]).div_(self.std[0])
        mean, std = images.new_tensor([self.mean, self.std])[..., None, None]
        return (images - mean).div_(std)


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

    def settled(self, network: nn.Module) -> dict[str, Any]:
        if not (published := getattr(network, "pretrained_cfg", None)):
            return {}
        is_address = self.architecture.startswith(("local-dir:", "hf-hub:"))
        return {key: published[key] for key in ("mean", "std", *["architecture"] * is_address)}


class AudioBlueprint(Blueprint):
    kind: Literal["audio-classifier"] = "audio-classifier"
    audio: AudioSettings

    @property
    def medium(self) -> Clips:
        return Clips(self.audio)

    def build(self, pretrained: bool = False, code: str | None = None) -> nn.Module:
        """It normalises by itself, as it must first tell the padding apart."""
        return SmallAudio(len(self.classes), self.audio.mels)


class OfEncoder(Blueprint):
    """The architecture is the name on the Hub, or for a folder's model its type."""

    config: encoders.Config

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    def settled(self, network: nn.Module) -> dict[str, Any]:
        is_folder = Path(locate(self.architecture)).is_dir()
        return {"architecture": self.config["model_type"]} if is_folder else {}

    def is_allowed(self, listed: Collection[str] | None) -> bool:
        return self.architecture in ((DINOV2, WHISPER) if listed is None else listed)


class ImageEncoderBlueprint(OfEncoder, OfImages):
    kind: Literal["image-encoder"] = "image-encoder"
    resize: Literal["bicubic, no crop"] = "bicubic, no crop"

    def build(self, pretrained: bool = False, code: str | None = None) -> nn.Module:
        backbone = encoders.encoder(self.architecture, self.config, vision.FAMILIES, pretrained)
        if self.image_size < (patch := backbone.config.patch_size):
            raise InputError(f"{self.architecture} needs a model.image_size of {patch} or more.")
        return vision.ImageEncoder(backbone, len(self.classes), self.image_size)


class SpeechEncoderBlueprint(OfEncoder):
    kind: Literal["audio-encoder"] = "audio-encoder"
    audio: AudioSettings

    @property
    def medium(self) -> Clips:
        return Clips(self.audio)

    def build(self, pretrained: bool = False, code: str | None = None) -> nn.Module:
        backbone = encoders.encoder(self.architecture, self.config, speech.FAMILIES, pretrained)
        own = {
            "mels": backbone.config.num_mel_bins,
            "window": WHISPER_WINDOW,
            "top_frequency": 8000,
        }
        if wanted := [f"audio.{k}: {v}" for k, v in own.items() if getattr(self.audio, k) != v]:
            raise InputError(f"{self.architecture} hears clips only with {', '.join(wanted)}.")
        return speech.SpeechEncoder(backbone, len(self.classes))


BLUEPRINTS = (ImageBlueprint, AudioBlueprint, ImageEncoderBlueprint, SpeechEncoderBlueprint)


def blueprint_of(settings: Settings, known: ClassMap) -> Blueprint:
    model, is_audio = settings.model, settings.data.kind == "audio"
    name = model.code.partition(":")[2] if model.code else model.name
    shared: dict[str, Any] = {"architecture": name, "classes": known.names}
    shared["multi_label"] = known.multi_label
    of_images = model.model_dump(include={"image_size", "pixel_range"})
    shared |= {"audio": settings.audio} if is_audio else of_images
    if model.trains != "all":
        shared["freezing"] = model.model_dump(include={"trains", "blocks", "lora_rank"})
        if settings.speed.precision != "auto":
            shared["freezing"]["precision"] = settings.speed.precision
    if not model.is_encoder:
        if is_audio:
            return AudioBlueprint(**shared)
        return ImageBlueprint(
            group_norm=settings.uses_group_norm, own_code=bool(model.code), **shared
        )
    config = encoders.published_config(name, (speech if is_audio else vision).FAMILIES)
    if is_audio:
        return SpeechEncoderBlueprint(config=config, **shared)
    return ImageEncoderBlueprint(config=config, **encoders.published_colours(name), **shared)

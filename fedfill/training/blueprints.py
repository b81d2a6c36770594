"""model.json: all that it takes to rebuild a classifier, apart from its weights."""

from typing import Annotated, Literal

import torch
from pydantic import BaseModel, ConfigDict, Field

from fedfill.data.classes import ClassMap
from fedfill.data.images import BACKGROUND
from fedfill.data.media import Clips, Images, clip_input
from fedfill.settings import Settings
from fedfill.settings.audio import AudioSettings
from fedfill.settings.prompt_learning import Groups, Inference, Modalities, PromptLength


class Plan(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: Literal[1] = 1
    kind: Literal["image-classifier", "audio-classifier", "clip-prompts"] = "image-classifier"
    architecture: str
    classes: tuple[str, ...]


class OfImages(Plan):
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


class ClipBlueprint(OfImages):
    """Its weights are prompts alone, and its architecture is the CLIP model that they are for."""

    kind: Literal["clip-prompts"] = "clip-prompts"
    subjects: tuple[str, ...]
    template: str
    groups: Groups
    length: PromptLength
    modalities: Modalities
    text_noise: float
    inference: Inference


class AudioBlueprint(Plan):
    kind: Literal["audio-classifier"] = "audio-classifier"
    audio: AudioSettings

    @property
    def medium(self) -> Clips:
        return Clips(self.audio)

    def normalise(self, levels: torch.Tensor) -> torch.Tensor:
        return levels  # the network does it, as it must first tell the padding apart


Blueprint = Annotated[ImageBlueprint | AudioBlueprint | ClipBlueprint, Field(discriminator="kind")]
BLUEPRINTS: dict[str, type[Blueprint]] = {
    "image-classifier": ImageBlueprint,
    "audio-classifier": AudioBlueprint,
    "clip-prompts": ClipBlueprint,
}


def blueprint_of(settings: Settings, known: ClassMap) -> Blueprint:
    name, classes = settings.model.name, known.names
    if settings.method == "fedmgp":
        return ClipBlueprint(
            architecture=settings.fedmgp.model,
            classes=classes,
            subjects=tuple(map(known.subject, classes)),
            **vars(clip_input(settings.fedmgp.model)),
            **settings.fedmgp.model_dump(include=set(ClipBlueprint.model_fields)),
        )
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

"""The settings of the network, and of which part of it learns."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, FiniteFloat, model_validator

from fedfill.settings.section import Count, ImportPath, Role, Section, Text

SMALL_CNN = "small-cnn"
SMALL_AUDIO = "small-audio"
DINOV2 = "facebook/dinov2-small"
WHISPER = "openai/whisper-tiny"

Part = Literal["nothing", "head", "blocks", "lora"]


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("give black and then white, which is higher, such as [0, 4095]")
    return ends


PixelRange = Annotated[tuple[FiniteFloat, FiniteFloat], AfterValidator(_rising)]


class ModelSettings(Section):
    name: Annotated[Text, Role.LOCAL] = "resnet18.a1_in1k"
    """A [backbone](recipes.md#backbones) of timm or transformers, `small-cnn` or `small-audio`."""
    code: Annotated[ImportPath | None, Role.OWN | Role.PROMISE] = None
    """Your own network, as `MODULE:FUNCTION`, in place of `name`."""
    pretrained: bool = True
    """Start a backbone from its published weights."""
    start_from: Annotated[
        Text | None, Role.MAY_CHANGE | Role.LOCAL | Role.SOURCE | Role.PROMISE
    ] = None
    """An exported model, or a run, [to start from](changes.md#starting-from-a-model)."""
    image_size: Annotated[int, Field(ge=8, le=1024)] = 224
    """Side of the square, in pixels, that images are resized to."""
    pixel_range: Annotated[PixelRange | None, Role.PROMISE] = None
    """Black and white in 16- and 32-bit images that do not say, such as `[0, 4095]`."""
    trains: Annotated[Part | Literal["all", "auto"], Role.PROMISE] = "all"
    """What SGD changes, and what travels. `auto` is `blocks` of a backbone, and else `all`."""
    blocks: Count = 2
    """The backbone's last blocks that `blocks` trains, with the head."""
    lora_rank: Annotated[int, Field(ge=1, le=256, strict=True)] = 8
    """Rank of the adapters that `lora` trains in every block, with the head."""

    @property
    def has_backbone(self) -> bool:
        return self.pretrained and not self.code and self.name not in (SMALL_CNN, SMALL_AUDIO)

    @property
    def is_encoder(self) -> bool:
        """A model of transformers, on the Hub or in a folder. timm's have a prefix, or no slash."""
        is_timms = "/" not in self.name or self.name.startswith(("local-dir:", "hf-hub:"))
        return not (self.code or is_timms)

    @model_validator(mode="after")
    def _has_what_it_freezes(self) -> Self:
        if self.trains == "auto":  # settled here, so that a stored run and its sites know which
            vars(self)["trains"] = "blocks" if self.has_backbone else "all"
        if self.trains != "all" and not self.has_backbone:
            raise ValueError(
                f"trains: {self.trains} keeps published weights, and this network has none. Set"
                f" model.name to a backbone, such as {DINOV2} or for clips {WHISPER}"
            )
        return self

"""The settings of the warm start."""

from typing import Annotated

from pydantic import Field

from fedfill.settings.learning import Augmentation
from fedfill.settings.section import (
    Count,
    NonNegative,
    Positive,
    Role,
    Section,
)


class WarmStartSettings(Section):
    enabled: Annotated[bool, Role.PROMISE | Role.IDENTITY] = False
    """Train on synthetic images before the first round."""
    images: Annotated[int, Field(ge=0, le=100_000, strict=True)] = 2000
    """Images to draw, shared evenly among the classes. On a frozen backbone, the most."""
    prompts_per_class: Annotated[int, Field(ge=1, le=200, strict=True)] = 20
    """Prompts that the images of a class share."""
    captions: bool = False
    """Write the prompts from clients' captions."""
    guidance: tuple[NonNegative, ...] = ()
    """Guidance scales to draw at random from. Without any, `generator.guidance`."""
    steps: Count = 1000
    """AdamW steps, at a rate that falls along a cosine."""
    batch_size: Count = 64
    """Images per step, here and in rehearsals."""
    learning_rate: Positive = 1e-4
    """AdamW's rate at the start."""
    weight_decay: NonNegative = 0.1
    """AdamW's weight decay."""
    guarded: bool = False
    """Drop it, and all rehearsal, unless its model clearly beats chance on validation data."""
    augmentation: Augmentation = Augmentation()

"""The settings of Flick."""

from typing import Annotated, Literal

from pydantic import Field

from fedfill.settings.section import (
    Count,
    Positive,
    Section,
    Share,
)


class FlickSettings(Section):
    images_per_class: Annotated[int, Field(ge=1, le=100)] = 5
    """Images for each weak class in a round (G)."""
    pool_per_class: Count = 25
    """Most images of a class in the pool. The oldest leave first."""
    accuracy_threshold: Share = 0.9
    """A client is weak on a class where its accuracy on the pool is below this (T_v)."""
    retrieval_threshold: Share = 0.8
    """Cosine between prompts from which a pool image is reused (T_s)."""
    captions: bool = True
    """Write prompts from captions, and not from class names alone."""
    caption_choice: Literal["loss", "random"] = "loss"
    """Whether a client picks the images to caption by `loss` or at `random`."""
    commonsense: bool = True
    """Have the language model write prompts. Without it, they are captions with a new subject."""
    retrieve: bool = True
    """Reuse pool images."""
    compensate: bool = True
    """Send images to the clients that are weak on their class."""
    fine_tune: bool = True
    """Fine-tune the aggregated model on the pool."""
    fine_tune_steps: Count = 5
    """Full-batch Adam steps on the head, and then as many on all weights."""
    head_learning_rate: Positive = 1e-3
    """Adam's rate for the head."""
    full_learning_rate: Positive = 1e-4
    """Adam's rate for all weights."""

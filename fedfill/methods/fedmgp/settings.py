"""The settings of FedMGP."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedfill.settings.section import Amount, NonNegative, Positive, Section, Text

Groups = Annotated[int, Field(ge=1, le=64, strict=True)]
PromptLength = Annotated[int, Field(ge=1, le=32, strict=True)]
Modalities = Literal["both", "text", "visual"]
Inference = Literal["mean_logits", "most_confident", "mean_features", "first_group"]
Penalty = Literal["l1", "l2", "cosine"]
Selection = Literal["sampled", "highest", "random", "fixed", "all"]


class FedMgpSettings(Section):
    model: Text = "openai/clip-vit-base-patch16"
    """The frozen CLIP or SigLIP model. Images take its size."""
    template: Annotated[str, Field(pattern=r"\{subject\}", max_length=500)] = (
        "a photo of a {subject}."
    )
    """The text of a class. Prompts replace its first tokens, or if it has too few go before it."""
    groups: Groups = 5
    """Pairs of a text and a visual prompt that each client learns (G)."""
    length: PromptLength = 2
    """Tokens in a prompt (L)."""
    modalities: Modalities = "both"
    """Whether prompts are `text`, `visual` or `both`."""
    text_noise: NonNegative = 0.01
    """Deviation of the noise that sets the groups' first text prompts apart."""
    visual_rate: Positive = 1.0
    """Factor on the visual prompts' gradient. The model normalises them, so they move faster."""
    shared: Annotated[int, Field(ge=0, strict=True)] = 2
    """Groups that a client uploads in a round (s). At 0, each trains alone."""
    selection: Selection = "sampled"
    """Which it uploads. `all` ignores `shared`, and is FedAvg on the prompts."""
    temperature: Positive = 1.0
    """Of the softmax from which `sampled` draws (τ)."""
    diversity: NonNegative = 1.0
    """Weight of the diversity loss (λ)."""
    penalty: Penalty = "l1"
    """How that loss compares two groups' features."""
    direction: Literal["apart", "together"] = "apart"
    """Where it moves the groups: `apart` as the paper says, `together` as its code does."""
    inference: Inference = "mean_logits"
    """How the groups' answers become one."""
    novel_classes: bool = False
    """Train on only the first half of the classes."""
    shots: Amount | None = None
    """Most images of a class that a client trains on."""
    share_test: bool = False
    """Send `data.test` to real sites, whose own prompts can only be scored there."""

    @model_validator(mode="after")
    def _enough_groups(self) -> Self:
        if self.slots > self.groups:
            raise ValueError(f"shared is {self.shared}, but there are {self.groups} groups")
        return self

    @property
    def slots(self) -> int:
        return self.groups if self.selection == "all" else self.shared

    def base_classes(self, classes: int) -> int:
        """How many of the first classes are trained on."""
        return (classes + 1) // 2 if self.novel_classes else classes

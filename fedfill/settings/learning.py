"""The settings of how models learn: at clients, and between them."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from fedfill.settings.section import (
    Amount,
    Count,
    Fraction,
    NonNegative,
    Positive,
    Role,
    Section,
    Share,
)


class Augmentation(Section):
    chance: Share = 0.0
    """Share of samples that get the changes below, apart from `flip` and `recolour`."""
    shift: Share = 0.06
    """Largest shift, as a share of the side. A clip loses or gains as much at each end."""
    warp: Share = 0.1
    """Largest stretch and shear, and about the largest rotation in radians."""
    crop: Fraction = 0.0
    """Largest share of the area that a random resized crop cuts away."""
    elastic: Share = 0.0
    """Largest smooth distortion, as a share of the side."""
    jitter: Share = 0.0
    """Largest change of brightness, contrast and saturation."""
    flip: Share = 0.0
    """Share of images to mirror. Leave it at 0 where left and right differ."""
    recolour: Share = 0.0
    """Share of images whose colour channels are shuffled, and half the time inverted."""
    tempo: Fraction = 0.0
    """For clips: largest change of speed."""
    formant: Fraction = 0.0
    """For clips: largest stretch of the mel scale."""
    hiss: Share = 0.0
    """For clips: loudest added noise, where 1 is the clip's peak and 0 is 80 dB below."""
    masking: Share = 0.0
    """For clips: largest share of the frames, and of the bands, that is blanked out."""


class TrainingSettings(Section):
    epochs: Count = 5
    """Local epochs in a round."""
    batch_size: Count = 64
    """Images per SGD step."""
    learning_rate: Positive = 0.01
    """SGD learning rate."""
    decay_rounds: Count | None = None
    """Rounds over which that rate falls, along a cosine."""
    final_share: Share = 0.1
    """Share of the rate that is left after `decay_rounds`."""
    momentum: Fraction = 0.9
    """SGD momentum. It starts from zero in each round."""
    weight_decay: NonNegative = 4e-5
    """SGD weight decay."""
    weight_decay_factor: Share = 1.0
    """Each round multiplies the weight decay by this (FedNAR)."""
    clip_norm: Positive | None = None
    """Norm to which gradients are clipped."""
    clip_decay: bool = False
    """Clip the gradient and the weight decay together (FedNAR)."""
    label_smoothing: Fraction = 0.0
    """Label smoothing."""
    freeze_norm_after: Amount | None = None
    """After this round, BatchNorm trains with its running statistics instead of a batch's."""
    proximal: NonNegative = 0.0
    """Pull towards the global model (FedProx's μ)."""
    dynamic: Annotated[NonNegative, Role.PROMISE] = 0.0
    """Weight of the dynamic regulariser (FedDyn's alpha)."""
    control: Annotated[Share, Role.PROMISE] = 0.0
    """Weight of the correction by control variates. At 1 it is SCAFFOLD's."""
    own_layers: Annotated[Literal["none", "norm", "all"], Role.PROMISE] = "none"
    """Where a client goes on from its own weights: `norm` is FedBN, `all` is training alone."""
    augmentation: Augmentation = Augmentation()

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.dynamic and self.control:
            raise ValueError("dynamic and control correct the same drift; set one to 0")
        if self.clip_decay and self.clip_norm is None:
            raise ValueError("clip_decay needs clip_norm")
        return self


class ServerSettings(Section):
    optimiser: Literal["sgd", "adam"] = "sgd"
    """How the global parameters move towards the clients' average. `adam` is FedAdam."""
    learning_rate: Positive = 1.0
    """`sgd` at 1 takes the average itself. `adam` needs far less, such as 0.01."""
    momentum: Fraction = 0.0
    """For `sgd` (Hsu, Qi and Brown, 2019)."""
    weighting: Literal["samples", "root", "equal"] = "samples"
    """Clients weigh by their `samples`, by the square `root` of those, or are `equal`."""
    max_count: Count | None = None
    """Highest sample count that a client is believed. Without it, 300 times the other sites'."""
    rule: Literal["mean", "median", "trimmed_mean", "krum"] = "mean"
    """How updates are combined. All but `mean` weigh clients equally."""
    tolerate: Amount = 1
    """Hostile clients in a round that `trimmed_mean` and `krum` allow for."""
    clip: Positive | Literal["median"] | None = None
    """Longest update, or `median` for the length of the round's median one."""


class TuningSettings(Section):
    enabled: Annotated[bool, Role.PROMISE | Role.IDENTITY] = False
    """Apply this section."""
    logit_adjustment: NonNegative = 1.0
    """Weight of the client's log class prior, which is added to the logits in training."""
    prior_smoothing: Positive = 1.0
    """Images added to every class's count in that prior."""
    average_decay: Fraction = 0.8
    """Decay of the moving average of the global model, which is tested and exported."""
    group_norm: bool = False
    """Replace BatchNorm with GroupNorm."""

    @property
    def uses_group_norm(self) -> bool:
        return self.enabled and self.group_norm

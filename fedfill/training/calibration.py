"""What validation data says of a model's scores: their temperature, and where doubt begins."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from fedfill.data.labels import members
from fedfill.training.objectives import Objective

PERCENTS = (1, 2, 5, 10, 20, 30, 50)  # the rates at which a model can decline to answer


class Cut(BaseModel):
    """Of new samples like the validation data, at most `percent` are expected below each bar."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    percent: int
    sureness: float
    accuracy: float  # on the validation samples that are at least so sure
    lead: float


class Calibration(BaseModel):
    """It travels in model.json, so it has only pooled figures."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    temperature: Annotated[float, Field(gt=0)]  # by which the network's outputs are divided
    samples: int
    margin: float | None = None  # under an ε: by how much noise may have moved the mean sureness
    cuts: tuple[Cut, ...] = ()

    def in_words(self) -> str:
        """To follow "The scores are"."""
        count = f"{self.samples:,} validation samples"
        if self.margin is None:
            return f"calibrated on {count}"
        return f"calibrated through noise on about {count}, to ± {100 * self.margin:.0f} points"


def sureness(objective: Objective, outputs: Tensor) -> NDArray[np.float64]:
    """For each sample, the probability of its whole answer. It falls as the temperature rises."""
    return likelihoods(objective, outputs, objective.predict(outputs)).prod(1)


def likelihoods(
    objective: Objective, outputs: Tensor, labels: NDArray[np.int64]
) -> NDArray[np.float64]:
    """By sample, the probability of its class, or that of each label being as it is."""
    scores = objective.probabilities(outputs.double()).numpy()
    has = members(labels, outputs.shape[1])
    return scores[has, None] if objective.exclusive else np.where(has, scores, 1 - scores)


def lead(logits: Tensor) -> NDArray[np.float64]:
    """The top logit over the mean one. A stranger, which resembles no class, has little."""
    return (logits.amax(1) - logits.mean(1)).double().numpy()

"""What a network is trained for: its loss, its answer, and the counts from which scores follow."""

from typing import Literal, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from fedfill.training.tally import NO_ANSWER, Tally

Reduction = Literal["mean", "sum", "none"]
Labels = NDArray[np.int64]


class Objective(Protocol):
    def loss(
        self,
        outputs: torch.Tensor,
        targets: torch.Tensor,
        smoothing: float = 0,
        reduction: Reduction = "mean",
    ) -> torch.Tensor: ...

    def predict(self, outputs: torch.Tensor) -> Labels: ...

    def count(self, outputs: torch.Tensor, labels: Labels) -> Tally: ...


class OneOfClasses:
    """Each sample has one class, and the outputs are logits."""

    def loss(
        self,
        outputs: torch.Tensor,
        targets: torch.Tensor,
        smoothing: float = 0,
        reduction: Reduction = "mean",
    ) -> torch.Tensor:
        return functional.cross_entropy(
            outputs, targets, label_smoothing=smoothing, reduction=reduction
        )

    def predict(self, outputs: torch.Tensor) -> Labels:
        """A model whose logits are not finite gives no answer."""
        return outputs.argmax(1).where(outputs.isfinite().all(1), NO_ANSWER).numpy()

    def count(self, outputs: torch.Tensor, labels: Labels) -> Tally:
        return Tally.of(self.predict(outputs), labels, outputs.shape[1])

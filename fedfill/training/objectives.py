"""What a network is trained for: its loss, its answer, and the counts from which scores follow."""

from dataclasses import dataclass
from typing import ClassVar, Literal, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from fedfill.data.labels import Labels, class_counts
from fedfill.training.tally import NO_ANSWER, Tally

Reduction = Literal["mean", "sum", "none"]

THRESHOLDS = "thresholds"  # the network's buffer, so that they go wherever its weights go


class Objective(Protocol):
    """Dividing the outputs by a temperature changes the probabilities, and never the answers."""

    exclusive: ClassVar[bool]  # whether each sample has just one class

    def loss(
        self, outputs: Tensor, targets: Tensor, smoothing: float = 0, reduction: Reduction = "mean"
    ) -> Tensor: ...

    def log_prior(self, labels: Labels, classes: int, smoothing: float) -> Tensor:
        """The outputs of a model that knows only how common each class is."""

    def probabilities(self, outputs: Tensor) -> Tensor: ...

    def predict(self, outputs: Tensor) -> Labels:
        """In the form of the labels. A model whose outputs are not finite gives no answer."""

    def count(self, outputs: Tensor, labels: Labels) -> Tally: ...


class OneOfClasses:
    """Each sample has one class, and the outputs are logits."""

    exclusive: ClassVar[bool] = True

    def loss(
        self, outputs: Tensor, targets: Tensor, smoothing: float = 0, reduction: Reduction = "mean"
    ) -> Tensor:
        return functional.cross_entropy(
            outputs, targets, label_smoothing=smoothing, reduction=reduction
        )

    def log_prior(self, labels: Labels, classes: int, smoothing: float) -> Tensor:
        counts = torch.from_numpy(class_counts(labels, classes)) + smoothing
        return (counts / counts.sum()).log()

    def probabilities(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    def predict(self, outputs: Tensor) -> Labels:
        return outputs.argmax(1).where(outputs.isfinite().all(1), NO_ANSWER).numpy()

    def count(self, outputs: Tensor, labels: Labels) -> Tally:
        return Tally.of(self.predict(outputs), labels, outputs.shape[1])


@dataclass(frozen=True)
class AnyOfLabels:
    """A sample has any number of labels. Each output is a label's log odds, less its threshold."""

    exclusive: ClassVar[bool] = False

    thresholds: Tensor  # as log odds

    def loss(
        self, outputs: Tensor, targets: Tensor, smoothing: float = 0, reduction: Reduction = "mean"
    ) -> Tensor:
        """Summed over the labels, so that each learns as fast however many there are.

        Only a 1 is smoothed. To raise each 0 would lift a rare label over its threshold everywhere.
        """
        odds, soft = self._log_odds(outputs), targets.to(outputs.dtype) * (1 - smoothing)
        each = functional.binary_cross_entropy_with_logits(odds, soft, reduction="none").sum(-1)
        return {"mean": each.mean(), "sum": each.sum(), "none": each}[reduction]

    def log_prior(self, labels: Labels, classes: int, smoothing: float) -> Tensor:
        have = torch.from_numpy(class_counts(labels, classes))
        return prior_odds(have, len(labels), smoothing) - self.thresholds.cpu()

    def probabilities(self, outputs: Tensor) -> Tensor:
        return self._log_odds(outputs).sigmoid()

    def predict(self, outputs: Tensor) -> Labels:
        return (outputs > 0).long().where(outputs.isfinite().all(1, True), NO_ANSWER).numpy()

    def count(self, outputs: Tensor, labels: Labels) -> Tally:
        return Tally.of(self.predict(outputs), labels, outputs.shape[1])

    def _log_odds(self, outputs: Tensor) -> Tensor:
        return outputs + self.thresholds.to(outputs)


def prior_odds(have: Tensor, count: int, smoothing: float = 1) -> Tensor:
    """As a logarithm, from how many of `count` samples have each label."""
    return ((have + smoothing) / (count - have + smoothing)).log()

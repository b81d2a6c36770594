"""Scoring models under an ε. Only a noised total leaves, and it is charged to the budget."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fedfill.data.dataset import Dataset
from fedfill.engine.client import Client, ClientOp, Reveals, Summed
from fedfill.engine.graph import Handle
from fedfill.engine.payload import Payload, Tensors
from fedfill.engine.round import Round
from fedfill.engine.sums.summation import Total
from fedfill.runs.records import NoisedScore

CLEAR = 2  # deviations


class Rivals(Payload):
    models: dict[str, Tensors] = Field(min_length=1, max_length=2)


class Outcomes(Payload):
    patients: Tensor  # with an axis for each model, in the order of their names: wrong, and right


def _outcomes(part: Callable[[Client], Dataset | None], client: Client, rivals: Rivals) -> Outcomes:
    """Each patient is shared out among the outcomes of their images."""
    patients = np.zeros([2] * len(rivals.models))
    if data := part(client):
        models = (client.classifier.with_weights(each) for _, each in sorted(rivals.models.items()))
        right = (each.objective.predict(each.logits(data.pixels)) == data.labels for each in models)
        np.add.at(patients, tuple(each.astype(int) for each in right), data.shares_of_a_patient())
    return Outcomes(patients=torch.from_numpy(patients))


def _scoring(name: str, part: Callable[[Client], Dataset | None]) -> ClientOp[Rivals, Outcomes]:
    def zero(_classifier: object, _settings: object, rivals: Rivals) -> Outcomes:
        return Outcomes(patients=torch.zeros([2] * len(rivals.models), dtype=torch.float64))

    answer, summed = partial(_outcomes, part), Summed(zero, noised=True)
    return ClientOp(name, answer, Rivals, Outcomes, (Reveals.SCORES,), True, summed=summed)


VALIDATE = _scoring("validate_with_noise", lambda client: client.data.validation)
TEST = _scoring("test_with_noise", lambda client: client.test)


@dataclass(frozen=True)
class Showing:
    names: list[str]
    patients: Tensor
    deviation: float

    @classmethod
    def of(cls, rivals: Rivals | None, total: Total[Outcomes]) -> Self | None:
        if not rivals or not total.value:
            return None
        return cls(sorted(rivals.models), total.value.patients, total.deviation)

    def score(self, name: str) -> NoisedScore:
        by_outcome = self.patients.movedim(self.names.index(name), 0).reshape(2, -1)
        accuracy = min(max(float(by_outcome[1].sum()) / self._seen, 0), 1)
        noise = self.deviation * math.hypot(accuracy, 1 - accuracy) * by_outcome.shape[1] ** 0.5
        return NoisedScore(accuracy=accuracy, margin=CLEAR * noise / self._seen)

    def lead(self, name: str) -> tuple[float, float]:
        """Over its rival, and how much of that noise and the draw of patients could explain."""
        own = self.patients.movedim(self.names.index(name), 0)
        won, lost = float(own[1, 0]), float(own[0, 1])
        variance = max(0, won + lost) + 2 * self.deviation**2
        return (won - lost) / self._seen, CLEAR * math.sqrt(variance) / self._seen

    @property
    def _seen(self) -> float:
        return max(1, float(self.patients.sum()))


def show(
    r: Round, rivals: Handle[Rivals | None], share: float, op: ClientOp[Rivals, Outcomes] = VALIDATE
) -> Handle[Showing | None]:
    total = r.total(op, r.run.transport.present(), rivals, share)
    return Handle(lambda: Showing.of(rivals.peek(), total.peek()), total.tasks)

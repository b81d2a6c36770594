"""Under an ε: the temperature at which the model is, on average, as sure as it is right.

That takes only ten noised numbers. Bins would be swamped, so such a model has no cuts.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedfill.data.labels import Labels, agree
from fedfill.engine.calibration.exact import Model
from fedfill.engine.client import Client, ClientOp, Reveals, Summed
from fedfill.engine.noised_scores import CLEAR
from fedfill.engine.payload import Payload
from fedfill.engine.round import Round
from fedfill.engine.scoring import WIDEST_MARGIN
from fedfill.training.calibration import Calibration, sureness
from fedfill.training.classifier import Weights
from fedfill.training.objectives import Objective

DOUBLINGS = np.arange(-4, 5)  # of the temperature
AS_TRAINED = len(DOUBLINGS) // 2
# A sample's gap is within 1, and its falls add up to 1 at most. So its vector is within 3/2.
COUNTED, SCALE = 1 / 2, 2 / 3


class Gaps(Payload):
    # Patients; sureness less rightness as trained; and how sureness falls with each doubling.
    sums: Tensor

    @classmethod
    def zero(cls) -> "Gaps":
        return cls(sums=torch.zeros(len(DOUBLINGS) + 1, dtype=torch.float64))

    def calibration(self, deviation: float) -> Calibration | None:
        """None, if the noise hides whether the scores are near the truth."""
        counted, gap, *falls = (self.sums / SCALE).tolist()
        patients, noise = counted / COUNTED, CLEAR * deviation / SCALE
        if patients <= noise / COUNTED:
            return None
        doublings = 0.0
        if abs(gap) > noise:
            # Only away from 1, and only until what is left of the gap may be noise.
            way = falls[AS_TRAINED:] if gap > 0 else falls[AS_TRAINED - 1 :: -1]
            closed, steps = np.unique(
                np.maximum.accumulate(np.cumsum([0, *way])), return_index=True
            )
            doublings = float(np.interp(abs(gap) - noise / CLEAR, closed, steps))
        margin = noise * math.sqrt(1 + doublings) / patients
        if not doublings and margin > WIDEST_MARGIN:
            return None
        temperature = 2 ** math.copysign(doublings, gap)
        return Calibration(temperature=temperature, samples=round(patients), margin=margin)


def vectors(objective: Objective, outputs: Tensor, labels: Labels) -> NDArray[np.float64]:
    """For each sample, its part of the sums. None is longer than 1."""
    sure = np.stack([sureness(objective, outputs.double() / 2.0**n) for n in DOUBLINGS], 1)
    gaps = sure[:, AS_TRAINED] - agree(objective.predict(outputs), labels)
    return SCALE * np.column_stack([np.full(len(gaps), COUNTED), gaps, -np.diff(sure)])


def measure_gaps(client: Client, request: Model) -> Gaps:
    """A patient's images share one image's weight. One without an answer counts for nothing."""
    model, data = client.classifier.with_weights(request.weights), client.data.validation
    outputs = model.logits(data.pixels)
    if not (rows := outputs.isfinite().all(1).numpy()).any():
        return Gaps.zero()
    each = vectors(model.objective, outputs[rows], data.labels[rows])
    return Gaps(sums=torch.from_numpy(data.shares_of_a_patient()[rows] @ each))


CALIBRATE = ClientOp(
    "calibrate_with_noise",
    measure_gaps,
    Model,
    Gaps,
    (Reveals.SCORES,),
    keeps_epsilon=True,
    summed=Summed(lambda *_: Gaps.zero(), noised=True),
)


def fit(r: Round, weights: Weights, share: float) -> Calibration | None:
    request = r.given(Model(weights=weights))
    total = r.total(CALIBRATE, r.run.transport.present(), request, share).result()
    return total.value.calibration(total.deviation) if total.value else None

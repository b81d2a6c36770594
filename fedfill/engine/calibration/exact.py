"""Clients try every temperature at once, and send only sums and counts in bins."""

from dataclasses import replace
from functools import reduce
from operator import add
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import model_validator
from torch import Tensor

from fedfill.data.labels import Labels, agree
from fedfill.engine.client import Client, ClientOp, Reveals, Summed
from fedfill.engine.payload import Payload, Tensors
from fedfill.engine.round import Round
from fedfill.engine.validation import SERVED, VALIDATE_POOLED, Models
from fedfill.training.calibration import PERCENTS, Calibration, Cut, lead, likelihoods, sureness
from fedfill.training.census import BINS, EDGES, MOST_COUNTED, histograms
from fedfill.training.classifier import Weights
from fedfill.training.objectives import Objective

TEMPERATURES = 2 ** np.linspace(-4, 4, 33)
AS_TRAINED = len(TEMPERATURES) // 2
LEAD_EDGES = np.geomspace(1e-3, 1e4, 1600)  # 1% apart
LEAST_LIKELY = 1e-4  # so that one wrong label cannot decide
# In log likelihood: two deviations, by which a temperature must beat 1, and one deviation.
CLEAR_GAIN, AS_GOOD = 2, 0.5
MOST_CLIENTS = 500


class Model(Payload):
    weights: Tensors


class Trials(Payload):
    losses: Tensor  # by temperature, the negative log likelihood
    sureness: Tensor  # by temperature, whether a sample's answer is right, and bin
    leads: Tensor  # by bin

    @classmethod
    def zero(cls) -> "Trials":
        return cls.model_construct(
            losses=torch.zeros(len(TEMPERATURES), dtype=torch.float64),
            sureness=torch.zeros(len(TEMPERATURES), 2, BINS, dtype=torch.int32),
            leads=torch.zeros(len(LEAD_EDGES) + 1, dtype=torch.int32),
        )

    @classmethod
    def of(cls, objective: Objective, outputs: Tensor, labels: Labels) -> "Trials":
        """It is empty if any output is not finite."""
        trials = cls.zero()
        if not len(outputs) or not outputs.isfinite().all():
            return trials
        right = agree(objective.predict(outputs), labels)
        for place, temperature in enumerate(TEMPERATURES):
            tempered = outputs.double() / temperature
            likely = likelihoods(objective, tempered, labels).clip(LEAST_LIKELY)
            trials.losses[place] = -np.log(likely).sum()
            trials.sureness[place] = torch.tensor(histograms(sureness(objective, tempered), right))
        places = np.searchsorted(LEAD_EDGES, lead(outputs), side="right")
        trials.leads[:] = torch.tensor(np.bincount(places, minlength=len(trials.leads)))
        return trials

    def scored(self) -> int:
        return int(self.leads.sum())

    def __add__(self, other: Self) -> Self:
        return self.but(**{name: own + getattr(other, name) for name, own in self})

    def calibration(self) -> Calibration | None:
        if not (count := self.scored()):
            return None
        place = self._best()
        temperature, by_outcome = TEMPERATURES[place], self.sureness[place].numpy()
        cuts = []
        for percent in PERCENTS:
            # Split conformal prediction: a new sample is as likely to take any of n + 1 ranks.
            if rank := percent * (count + 1) // 100:
                sure = _bin_of(rank, by_outcome.sum(0))
                cut = Cut(
                    percent=percent,
                    sureness=np.append(0, EDGES)[sure],
                    accuracy=by_outcome[1, sure:].sum() / by_outcome[:, sure:].sum(),
                    lead=np.append(0, LEAD_EDGES)[_bin_of(rank, self.leads.numpy())] / temperature,
                )
                cuts.append(cut)
        return Calibration(temperature=temperature, samples=count, cuts=tuple(cuts))

    def _best(self) -> int:
        """As near to 1 as the data allows: a few samples without error prove no certainty."""
        excess = (self.losses - self.losses.min()).numpy()
        if excess[AS_TRAINED] < CLEAR_GAIN:
            return AS_TRAINED
        good = np.flatnonzero(excess <= AS_GOOD)
        return int(good[np.abs(good - AS_TRAINED).argmin()])

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        for name, like in self.zero():
            own = getattr(self, name)
            is_within = ((own >= 0) & (own <= MOST_COUNTED)).all()
            if (own.shape, own.dtype) != (like.shape, like.dtype) or not is_within:
                raise ValueError(f"the {name} are impossible")
        if (self.sureness.sum((1, 2)) != (count := self.scored())).any() or (
            not count and self.losses.any()
        ):
            raise ValueError("the counts do not add up")
        return self


def _bin_of(rank: int, counts: NDArray[np.int32]) -> int:
    """The lowest sample has rank 1."""
    return int(np.searchsorted(counts.cumsum(), rank))


def try_temperatures(client: Client, request: Model) -> Trials:
    model, data = client.classifier.with_weights(request.weights), client.data.validation
    return Trials.of(model.objective, model.logits(data.pixels), data.labels)


CALIBRATE = ClientOp("calibrate", try_temperatures, Model, Trials, (Reveals.SCORES,))
# For the sites that tell no score of their own.
CALIBRATE_POOLED = replace(
    CALIBRATE,
    name="calibrate_in_a_sum",
    summed=Summed(
        lambda *_: Trials.zero(),
        lambda client: client.data.validation,
        gist=lambda request: (VALIDATE_POOLED.name, Models(models={SERVED: request.weights})),
    ),
    secure_only=True,
)


def fit(r: Round, weights: Weights) -> Calibration | None:
    held, request = r.holdings(), r.given(Model(weights=weights))
    tellers = [name for name in r.run.transport.present() if held[name].validation]
    order = np.random.default_rng(r.seed("calibration")).permutation(len(tellers))
    replies = r.ask(CALIBRATE, [tellers[n] for n in sorted(order[:MOST_CLIENTS])], request)
    silent = [name for name in r.run.transport.present() if not held[name].validation]
    can_pool = r.run.secure and len(silent) > 1 and not r.settings.privacy.weights_epsilon
    pooled = r.sum(CALIBRATE_POOLED, silent if can_pool else [], request)
    return reduce(add, replies.result().values(), pooled.result() or Trials.zero()).calibration()

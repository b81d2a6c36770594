"""Before a run: each client's ε and noise, and whether anything can be learnt through it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from fedfill.engine.method import method_of
from fedfill.engine.run import Loaded
from fedfill.runs.privacy import accounting
from fedfill.secure.roster import threshold_of

# Of a class mean's noise, where features have a length of 1. Photographs lost a third at 3.
TOO_NOISY = 2


@dataclass(frozen=True)
class Party:
    patients: int
    samples: int
    epsilon: float


@dataclass(frozen=True)
class Outlook:
    epsilon: float
    delta: float
    on_sums: float | None  # the deviation that it adds to each number, where a patient counts 1
    on_gradients: float | None  # likewise, over the clipping norm
    too_small: bool


def outlooks(run: Loaded, parties: Mapping[str, Party]) -> dict[str, Outlook]:
    """In a secure sum a client is too small only if all together are."""
    settings, shares = run.settings, method_of(run.settings).allotment(run)
    deltas = {
        n: accounting.delta_for(settings.privacy.delta, p.samples) for n, p in parties.items()
    }
    on_sums = {
        name: accounting.gaussian_noise(own.epsilon, deltas[name], shares.sums)
        for name, own in parties.items()
        if shares.sums
    }
    if run.secure and on_sums:
        honest = threshold_of(len(parties), settings.secure.dropouts) - settings.privacy.colluders
        on_sums = dict.fromkeys(on_sums, max(on_sums.values()) / math.sqrt(max(1, honest)))
    found, everyone = {}, sum(each.patients for each in parties.values())
    for name, own in parties.items():
        noise, too_small = None, False
        if shares.training:
            steps = accounting.steps_of_a_round(
                settings, own.epsilon, deltas[name], shares.training
            )
            taken = steps.count * accounting.planned_rounds(settings)
            weights = sum(each.numel() for each in run.classifier.network.parameters())
            # Too small, if the gradients' sum would be shorter than the noise even if all agreed.
            signal = steps.sample_rate * own.patients * taken
            noise, too_small = steps.noise, signal < steps.noise * math.sqrt(taken * weights)
        if on_sums:
            classes, width = run.classifier.linear_head()["weight"].shape
            sites, patients = (len(parties), everyone) if run.secure else (1, own.patients)
            too_small = on_sums[name] * math.sqrt(sites * width) * classes > TOO_NOISY * patients
        found[name] = Outlook(own.epsilon, deltas[name], on_sums.get(name), noise, too_small)
    return found

"""How much noise DP-SGD needs, and what its steps have spent, by Opacus's Rényi accountant."""

import math
import warnings
from collections.abc import Sequence
from functools import cache

from fedfill.runs.privacy.budget import Expense, PrivacyBudget
from fedfill.settings import Settings
from fedfill.training.private_descent import Steps

# Opacus's own orders stop at 63, which cannot show an ε below 0.1.
ORDERS = (1.25, 1.5, 1.75, 2, 2.5, *range(3, 33), 40, 48, 64, 96, 128, 256, 512, 1024)


def planned_rounds(settings: Settings) -> int:
    """The coordinator cannot know how many real sites will share the rounds."""
    clients = settings.clients
    counted = clients.partition != "natural" and not clients.pooled and not settings.sites.exchange
    share = clients.per_round / clients.count if counted else 1
    return settings.privacy.planned_rounds or math.ceil(round(settings.rounds * share, 6))


def pay_for_a_round(budget: PrivacyBudget, settings: Settings, epsilon: float) -> Steps | None:
    """The steps to take, unless they would pass the budget."""
    privacy = settings.privacy
    count = max(1, round(settings.training.epochs / privacy.sample_rate))
    noise = _noise(epsilon, privacy.delta, privacy.sample_rate, count * planned_rounds(settings))
    steps = Steps(noise, privacy.sample_rate, count)
    if not epsilon_of([*budget.steps(), steps], privacy.delta) <= epsilon * (1 + 1e-9):  # or NaN
        return None
    budget.add(Expense(steps=steps))
    return steps


def epsilon_of(history: Sequence[Steps], delta: float) -> float:
    from opacus.accountants import RDPAccountant

    accountant = RDPAccountant()
    accountant.history = [(each.noise, each.sample_rate, each.count) for each in history]
    with warnings.catch_warnings(action="ignore"):  # that other orders might give a tighter bound
        return accountant.get_epsilon(delta, alphas=list(ORDERS))


@cache
def _noise(epsilon: float, delta: float, sample_rate: float, steps: int) -> float:
    from opacus.accountants.utils import get_noise_multiplier

    with warnings.catch_warnings(action="ignore"):
        return get_noise_multiplier(
            target_epsilon=epsilon,
            target_delta=delta,
            sample_rate=sample_rate,
            steps=steps,
            alphas=list(ORDERS),
        )
